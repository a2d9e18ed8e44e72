"""The table from which anyone can check the results."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from workloads.cohort.case import Case
from workloads.evaluation.operating import OperatingPoints
from workloads.evaluation.sample import Sample
from workloads.evaluation.scores import Scores


def predictions_table(
    findings: Sequence[str], cases: Sequence[Case], scores: Scores, operating_points: OperatingPoints
) -> pa.Table:
    """One row for each test image and each scored validation image, with calibrated probabilities."""
    scored = set(scores.image_ids.tolist())
    chosen = [c for c in cases if c.split == "test" or (c.split == "validation" and c.image_id in scored)]
    sample = Sample.of(findings, chosen, scores, operating_points)
    columns = {
        name: pa.array([getattr(case, name) for case in sample.cases], pa.string())
        for name in ("image_id", "patient", "centre", "split")
    }
    for outcome, scored_as, labels in zip(sample.outcomes, sample.probabilities.T, sample.labels.T, strict=True):
        columns[outcome] = pa.array(scored_as)
        columns[f"{outcome}_label"] = pa.array((labels == 1).astype(np.int8), mask=np.isnan(labels))
    return pa.table(columns)
