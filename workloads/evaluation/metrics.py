"""Plain point metrics. NumPy only, since the training loop calls them at every epoch."""

import numpy as np


def auc(labels: np.ndarray, scores: np.ndarray) -> float | None:
    """The area under the ROC curve, leaving out NaN labels. None without both positives and negatives."""
    labels, scores = np.asarray(labels), np.asarray(scores)
    positives, negatives = scores[labels == 1], np.sort(scores[labels == 0])
    if not len(positives) or not len(negatives) or np.isnan(positives).any() or np.isnan(negatives[-1]):
        return None
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(beaten.sum() / (2 * len(positives) * len(negatives)))


def with_abnormal(labels: np.ndarray) -> np.ndarray:
    """Labels with a last column for "any finding", unknown where an unknown label could decide it."""
    abnormal = np.where((labels == 1).any(axis=1), 1, labels.max(axis=1))
    return np.column_stack([labels, abnormal])


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))
