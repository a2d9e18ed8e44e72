"""A model's results on the test split of a cohort."""

from collections.abc import Sequence
from dataclasses import dataclass

from workloads.cohort.case import Case
from workloads.evaluation.centres import MACRO, CentreResult, Difference, centre_result, differences
from workloads.evaluation.intervals import Interval
from workloads.evaluation.metrics import Metrics
from workloads.evaluation.operating import OperatingPoints
from workloads.evaluation.sample import Sample
from workloads.evaluation.scores import Scores
from workloads.evaluation.settings import EvaluationSettings
from workloads.evaluation.shortcuts import Shortcuts, shortcuts
from workloads.evaluation.slices import SIZES
from workloads.evaluation.verdict import centre_verdict, difference_verdict


@dataclass(frozen=True)
class Evaluation:
    cases: Sequence[Case]  # of every split
    sample: Sample  # the test images
    operating_points: OperatingPoints
    resamples: int
    centres: dict[str, CentreResult]
    differences: tuple[Difference, ...]
    shortcuts: Shortcuts

    @property
    def metrics(self) -> dict[str, Metrics]:
        """By centre, with the same keys at each. None stands for undefined."""
        sized = [name for name in self.sample.findings if any(name in c.sizes for c in self.centres.values())]
        return {
            name: _outcome_metrics(centre) | _map_metrics(centre) | _size_metrics(centre, sized)
            for name, centre in self.centres.items()
        }

    @property
    def study_metrics(self) -> Metrics:
        """What belongs to no single centre: the thresholds and the shortcut check."""
        by_kind = {
            "threshold": dict(zip(self.sample.outcomes, self.sample.thresholds.tolist(), strict=True)),
            "centre_alone_auc": self.shortcuts.centre_alone,
            "embedding_auc": self.shortcuts.from_embedding,
        }
        return {f"{kind}/{name}": value for kind, values in by_kind.items() for name, value in values.items()}

    def lines(self) -> list[str]:
        """The verdict in plain sentences. The gaps come first, since MLflow folds all but a few lines away."""
        said = [f"{name}: {' '.join(centre_verdict(centre))}" for name, centre in self.centres.items()]
        return difference_verdict(self.centres, self.differences) + said


def evaluate(
    findings: Sequence[str],
    cases: Sequence[Case],
    scores: Scores,
    operating_points: OperatingPoints,
    settings: EvaluationSettings,
) -> Evaluation:
    """Judge the test cases among `cases`. `findings` names their labels, in any order."""
    sample = Sample.of(findings, [case for case in cases if case.split == "test"], scores, operating_points)
    names = sorted({case.centre for case in cases})
    centres = {name: centre_result(sample.at(name), settings.resamples) for name in names}
    return Evaluation(
        cases, sample, operating_points, settings.resamples, centres, differences(centres), shortcuts(sample)
    )


def interval_keys(metric: str, subject: str, estimate: Interval | None) -> Metrics:
    values = (estimate.value, estimate.low, estimate.high) if estimate else (None, None, None)
    return {f"{metric}{end}/{subject}": v for end, v in zip(("", "_low", "_high"), values, strict=True)}


def _outcome_metrics(centre: CentreResult) -> Metrics:
    metrics: Metrics = {"images": centre.images, "patients": centre.patients}
    metrics |= interval_keys("auc", MACRO, centre.macro) | {f"findings/{MACRO}": len(centre.aucs)}
    for outcome, row in centre.outcomes.items():
        for metric, estimate in row.estimates.items():
            metrics |= interval_keys(metric, outcome, estimate)
        for count in ("positives", "negatives", "unknown", "true_positives", "false_positives"):
            metrics[f"{count}/{outcome}"] = getattr(row, count)
        calibration = centre.calibration[outcome]
        metrics |= interval_keys("brier", outcome, calibration.brier if calibration else None)
        metrics[f"calibration_error/{outcome}"] = calibration.error if calibration else None
    return metrics


def _map_metrics(centre: CentreResult) -> Metrics:
    metrics: Metrics = {}
    for finding, row in centre.localisation.items():
        metrics |= interval_keys("hit_rate", finding, row.hit_rate) | interval_keys("iou", finding, row.iou)
        for name in ("pairs", "hit_rate_chance", "hit_rate_shuffled", "iou_chance"):
            metrics[f"{name}/{finding}"] = getattr(row, name)
    return metrics


def _size_metrics(centre: CentreResult, findings: Sequence[str]) -> Metrics:
    metrics: Metrics = {}
    for finding in findings:
        for size in SIZES:
            row, subject = centre.sizes.get(finding, {}).get(size), f"{finding}/{size.replace(' ', '_')}"
            metrics[f"size_positives/{subject}"] = row.positives if row else 0
            for metric in ("auc", "sensitivity"):
                metrics |= interval_keys(f"size_{metric}", subject, row.estimates[metric] if row else None)
    return metrics
