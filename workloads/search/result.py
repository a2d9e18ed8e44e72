"""What a search found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workloads.search.settings import Dimension, Range
from workloads.search.trial import Trial, ranked

FEWEST_TO_JUDGE = 8  # trials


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
    gain: tuple[float, float, float] | None  # of the best over the first, and its 95% interval

    @property
    def best(self) -> Trial:
        return ranked(self.trials)[0]

    def lines(self) -> list[str]:
        first, best = self.trials[0], self.best
        said = [f"Trial {best.number} is the best of {len(self.trials)}: validation {self.objective} {best.score:.3f}."]
        if paused := [trial for trial in self.trials if trial.status == "paused"]:
            so_far = max(trial.score or 0 for trial in paused)
            return [
                f"The time is up, and {len(paused)} of {len(self.trials)} trials are paused. "
                "The same command resumes them.",
                f"The best finished trial is {best.number}: validation {self.objective} {best.score:.3f}."
                + f" The best paused trial is at {so_far:.3f} so far." * bool(so_far),
            ]
        if self.gain is None:
            said.append(f"The study's own settings {first.status}, so there is no gain to state.")
        elif first.score == 1:
            return [
                *said,
                "The study's own settings already reach 1. Set a harder objective, or add validation images.",
            ]
        elif best is first:
            return [*said, "Those are the study's own settings: nothing that was tried beat them."]
        else:
            gain, low, high = self.gain
            doubt = "" if low > 0 else " That may be noise."
            said.append(
                f"It gains {gain:+.3f} ({low:+.3f} to {high:+.3f}) on the study's own {first.score:.3f}.{doubt}"
            )
        return [
            *said,
            "The best of many trials is optimistic, and so is its interval. "
            "Only the test split, by `cxr run`, gives a figure to quote.",
        ]

    def influences(self) -> list[Influence]:
        """Largest first; none while there are too few trials."""
        if len(scored := [trial for trial in self.trials if trial.first_score is not None]) < FEWEST_TO_JUDGE:
            return []
        scores = np.array([trial.first_score for trial in scored])
        found = (
            Influence(key, *explained(_design(dimension, [trial.values[key] for trial in scored]), scores))
            for key, dimension in self.dimensions.items()
        )
        return sorted(found, key=lambda influence: -influence.share)

    def summary(self) -> dict[str, Any]:
        gain = dict(zip(("gain", "gain_low", "gain_high"), self.gain or (None,) * 3, strict=True))
        return {"best_trial": self.best.number, "objective": self.best.score, **gain, "verdict": self.lines()}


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
