"""Plain point metrics. NumPy only, since the training loop calls them at every epoch."""

import numpy as np

Metrics = dict[str, float | None]  # by key; None stands for undefined


def auc(labels: np.ndarray, scores: np.ndarray) -> float | None:
    """The area under the ROC curve, leaving out NaN labels. None without both positives and negatives."""
    labels, scores = np.asarray(labels), np.asarray(scores)
    positives, negatives = scores[labels == 1], np.sort(scores[labels == 0])
    if not len(positives) or not len(negatives) or np.isnan(positives).any() or np.isnan(negatives[-1]):
        return None
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(beaten.sum() / (2 * len(positives) * len(negatives)))


def with_abnormal(labels: np.ndarray) -> np.ndarray:
    """Labels with a last column for "any finding", which is unknown wherever any label is.

    A partly labelled image can be known to be abnormal but never to be normal, so it would inflate the prevalence.
    """
    return np.column_stack([labels, labels.max(axis=1)])


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def logit(probabilities: np.ndarray) -> np.ndarray:
    """The reverse of `sigmoid`. It stays finite at 0 and 1."""
    inside = probabilities.astype(np.float64).clip(np.finfo(float).tiny, 1 - np.finfo(float).epsneg)
    return np.log(inside) - np.log1p(-inside)
