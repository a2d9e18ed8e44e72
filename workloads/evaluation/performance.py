"""One row of the paper's Table 2: how well one outcome is told, in one set of images."""

from dataclasses import dataclass, replace

import numpy as np

from workloads.evaluation.intervals import Estimate, auc_estimate, share_estimate
from workloads.evaluation.resampling import Resamples, ratio
from workloads.evaluation.sample import Sample

TRUE_NEGATIVE, FALSE_POSITIVE, FALSE_NEGATIVE, TRUE_POSITIVE = range(4)
# For each rate, the cells of the confusion matrix that count for it, and against it.
CELLS = {
    "accuracy": ([TRUE_POSITIVE, TRUE_NEGATIVE], [FALSE_POSITIVE, FALSE_NEGATIVE]),
    "sensitivity": ([TRUE_POSITIVE], [FALSE_NEGATIVE]),
    "specificity": ([TRUE_NEGATIVE], [FALSE_POSITIVE]),
    "ppv": ([TRUE_POSITIVE], [FALSE_POSITIVE]),
    "npv": ([TRUE_NEGATIVE], [FALSE_NEGATIVE]),
    "prevalence": ([TRUE_POSITIVE, FALSE_NEGATIVE], [TRUE_NEGATIVE, FALSE_POSITIVE]),
}
RATES = ("sensitivity", "specificity")
COMPARED = ("auc", *RATES)  # the others move with prevalence


@dataclass(frozen=True)
class Performance:
    """Positive means that the finding is present. An estimate is None where it is undefined."""

    positives: int
    negatives: int
    unknown: int
    positive_patients: int
    negative_patients: int
    true_positives: int
    false_positives: int
    estimates: dict[str, Estimate | None]  # auc, average_precision and each rate in CELLS


def performance(sample: Sample, outcome: int, resamples: Resamples, among: np.ndarray | None = None) -> Performance:
    """Of the images with a known label; `among` narrows them further."""
    among = np.ones(len(sample.cases), bool) if among is None else among
    known = among & ~np.isnan(sample.labels[:, outcome])
    present, probabilities = sample.labels[known, outcome] == 1, sample.probabilities[known, outcome]
    cells = 2 * present + (probabilities >= sample.thresholds[outcome])
    counts = np.bincount(cells, minlength=4).tolist()
    return Performance(
        positives=int(present.sum()),
        negatives=int((~present).sum()),
        unknown=int(among.sum() - known.sum()),
        positive_patients=resamples[known][present].support()[0],
        negative_patients=resamples[known][~present].support()[0],
        true_positives=counts[TRUE_POSITIVE],
        false_positives=counts[FALSE_POSITIVE],
        estimates=ranking(present, probabilities, resamples[known]) | rates(cells, resamples[known]),
    )


def rates(cells: np.ndarray, resamples: Resamples) -> dict[str, Estimate | None]:
    """`cells` gives each image's cell of the confusion matrix."""
    totals = resamples.totals(cells, 4)
    estimates = {
        name: share_estimate(
            ratio(totals[right].sum(axis=0), totals[right + wrong].sum(axis=0)),
            resamples[np.isin(cells, right + wrong)].support(),
        )
        for name, (right, wrong) in CELLS.items()
    }
    # Without a positive image the PPV is 0 and the NPV is 1, whatever the model does.
    rarer = min(resamples[(cells >= FALSE_NEGATIVE) == present].support()[0] for present in (True, False))
    for name in ("ppv", "npv"):
        if estimate := estimates[name]:
            estimates[name] = replace(estimate, patients=min(estimate.patients, rarer)) if rarer else None
    return estimates


def ranking(present: np.ndarray, scores: np.ndarray, resamples: Resamples) -> dict[str, Estimate | None]:
    """AUC and average precision. Scores are ranked once; a resample only changes the images' weights."""
    if present.all() or not present.any():
        return {"auc": None, "average_precision": None}
    positives, negatives = resamples[present], resamples[~present]
    # Both curves turn only at the scores of positives, so negatives are pooled between those steps.
    steps, step = np.unique(-scores[present], return_inverse=True)
    first, after = (np.searchsorted(steps, -scores[~present], side) for side in ("left", "right"))
    gained = positives.totals(step, len(steps))
    passed = negatives.totals(first, len(steps) + 1)
    tied = negatives[first < after].totals(first[first < after], len(steps))

    found, alarms, beaten, precision = np.zeros((4, gained.shape[1]))
    for gain, alarm, tie in zip(gained, passed, tied, strict=False):
        found += gain
        alarms += alarm
        beaten += gain * (alarms - tie / 2)
        precision += gain * found / np.maximum(found + alarms, 1)
    areas = 1 - ratio(beaten, found * (alarms + passed[-1]))
    return {
        "auc": auc_estimate(areas, positives.support(), negatives.support()),
        "average_precision": share_estimate(ratio(precision, found), positives.support()),
    }
