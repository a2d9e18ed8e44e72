"""DeLong's variance of an AUC, with a patient's images kept together as by Obuchowski (1997)."""

import numpy as np


def influence(labels: np.ndarray, scores: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Each patient's pull on the AUC, for patients numbered from 0. NaN labels are left out.

    The sum of its squares is the variance. It is linear, so the same holds for a mean of influences over
    findings or seeds, and for the difference between two models.
    """
    present, absent = labels == 1, labels == 0
    pull = np.zeros(patients.max() + 1)
    for own, other, sign in ((present, absent, 1), (absent, present, -1)):
        ranked = np.sort(scores[other])
        below = sum(np.searchsorted(ranked, scores[own], side) for side in ("left", "right"))
        placements = sign * np.asarray(below) / (2 * len(ranked))
        count = len(np.unique(patients[own]))
        summed = np.bincount(patients[own], placements - placements.mean(), len(pull))
        pull += summed / len(placements) * np.sqrt(count / max(count - 1, 1))
    return pull
