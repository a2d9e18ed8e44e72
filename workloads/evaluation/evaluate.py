"""A model's results on the test split of a cohort."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from threadpoolctl import threadpool_limits

from workloads.cohort.case import Case
from workloads.evaluation.centres import (
    MACRO,
    CentreResult,
    Difference,
    centre_result,
    compared_pairs,
    differences,
    with_case_mix,
)
from workloads.evaluation.intervals import Interval, excludes_zero
from workloads.evaluation.metrics import Metrics
from workloads.evaluation.operating import OperatingPoints
from workloads.evaluation.performance import COMPARED
from workloads.evaluation.sample import Sample
from workloads.evaluation.scores import Scores
from workloads.evaluation.settings import EvaluationSettings
from workloads.evaluation.shortcuts import Shortcuts, shortcuts
from workloads.evaluation.slices import SIZES
from workloads.evaluation.subgroups import SubgroupGap, failures
from workloads.evaluation.verdict import Verdict, verdict


@dataclass(frozen=True)
class Evaluation:
    cases: Sequence[Case]  # of every split
    sample: Sample  # the test images
    operating_points: OperatingPoints
    resamples: int
    centres: dict[str, CentreResult]
    differences: tuple[Difference, ...]
    shortcuts: Shortcuts
    failures: tuple[SubgroupGap, ...]  # the gaps within centres that survive correction

    @property
    def metrics(self) -> dict[str, Metrics]:
        """By centre, with the same keys at each. None stands for undefined."""
        sized = [name for name in self.sample.findings if any(name in c.sizes for c in self.centres.values())]
        return {
            name: _outcome_metrics(centre) | _map_metrics(centre) | _size_metrics(centre, sized) | self._own(name)
            for name, centre in self.centres.items()
        }

    def _own(self, centre: str) -> Metrics:
        points = self.operating_points.at(centre).by_outcome if self.operating_points.centres else {}
        return {f"threshold/{outcome}": point.threshold for outcome, point in points.items()}

    @property
    def gaps(self) -> list[dict[str, Any]]:
        """Plain values for each pair of centres, finding and metric. None stands for what cannot be estimated."""
        found = {((gap.first, gap.second), gap.outcome, gap.metric): gap for gap in self.differences}
        return [
            {"centres": list(key[0]), "finding": key[1], "metric": key[2]} | _gap_values(found.get(key))
            for key in product(compared_pairs(self.centres), self.sample.findings, COMPARED)
        ]

    @property
    def study_metrics(self) -> Metrics:
        """What belongs to no single centre: the thresholds and the shortcut check."""
        by_kind = {
            "threshold": dict(zip(self.sample.outcomes, self.sample.thresholds.tolist(), strict=True)),
            "centre_alone_auc": self.shortcuts.centre_alone,
            "embedding_auc": self.shortcuts.from_embedding,
        }
        return {f"{kind}/{name}": value for kind, values in by_kind.items() for name, value in values.items()}

    @property
    def verdict(self) -> Verdict:
        return verdict(self.centres, self.differences, self.failures, bool(self.operating_points.centres))

    def lines(self) -> list[str]:
        return self.verdict.lines()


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
    samples = {name: sample.at(name) for name in names}
    # The threads of BLAS spin, which on a busy machine costs many times what they save.
    with threadpool_limits(1):
        centres = {name: centre_result(own, settings.resamples) for name, own in samples.items()}
        gaps, probed = tuple(with_case_mix(differences(centres), samples)), shortcuts(sample)
    within = failures([gap for centre in centres.values() for gap in centre.subgroups])
    return Evaluation(cases, sample, operating_points, settings.resamples, centres, gaps, probed, within)


def _gap_values(gap: Difference | None) -> dict[str, Any]:
    parts, power = (gap.parts, gap.power) if gap else (None, None)
    values: dict[str, Any] = {}
    for name, interval in (
        ("difference", gap.estimate if gap else None),
        ("case_mix", parts.case_mix if parts else None),
        ("remainder", parts.remainder if parts else None),
    ):
        values |= {key.rstrip("/"): value for key, value in interval_keys(name, "", interval).items()}
    return values | {
        "p_holm": gap and gap.p_holm,
        "significant": bool(gap and gap.is_real),
        "adjusted_for": list(parts.adjusted_for) if parts else [],
        "cause": parts.cause if parts and excludes_zero(parts.case_mix) else None,
        "reason": (gap.why_no_parts or None) if gap else "undefined at one centre or both",
        "detectable": power and power.detectable,
        "patients_needed": power and power.patients_needed,
    }


def interval_keys(metric: str, subject: str, estimate: Interval | None) -> Metrics:
    values = (estimate.value, estimate.low, estimate.high) if estimate else (None, None, None)
    return {f"{metric}{end}/{subject}": v for end, v in zip(("", "_low", "_high"), values, strict=True)}


def _outcome_metrics(centre: CentreResult) -> Metrics:
    metrics: Metrics = {"images": centre.images, "patients": centre.patients}
    metrics |= interval_keys("auc", MACRO, centre.macro) | {f"findings/{MACRO}": len(centre.aucs)}
    for outcome, row in centre.outcomes.items():
        for metric, estimate in row.estimates.items():
            metrics |= interval_keys(metric, outcome, estimate)
        metrics |= {f"{name}/{outcome}": count for name, count in vars(row).items() if name != "estimates"}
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
