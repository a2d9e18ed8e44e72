"""Scored images with their labels, lined up for the statistics."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from workloads.cohort.case import Case, label_matrix
from workloads.errors import CxrError, InputError
from workloads.evaluation.metrics import with_abnormal
from workloads.evaluation.operating import OperatingPoints
from workloads.evaluation.scores import Scores
from workloads.evaluation.settings import ABNORMAL


def require_shared_finding(known: Sequence[str], labelled: Sequence[str]) -> None:
    if not set(known) & set(labelled):
        raise InputError(
            f"The model knows {', '.join(known)}, but the cohort is labelled for {', '.join(labelled)}. "
            "Use the model's names under `findings`."
        )


@dataclass(frozen=True, eq=False)
class Sample:
    """Its rows are sorted by image id, so no result depends on the order of cases or on pseudonyms."""

    findings: tuple[str, ...]  # the model's
    cases: tuple[Case, ...]
    labels: np.ndarray  # cases x outcomes: 1, 0 or NaN
    probabilities: np.ndarray  # cases x outcomes
    thresholds: np.ndarray  # outcomes: the shared ones, and after `at` the centre's
    scores: Scores  # may hold further images, since maps are too large to copy
    rows: np.ndarray  # of each case in `scores`
    own_thresholds: dict[str, np.ndarray] = field(default_factory=dict)  # of the centres that have their own

    @staticmethod
    def of(findings: Sequence[str], cases: Sequence[Case], scores: Scores, points: OperatingPoints) -> "Sample":
        """`findings` names the cases' labels. They are matched by name to those that the model knows."""
        require_shared_finding(points.findings, findings)
        cases = tuple(sorted(cases, key=lambda case: case.image_id))
        row = {image_id: i for i, image_id in enumerate(scores.image_ids.tolist())}
        if missing := sum(case.image_id not in row for case in cases):
            raise CxrError(f"{missing} of {len(cases)} images have no score. Score this cohort again.")
        rows = np.array([row[case.image_id] for case in cases], int)
        if not np.isfinite(logits := scores.logits[rows]).all():
            raise CxrError("Some scores are not numbers. Train again with a lower learning rate.")
        given = dict(zip(findings, label_matrix(cases).reshape(len(cases), len(findings)).T, strict=True))
        labels = np.column_stack([given.get(name, np.full(len(cases), np.nan)) for name in points.findings])
        labels, probabilities = with_abnormal(labels), points.probabilities(logits)
        centres = np.array([case.centre for case in cases], object)
        for name, own in points.centres.items():
            probabilities[centres == name] = own.probabilities(logits[centres == name])
        own_thresholds = {name: own.thresholds for name, own in points.centres.items()}
        return Sample(points.findings, cases, labels, probabilities, points.thresholds, scores, rows, own_thresholds)

    @property
    def outcomes(self) -> tuple[str, ...]:
        """What has a probability, a label and a threshold: each finding, and then "abnormal"."""
        return (*self.findings, ABNORMAL)

    def map(self, case: int, finding: int) -> np.ndarray:
        return self.scores.maps[self.rows[case], finding].astype(np.float32)

    def at(self, centre: str) -> "Sample":
        here = np.array([case.centre == centre for case in self.cases], bool)
        return replace(
            self,
            cases=tuple(compress(self.cases, here)),
            labels=self.labels[here],
            probabilities=self.probabilities[here],
            thresholds=self.own_thresholds.get(centre, self.thresholds),
            rows=self.rows[here],
        )
