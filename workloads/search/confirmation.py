"""The best few trials against the study's own settings, on seeds that had no say in choosing them.

Guarantee: a trial wins only if its 95% interval, over fresh seeds and validation patients, lies above zero. A trial
is dropped early only for being too far from that, so looking after each seed makes no false winner more likely.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

from workloads.evaluation.intervals import Z_95, Estimate, Interval
from workloads.evaluation.paired import paired_by_seed
from workloads.evaluation.power import POWER
from workloads.search.trial import Trial, ranked

FINALISTS = 3
PROMISING = 0.5  # of its interval's margin, so about one standard error: the gain that earns a trial another seed


@dataclass(frozen=True)
class Finalist:
    trial: Trial
    seeds: int  # on which both it and the study's own settings finished
    gain: Interval | None
    won: bool


@dataclass(frozen=True)
class Confirmation:
    finalists: tuple[Finalist, ...] = ()
    wanted: tuple[Trial, ...] = ()  # the repeats that it still lacks
    reseeded: float | None = None  # the score of the study's own settings on the first fresh seed
    detectable: float | None = None  # a true gain of this size would probably have won

    @property
    def winner(self) -> Finalist | None:
        won = [each for each in self.finalists if each.won]
        return max(won, key=lambda each: each.gain.value if each.gain else 0) if won and not self.wanted else None


def confirm(
    trials: Sequence[Trial], repeats: Sequence[Trial], seeds: int, estimate: Callable[[Trial], Estimate]
) -> Confirmation:
    """As far as these repeats go. `estimate` gives a finished trial's objective."""
    if len(trials) < 2 or (own := trials[0]).status != "finished":
        return Confirmation()
    ended = {(each.number, each.repeat): each for each in repeats if each.status in ("finished", "diverged")}
    wanted: dict[str, Trial] = {}

    def repeated(trial: Trial, turn: int) -> Trial | None:
        if not (found := ended.get((trial.number, turn))):
            new = repeat_of(trial, turn)
            wanted[new.name] = new
        return found

    def judge(trial: Trial) -> Finalist:
        before, after, gain = list[Estimate](), list[Estimate](), None
        for turn in range(1, seeds + 1):
            theirs, ours = repeated(own, turn), repeated(trial, turn)
            if not (theirs and ours) or ours.status == "diverged":
                break
            if theirs.status == "finished":
                before, after = [*before, estimate(theirs)], [*after, estimate(ours)]
                gain = (paired := paired_by_seed(before, after)).difference
                if gain.value <= PROMISING * _margin(paired.patients_only):
                    break
        else:
            return Finalist(trial, len(after), gain, won=gain is not None and len(after) > 1 and gain.low > 0)
        return Finalist(trial, len(after), gain, won=False)

    reseeded = repeated(own, 1)
    ahead = [each for each in ranked(trials) if each.status == "finished" and (each.score or 0) > (own.score or 0)]
    finalists = tuple(map(judge, ahead[:FINALISTS]))
    gains = [each.gain for each in finalists if each.gain]
    if reseeded and reseeded.status == "finished":
        gains.append(paired_by_seed([estimate(own)], [estimate(reseeded)]).difference)
    detectable = (1 + NormalDist().inv_cdf(POWER) / Z_95) * max(map(_margin, gains)) if gains else None
    return Confirmation(finalists, tuple(wanted.values()), reseeded.score if reseeded else None, detectable)


def repeat_of(trial: Trial, turn: int) -> Trial:
    return Trial(trial.number, trial.values, trunk=trial.trunk, repeat=turn)


def _margin(gain: Interval) -> float:
    return gain.value - gain.low
