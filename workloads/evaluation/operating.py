"""From logits to probabilities and yes-or-no calls. NumPy only, since the saved model carries it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from workloads.cohort.case import Case, label_matrix
from workloads.evaluation.metrics import sigmoid, with_abnormal

if TYPE_CHECKING:
    from workloads.evaluation.settings import EvaluationSettings, ThresholdRule

# A network that ranks no better than chance gets nearly flat probabilities, but never reversed ones.
LEAST_SLOPE = 0.01


@dataclass(frozen=True)
class OperatingPoint:
    """The probability is sigmoid(slope x logit + intercept), and a call is positive from `threshold` up."""

    slope: float
    intercept: float
    threshold: float
    rule: str  # how the threshold was chosen, in words
    positives: int  # validation images that it was fitted on
    negatives: int

    @property
    def has_target(self) -> bool:
        return self.rule.startswith(("sensitivity", "specificity"))

    def calibrated(self, logits: np.ndarray) -> np.ndarray:
        return self.slope * logits.astype(np.float64) + self.intercept


@dataclass(frozen=True)
class OperatingPoints:
    """One operating point for each finding and one for "abnormal", shared by all centres."""

    findings: tuple[str, ...]
    points: tuple[OperatingPoint, ...]  # in the order of the findings
    abnormal: OperatingPoint

    @property
    def by_outcome(self) -> dict[str, OperatingPoint]:
        return dict(zip(self.findings, self.points, strict=True)) | {"abnormal": self.abnormal}

    @property
    def thresholds(self) -> np.ndarray:
        """On the scale of `probabilities`, in the order of `by_outcome`."""
        return np.array([point.threshold for point in self.by_outcome.values()])

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Images x outcomes, calibrated: each finding, and then any of them."""
        each = _calibrated(self.points, logits)
        return sigmoid(np.concatenate([each, self.abnormal.calibrated(_any_finding(each))[..., None]], axis=-1))

    def to_json(self) -> dict[str, Any]:
        """Plain values, ready for `json.dumps`."""
        return asdict(self)

    @staticmethod
    def parse(saved: dict[str, Any]) -> "OperatingPoints":
        """The reverse of `to_json`."""
        points = tuple(OperatingPoint(**point) for point in saved["points"])
        return OperatingPoints(tuple(saved["findings"]), points, OperatingPoint(**saved["abnormal"]))


def fit_operating_points(
    findings: Sequence[str], cases: Sequence[Case], logits: np.ndarray, settings: "EvaluationSettings"
) -> OperatingPoints:
    """Fit on the validation cases among `cases`, whose rows `logits` follows. Other splits are ignored."""
    settings.check(findings)
    validation = np.array([case.split == "validation" for case in cases], bool)
    labels = with_abnormal(label_matrix(cases).reshape(len(cases), len(findings))[validation])
    logits = logits[validation]
    points = tuple(_fit(labels[:, i], logits[:, i], settings.rule(name)) for i, name in enumerate(findings))
    abnormal = _fit(labels[:, -1], _any_finding(_calibrated(points, logits)), settings.rule("abnormal"))
    return OperatingPoints(tuple(findings), points, abnormal)


def _calibrated(points: Sequence[OperatingPoint], logits: np.ndarray) -> np.ndarray:
    return np.stack([point.calibrated(logits[..., i]) for i, point in enumerate(points)], axis=-1)


def _any_finding(logits: np.ndarray) -> np.ndarray:
    """The logit of one minus the product of the findings' probabilities of absence."""
    surprise = np.logaddexp(0, logits).sum(axis=-1).clip(min=np.finfo(float).tiny)
    return surprise + np.log(-np.expm1(-surprise))


def _fit(labels: np.ndarray, logits: np.ndarray, rule: "ThresholdRule") -> OperatingPoint:
    positives, negatives = (np.sort(logits[labels == label]).astype(np.float64) for label in (1, 0))
    slope, intercept = _platt(positives, negatives) if len(positives) and len(negatives) else (1.0, 0.0)
    if (cut := _cut(positives, negatives, rule)) is None:
        threshold = 0.5
        words = f"0.5, since validation has no {'negative' if len(positives) else 'positive'} image"
    else:
        threshold, words = float(sigmoid(np.array(slope * cut + intercept))), str(rule)
    if not (len(positives) and len(negatives)):
        words += "; not calibrated"
    return OperatingPoint(slope, intercept, threshold, words, len(positives), len(negatives))


def _platt(positives: np.ndarray, negatives: np.ndarray) -> tuple[float, float]:
    """Platt scaling. His softened targets keep it finite when the classes are perfectly separated."""
    from scipy.optimize import minimize

    logits = np.concatenate([positives, negatives])
    counts = len(positives), len(negatives)
    targets = np.repeat([(counts[0] + 1) / (counts[0] + 2), 1 / (counts[1] + 2)], counts)
    mean, spread = logits.mean(), logits.std() or 1.0
    standard = (logits - mean) / spread

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        fitted = line[0] * standard + line[1]
        error = sigmoid(fitted) - targets
        return (np.logaddexp(0, fitted) - targets * fitted).sum(), np.array([error @ standard, error.sum()])

    slope, intercept = minimize(loss, [1.0, 0.0], jac=True, bounds=[(LEAST_SLOPE, None), (None, None)]).x
    return float(slope / spread), float(intercept - slope * mean / spread)


def _cut(positives: np.ndarray, negatives: np.ndarray, rule: "ThresholdRule") -> float | None:
    """The logit that meets the rule, midway between two validation scores so that rounding cannot move it."""
    if (rule.specificity is None and not len(positives)) or (rule.sensitivity is None and not len(negatives)):
        return None
    scores = np.unique(np.concatenate([positives, negatives]))
    cuts = np.concatenate([[scores[0] - 1], (scores[:-1] + scores[1:]) / 2, [scores[-1] + 1]])
    found, cleared = len(positives) - np.searchsorted(positives, cuts), np.searchsorted(negatives, cuts)
    # Among the cuts that meet a target, take the best for the other class, and then the most cautious.
    if rule.sensitivity is not None:
        return float(cuts[np.where(found / len(positives) >= rule.sensitivity, cleared, -1).argmax()])
    if rule.specificity is not None:
        selection_score = np.where(cleared / len(negatives) >= rule.specificity, found, -1)
        return float(cuts[::-1][selection_score[::-1].argmax()])
    return float(cuts[(found * len(negatives) + cleared * len(positives)).argmax()])
