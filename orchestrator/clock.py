"""Where a job's time goes."""

import time
from collections import defaultdict

WORTH_NAMING_SECONDS = 0.5


class Clock:
    """Charges each second to exactly one phase, so that the phases add up to the whole."""

    def __init__(self, phase: str) -> None:
        self._seconds = defaultdict[str, float](float)
        self._phase, self._since = phase, time.monotonic()

    def turn_to(self, phase: str) -> None:
        now = time.monotonic()
        self._seconds[self._phase] += now - self._since
        self._phase, self._since = phase, now

    def move(self, seconds: float, source: str, target: str) -> None:
        """Name a part of a phase that someone else has timed."""
        seconds = min(seconds, self.seconds().get(source, 0))
        self._seconds[source] -= seconds
        self._seconds[target] += seconds

    def seconds(self) -> dict[str, float]:
        """So far, the longest phase first."""
        self.turn_to(self._phase)
        return dict(sorted(self._seconds.items(), key=lambda item: -item[1]))

    def __str__(self) -> str:
        phases = self.seconds()
        named = (f"{phase} {spell(each)}" for phase, each in phases.items() if each >= WORTH_NAMING_SECONDS)
        return f"Took {spell(sum(phases.values()))}: {'; '.join(named) or 'nothing was left to do'}."


def spell(seconds: float) -> str:
    for unit, size, below in ("s", 1, 600), ("min", 60, 3 * 3600), ("h", 3600, 48 * 3600):
        if seconds < below:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds / 86400:.0f} days"
