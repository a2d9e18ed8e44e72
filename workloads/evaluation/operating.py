"""From logits to probabilities and yes-or-no calls. NumPy only, since the saved model carries it."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from workloads.cohort.case import Case, label_matrix
from workloads.evaluation.metrics import logit, sigmoid, with_abnormal

if TYPE_CHECKING:
    from workloads.evaluation.settings import EvaluationSettings, ThresholdRule

# A network that ranks no better than chance gets nearly flat probabilities, but never reversed ones.
LEAST_SLOPE = 0.01
ENOUGH = 20  # validation images of the class that a rule needs, for a centre's threshold to be wholly its own
# How far a centre's calibration is expected to lie from the shared one: a share of the slope, and logits.
SLOPE_SPREAD, INTERCEPT_SPREAD = 0.3, 1.0

Line = tuple[float, float]  # a slope and an intercept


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
        return self.rule.startswith(("sensitivity", "specificity", "fixed"))

    @property
    def cut(self) -> float:
        """The threshold as a logit before calibration."""
        return (float(logit(np.array(self.threshold))) - self.intercept) / self.slope

    def calibrated(self, logits: np.ndarray) -> np.ndarray:
        return self.slope * logits.astype(np.float64) + self.intercept


@dataclass(frozen=True)
class OperatingPoints:
    """One operating point for each finding and one for "abnormal". These are shared, and a centre may have its own."""

    findings: tuple[str, ...]
    points: tuple[OperatingPoint, ...]  # in the order of the findings
    abnormal: OperatingPoint
    centres: dict[str, "OperatingPoints"] = field(default_factory=dict)

    def at(self, centre: str) -> "OperatingPoints":
        """The centre's own, or else the shared ones."""
        return self.centres.get(centre, self)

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
        plain = asdict(replace(self, centres={}))
        del plain["centres"]  # where there are none, so that a model's fingerprint is the same in every release
        return plain | (
            {"centres": {name: own.to_json() for name, own in self.centres.items()}} if self.centres else {}
        )

    @staticmethod
    def parse(saved: dict[str, Any]) -> "OperatingPoints":
        """The reverse of `to_json`."""
        points = tuple(OperatingPoint(**point) for point in saved["points"])
        centres = {name: OperatingPoints.parse(own) for name, own in saved.get("centres", {}).items()}
        return OperatingPoints(tuple(saved["findings"]), points, OperatingPoint(**saved["abnormal"]), centres)


def fit_operating_points(
    findings: Sequence[str],
    cases: Sequence[Case],
    logits: np.ndarray,
    settings: "EvaluationSettings",
    shared_by: Collection[str] | None = None,
) -> OperatingPoints:
    """Fit on the validation cases among `cases`, whose rows `logits` follows. Other splits are ignored.

    The shared points are fitted on the centres of `shared_by`, by default all.
    """
    settings.check(findings)
    rules = [settings.rule(name) for name in (*findings, "abnormal")]
    labels = with_abnormal(label_matrix(cases).reshape(len(cases), len(findings)))
    validation = np.array([case.split == "validation" for case in cases], bool)
    rows = validation & np.array([shared_by is None or case.centre in shared_by for case in cases], bool)
    points = tuple(_fit(labels[rows, i], logits[rows, i], rules[i]) for i in range(len(findings)))
    abnormal = _fit(labels[rows, -1], _any_finding(_calibrated(points, logits[rows])), rules[-1])
    shared = OperatingPoints(tuple(findings), points, abnormal)
    if not settings.per_centre:
        return shared
    centres = np.array([case.centre for case in cases], object)
    own = {name: validation & (centres == name) for name in sorted(set(centres))}
    return replace(shared, centres={name: _adapted(shared, labels[at], logits[at], rules) for name, at in own.items()})


def _adapted(
    shared: OperatingPoints, labels: np.ndarray, logits: np.ndarray, rules: Sequence["ThresholdRule"]
) -> OperatingPoints:
    """One centre's own points, from its validation images."""
    points = tuple(_adapt(p, p.cut, labels[:, i], logits[:, i], rules[i]) for i, p in enumerate(shared.points))
    before, after = (_any_finding(_calibrated(each, logits)) for each in (shared.points, points))
    # The findings' new calibration moves the score of "abnormal". The shared cut moves along, and calls as many images.
    cut = shared.abnormal.cut
    cut += float(np.interp(cut, np.sort(before), np.sort(after) - np.sort(before))) if len(logits) else 0
    return OperatingPoints(shared.findings, points, _adapt(shared.abnormal, cut, labels[:, -1], after, rules[-1]))


def _calibrated(points: Sequence[OperatingPoint], logits: np.ndarray) -> np.ndarray:
    return np.stack([point.calibrated(logits[..., i]) for i, point in enumerate(points)], axis=-1)


def _any_finding(logits: np.ndarray) -> np.ndarray:
    """The logit of one minus the product of the findings' probabilities of absence."""
    surprise = np.logaddexp(0, logits).sum(axis=-1).clip(min=np.finfo(float).tiny)
    return surprise + np.log(-np.expm1(-surprise))


def _classes(labels: np.ndarray, logits: np.ndarray) -> list[np.ndarray]:
    """The sorted logits of the positives, and of the negatives."""
    return [np.sort(logits[labels == label]).astype(np.float64) for label in (1, 0)]


def _fit(labels: np.ndarray, logits: np.ndarray, rule: "ThresholdRule") -> OperatingPoint:
    positives, negatives = _classes(labels, logits)
    line = _platt(positives, negatives) if len(positives) and len(negatives) else (1.0, 0.0)
    if rule.fixed:
        threshold, words = rule.fixed, str(rule)
    elif (cut := _cut(positives, negatives, rule)) is None:
        threshold = 0.5
        words = f"0.5, since validation has no {'negative' if len(positives) else 'positive'} image"
    else:
        threshold, words = _probability(line, cut), str(rule)
    if not (len(positives) and len(negatives)):
        words += "; not calibrated"
    return OperatingPoint(*line, threshold, words, len(positives), len(negatives))


def _adapt(
    shared: OperatingPoint, shared_cut: float, labels: np.ndarray, logits: np.ndarray, rule: "ThresholdRule"
) -> OperatingPoint:
    """The fewer images a centre has, the nearer its point stays to the shared one."""
    positives, negatives = _classes(labels, logits)
    counts, line = (len(positives), len(negatives)), (shared.slope, shared.intercept)
    line = _platt(positives, negatives, line) if sum(counts) else line
    if rule.fixed:
        return OperatingPoint(*line, rule.fixed, str(rule), *counts)
    count = counts[0] if rule.sensitivity else counts[1] if rule.specificity else min(counts)
    if not count:
        return OperatingPoint(*line, _probability(line, shared_cut), f"{shared.rule}; the shared threshold", *counts)
    # A cut that finds k of n positives finds k / (n + 1) of new ones. So take the k that comes nearest on those.
    aims = {name: min(target + max(target - 0.5, 0) / count, 1) for name, target in rule if target}
    own_cut, share = _cut(positives, negatives, rule.model_copy(update=aims)), min(count / ENOUGH, 1)
    assert own_cut is not None
    words = f"{rule} at this centre" + (f", moved {1 - share:.0%} of the way to the shared threshold" * (share < 1))
    return OperatingPoint(*line, _probability(line, share * own_cut + (1 - share) * shared_cut), words, *counts)


def _probability(line: Line, cut: float) -> float:
    return float(sigmoid(np.array(line[0] * cut + line[1])))


def _platt(positives: np.ndarray, negatives: np.ndarray, prior: Line | None = None) -> Line:
    """Platt scaling. His softened targets keep it finite when the classes are perfectly separated.

    A `prior` draws the line towards itself. The intercept is held loosely, since it carries the prevalence.
    """
    from scipy.optimize import minimize

    logits = np.concatenate([positives, negatives])
    counts = len(positives), len(negatives)
    targets = np.repeat([(counts[0] + 1) / (counts[0] + 2), 1 / (counts[1] + 2)], counts)
    mean, spread = logits.mean(), logits.std() or 1.0
    standard = (logits - mean) / spread
    start, precision = np.array([1.0, 0.0]), np.zeros(2)
    if prior:
        start = np.array([prior[0] * spread, prior[0] * mean + prior[1]])
        precision = np.array([SLOPE_SPREAD * max(start[0], 1), INTERCEPT_SPREAD]) ** -2

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        fitted, pull = line[0] * standard + line[1], precision * (line - start)
        error = sigmoid(fitted) - targets
        total = (np.logaddexp(0, fitted) - targets * fitted).sum() + pull @ (line - start) / 2
        return total, np.array([error @ standard, error.sum()]) + pull

    slope, intercept = minimize(loss, start, jac=True, bounds=[(LEAST_SLOPE, None), (None, None)]).x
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
