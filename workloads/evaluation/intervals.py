"""95% intervals from resampled values.

The percentile bootstrap is too narrow in small cells and has no width at all for 4 of 4 or an AUC of 1.
So resampling gives only the variance, and the limits are those of a score interval: the true values
from which the observed one lies within 1.96 of that true value's own standard errors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

from workloads.evaluation.metrics import sigmoid

FEW = 10  # patients; an estimate that rests on fewer is marked, and no verdict is drawn from it
ALPHA = 0.05
Z_95 = NormalDist().inv_cdf(1 - ALPHA / 2)
# Limits are kept at all these multiples of a standard error, so that a p-value can be read from them.
LEVELS = Z_95 * np.arange(81) / 20
AT_95 = 20
MODEL_WEIGHT = 0.5  # in errors; by simulation, 1 covers too much and 0.25 too little
CANDIDATES = sigmoid(np.linspace(-16, 16, 3201))


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float
    patients: int  # in the rarer class that it rests on

    @property
    def few(self) -> bool:
        return self.patients < FEW


@dataclass(frozen=True)
class Estimate(Interval):
    """An interval with what is needed to average it with others or to subtract another from it."""

    draws: np.ndarray = field(repr=False, compare=False)  # in each resample; NaN where undefined
    margins: np.ndarray = field(repr=False, compare=False)  # 2 x LEVELS: the distance down, and up

    def p_value(self, null: float = 0) -> float:
        """Two-sided: the level at which the interval just reaches `null`."""
        if self.value == null:
            return 1.0
        level = np.interp(abs(self.value - null), self.margins[int(self.value < null)], LEVELS)
        return 2 * NormalDist().cdf(-float(level))


def share_estimate(values: np.ndarray, support: tuple[int, float]) -> Estimate | None:
    """For a mean of values from 0 to 1. With one yes or no a patient, this is Wilson's interval."""
    patients, effective = support
    return _estimate(values, patients, lambda share: share * (1 - share) / effective)


def auc_estimate(values: np.ndarray, positives: tuple[int, float], negatives: tuple[int, float]) -> Estimate | None:
    """The variance has the shape of Hanley and McNeil's, made symmetrical as by Newcombe."""
    m, n = positives[1], negatives[1]

    def variance(area: np.ndarray) -> np.ndarray:
        shared = (1 - area) / (2 - area) + area / (1 + area)
        return area * (1 - area) * (1 + ((m + n) / 2 - 1) * shared) / (m * n)

    return _estimate(values, min(positives[0], negatives[0]), variance)


def _estimate(values: np.ndarray, patients: int, variance: Callable[[np.ndarray], np.ndarray]) -> Estimate | None:
    """`values` holds the observed value and then the resampled. `variance` is a model of their spread."""
    if np.isnan(values[0]):
        return None
    observed, draws = values[0].clip(0, 1), values[1:]
    # Resampling sees a spread only through errors. With hardly any, the cautious model has to stand.
    errors = (patients - 1) * observed * (1 - observed)
    seen = np.nanvar(draws) / variance(observed) if errors else 0
    scale = (errors * seen + MODEL_WEIGHT) / (errors + MODEL_WEIGHT)
    distances = (CANDIDATES - observed) / np.sqrt(scale * variance(CANDIDATES))
    limits = np.interp([-LEVELS, LEVELS], distances, CANDIDATES, left=0, right=1)
    return _from_margins(float(observed), patients, draws, np.abs(limits - observed))


def average(estimates: Sequence[Estimate]) -> Estimate:
    """The mean of some shares or AUCs, with their variances recovered from their limits (MOVER)."""
    value, draws = float(np.mean([one.value for one in estimates])), np.array([one.draws for one in estimates])
    down, up = np.stack([one.margins for one in estimates], axis=1) / len(estimates)
    widths, leans = (down + up) / 2, (down - up) / 2
    shared = _correlation(draws) @ widths
    variance = (widths * shared).sum(axis=0).clip(min=1e-30)
    # A mean is less skewed than its parts: each leans on it by its squared correlation with the mean.
    lean = (leans * shared**2).sum(axis=0) / variance
    margins = (np.sqrt(variance) + np.array([lean, -lean])).clip(0, [[value], [1 - value]])
    return _from_margins(value, min(one.patients for one in estimates), draws.mean(axis=0), margins)


def subtract(first: Estimate, second: Estimate) -> Estimate:
    """The difference of two estimates from different patients (Newcombe's hybrid score interval)."""
    margins = np.hypot(first.margins, second.margins[::-1])
    patients = min(first.patients, second.patients)
    return _from_margins(first.value - second.value, patients, first.draws - second.draws, margins)


def excludes_zero(interval: Interval) -> bool:
    return interval.low > 0 or interval.high < 0


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false alarm among them is at most the level they are held to."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted.tolist()


def _correlation(draws: np.ndarray) -> np.ndarray:
    centred = np.nan_to_num(draws - np.nanmean(draws, axis=1, keepdims=True))
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-6)
    correlation = unit @ unit.T
    np.fill_diagonal(correlation, 1)
    return correlation


def _from_margins(value: float, patients: int, draws: np.ndarray, margins: np.ndarray) -> Estimate:
    down, up = margins[:, AT_95].tolist()
    return Estimate(value, value - down, value + up, patients, draws, margins)
