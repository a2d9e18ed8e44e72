"""What a search found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workloads.evaluation.wording import counted, with_interval
from workloads.search.confirmation import Confirmation, Finalist
from workloads.search.effects import Effects
from workloads.search.settings import Dimension, Range
from workloads.search.trial import Trial, ranked

FEWEST_TO_JUDGE = 8  # trials
_QUOTE = "Scores on validation images are optimistic. Only the test split, by `cxr run`, gives a figure to quote."


@dataclass(frozen=True)
class Influence:
    """A setting against the objective at the first rung, which every trial reaches and none has been selected by."""

    key: str
    share: float  # of the objective's variance that it explains, beyond what any setting would by chance
    p: float  # by permutation


@dataclass(frozen=True)
class SearchResult:
    objective: str
    dimensions: Mapping[str, Dimension]
    trials: Sequence[Trial]  # by number
    confirmation: Confirmation = field(default_factory=Confirmation)
    effects: Effects = field(default_factory=lambda: Effects(()))

    @property
    def leader(self) -> Trial:
        """The trial with the highest score, which may have been lucky."""
        return ranked(self.trials)[0]

    @property
    def best(self) -> Trial:
        """The settings to use: a confirmed winner's, or else the study's own if they work."""
        if winner := self.confirmation.winner:
            return winner.trial
        return self.trials[0] if self.trials[0].status == "finished" else self.leader

    @property
    def comparable(self) -> list[Trial]:
        """The trials whose weights can be compared: the branches of the latest trunk, or else all."""
        trunk = next((trial.trunk for trial in reversed(self.trials) if trial.trunk is not None), None)
        return [trial for trial in self.trials if trial.trunk == trunk]

    def lines(self) -> list[str]:
        own, leader, confirmation = self.trials[0], self.leader, self.confirmation
        ranking = f"{leader} has the highest validation {self.objective}: {leader.score:.3f}"
        ranking += f", against {own.score:.3f} with your settings." if leader is not own and own.score else "."
        if paused := [trial for trial in self.trials if trial.status == "paused"]:
            so_far = max(trial.score or 0 for trial in paused)
            return [
                f"The time is up, and {len(paused)} of {len(self.trials)} trials are paused. "
                "The same command resumes them.",
                f"{ranking} That is not confirmed." + f" The best paused trial is at {so_far:.3f}." * bool(so_far),
            ]
        if own.status != "finished":
            return [f"Your own settings {own.status}, so there is no gain to state.", ranking, _QUOTE]
        if len(self.trials) == 1 and not confirmation.wanted:
            return [f"Only your own settings were tried. Their validation {self.objective} is {own.score:.3f}."]
        if confirmation.wanted:
            return ["The search has not finished, so nothing is confirmed. The same command resumes it.", ranking]
        if winner := confirmation.winner:
            return [f"{winner.trial} beat your settings. {_on_fresh_seeds(winner)}", ranking, _QUOTE]
        said = "No setting beat yours."
        if own.score == 1:
            return [said, "They already reach 1. Set a harder objective, or add validation images."]
        if confirmation.detectable:
            said += f" A gain of about {confirmation.detectable:.3f} in {self.objective} could have been detected."
        if confirmation.reseeded:
            ranking += f" With another seed, your settings scored {confirmation.reseeded:.3f}."
        closest = sorted((each for each in confirmation.finalists if each.gain), key=lambda each: -each.seeds)[:1]
        return [said, ranking, *(f"{each.trial} was not confirmed. {_on_fresh_seeds(each)}" for each in closest)]

    def influences(self) -> list[Influence]:
        """Largest first. Each is taken from trials of one kind, and only where there are enough."""
        found = {}
        for group in [trial for trial in self.trials if trial.trunk is None], self.comparable:
            scored = [trial for trial in group if trial.first_score is not None]
            scores = np.array([trial.first_score for trial in scored])
            for key, dimension in self.dimensions.items() if len(scored) >= FEWEST_TO_JUDGE else ():
                if len(set(values := [trial.values[key] for trial in scored])) > 1:
                    found[key] = Influence(key, *explained(_design(dimension, values), scores))
        return sorted(found.values(), key=lambda influence: -influence.share)

    def summary(self) -> dict[str, Any]:
        gain = winner.gain if (winner := self.confirmation.winner) else None
        none = None if self.best.number else 0.0
        return {
            "best_trial": self.best.number,
            "objective": self.best.score,
            "gain": gain.value if gain else none,
            "gain_low": gain.low if gain else none,
            "gain_high": gain.high if gain else none,
            "detectable_gain": self.confirmation.detectable,
            "verdict": self.lines(),
        }


def _on_fresh_seeds(finalist: Finalist) -> str:
    assert finalist.gain
    if finalist.seeds == 1:  # its interval would leave out the luck of seeds
        return f"It gained {finalist.gain.value:+.3f} on one fresh seed, and was not clearly ahead on both seeds."
    return f"On {counted(finalist.seeds, 'fresh seed')}, its gain was {with_interval(finalist.gain, '+.3f')}."


def explained(design: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """The adjusted R squared of a least-squares fit, and how often shuffled scores fit as well."""
    scores = scores - scores.mean()
    spare = len(scores) - np.linalg.matrix_rank(design)
    if not spare or not scores.any():
        return 0.0, 1.0
    shuffled = np.random.default_rng(0).permuted(np.tile(scores, (999, 1)), axis=1)
    fits = np.square(np.vstack([scores, shuffled]) @ design @ np.linalg.pinv(design)).sum(axis=1) / (scores @ scores)
    return max(float(1 - (1 - fits[0]) * (len(scores) - 1) / spare), 0.0), float((fits >= fits[0] - 1e-12).mean())


def _design(dimension: Dimension, values: Sequence[Any]) -> np.ndarray:
    """A level for each choice, or a parabola in the rank, since the best value may lie mid-range."""
    if isinstance(dimension, Range):
        return np.vander(np.searchsorted(np.sort(values), values) / len(values), 3)
    return np.array([[value == level for level in dict.fromkeys(values)] for value in values], float)
