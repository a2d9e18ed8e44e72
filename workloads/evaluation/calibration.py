"""Whether probabilities mean what they say."""

from dataclasses import dataclass

import numpy as np

from workloads.evaluation.intervals import Estimate, share_estimate
from workloads.evaluation.resampling import Resamples
from workloads.evaluation.sample import Sample

MOST_BINS = 10
IMAGES_A_BIN = 10  # at least, where there are that many


@dataclass(frozen=True)
class Calibration:
    brier: Estimate | None
    error: float  # the mean gap between `predicted` and `observed`, weighted by images
    mean_probability: float
    prevalence: float
    predicted: tuple[float, ...]  # by bin; the bins hold about the same number of images
    observed: tuple[float, ...]


def calibration(sample: Sample, outcome: int, resamples: Resamples) -> Calibration | None:
    known = ~np.isnan(sample.labels[:, outcome])
    if not known.any():
        return None
    labels, probabilities = sample.labels[known, outcome].astype(float), sample.probabilities[known, outcome]
    count = min(MOST_BINS, max(len(labels) // IMAGES_A_BIN, 1))
    edges = np.quantile(probabilities, np.arange(1, count) / count)
    _, bins, sizes = np.unique(np.searchsorted(edges, probabilities), return_inverse=True, return_counts=True)
    predicted, observed = (np.bincount(bins, values) / sizes for values in (probabilities, labels))
    resamples = resamples[known]
    return Calibration(
        brier=share_estimate(resamples.mean((probabilities - labels) ** 2), resamples.support()),
        error=float(np.average(np.abs(predicted - observed), weights=sizes)),
        mean_probability=float(probabilities.mean()),
        prevalence=float(labels.mean()),
        predicted=tuple(predicted.tolist()),
        observed=tuple(observed.tolist()),
    )
