"""What an epoch's validation logits say of each centre, and the one number that an epoch is chosen by."""

from collections.abc import Sequence

import numpy as np

from workloads.evaluation.history import Validation
from workloads.evaluation.metrics import auc
from workloads.learning.stage import Stage

# A cell with this many images in its rarer class counts half as much as a very large one.
HALF_TRUSTED = 10


def validate(
    findings: Sequence[str], centres: np.ndarray, labels: np.ndarray, logits: np.ndarray
) -> dict[str, Validation]:
    """By centre, from each image's centre, labels (NaN is unknown) and logits."""
    results = {}
    for centre in sorted(set(centres[~np.isnan(labels).all(axis=1)].tolist())):
        truth, scores = labels[centres == centre], logits[centres == centre]
        known = ~np.isnan(truth)
        areas = {finding: auc(truth[:, i], scores[:, i]) for i, finding in enumerate(findings)}
        results[centre] = Validation(
            loss=plain_loss(truth, scores),
            accuracy=float(((scores > 0) == truth)[known].mean()),
            auc={finding: area for finding, area in areas.items() if area is not None},
        )
    return results


def selection_score(
    stage: Stage, epoch: int, centres: np.ndarray, labels: np.ndarray, logits: np.ndarray
) -> float | None:
    """Higher is better. Patches and small images have none, since the model will be used on neither."""
    if stage.side(epoch) != stage.model.image_size:
        return None
    return -plain_loss(labels, logits) if stage.train.keep == "lowest-loss" else steady_auc(centres, labels, logits)


def plain_loss(labels: np.ndarray, logits: np.ndarray) -> float:
    """Equation 2 without weights, so that runs with different weights can be compared."""
    sums = np.nansum(np.logaddexp(0, logits) - labels * logits, axis=0)
    return float((sums / (~np.isnan(labels)).sum(axis=0).clip(1)).sum())


def trust(labels: np.ndarray) -> np.ndarray:
    """For each finding, from 0 to 1: how far a metric on these labels can be told from luck."""
    rarer = np.minimum((labels == 1).sum(axis=0), (labels == 0).sum(axis=0))
    return rarer / (rarer + HALF_TRUSTED)


def steady_auc(centres: np.ndarray, labels: np.ndarray, logits: np.ndarray) -> float | None:
    """The mean AUC over centres and findings, in which a cell with two positives counts for little.

    Never a pooled AUC: where prevalences differ, recognising the hospital would raise that.
    """
    total = weight = 0.0
    for centre in sorted(set(centres.tolist())):
        truth, scores = labels[centres == centre], logits[centres == centre]
        for i, share in enumerate(trust(truth).tolist()):
            total += share * (auc(truth[:, i], scores[:, i]) or 0)
            weight += share
    return total / weight if weight else None
