"""Which trial a search starts next: a few whole trainings, and then short branches from the best of them.

Guarantee: it depends only on the settings and on the trials so far, so resuming needs nothing else.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

from workloads.search.space import WEIGHTS, Space
from workloads.search.trial import Trial, ranked


@dataclass(frozen=True)
class Planner:
    space: Space
    count: int  # of all trials
    seed: int
    findings: Sequence[str]  # whose weights to raise one at a time, the most important first
    branches: bool

    @property
    def trunks(self) -> int:
        """How many trials train whole before any branch starts."""
        if self.branches and any(key.startswith(WEIGHTS) for key in self.space.dimensions):
            return max(round(sqrt(self.count)), 2)
        return self.count

    def next_trial(self, trials: Sequence[Trial]) -> Trial | None:
        """None if there is none to start, at least until a running one has ended."""
        if not trials:
            return Trial(0, dict(self.space.own))
        if len(trials) >= self.count:
            return None
        whole = [trial for trial in trials if trial.trunk is None]
        if self.trunks >= self.count:
            return self._probe(trials, trials[0], self.count - 1) or self._whole(trials, whole)
        if len(whole) < self.trunks and (trial := self._whole(trials, whole)):
            return trial
        if any(trial.status == "running" for trial in whole[: self.trunks]):
            return None
        return self._branch(trials, ranked(whole[: self.trunks])[0]) or self._whole(trials, whole)

    def _whole(self, trials: Sequence[Trial], whole: Sequence[Trial]) -> Trial | None:
        values = self.space.propose(whole, self.seed, others=trials)
        return None if values is None else Trial(len(trials), values)

    def _branch(self, trials: Sequence[Trial], trunk: Trial) -> Trial | None:
        if trunk.status != "finished":
            return None
        branches = [trial for trial in trials if trial.trunk == trunk.number]
        control = Trial(len(trials), trunk.values, trunk=trunk.number)
        if probe := self._probe(trials, control, self.count - self.trunks):
            return probe if any(branch.values == trunk.values for branch in branches) else control
        values = self.space.of_weights(trunk.values).propose([trunk, *branches], self.seed + 1, others=trials)
        return None if values is None else Trial(len(trials), values, trunk=trunk.number)

    def _probe(self, trials: Sequence[Trial], control: Trial, room: int) -> Trial | None:
        """The control, with the next finding's weights raised. With it, they take at most two thirds of the room."""
        raised = {finding: self.space.raised(control.values, finding) for finding in self.findings}
        done = {trial.raises for trial in trials if trial.trunk == control.trunk}
        for finding in [name for name in raised if raised[name] != control.values][: max(2 * room // 3 - 1, 0)]:
            if finding not in done:
                return Trial(len(trials), raised[finding], trunk=control.trunk, raises=finding)
        return None
