"""A trial's validation results with their uncertainty, from the patient bootstrap that reports use."""

from collections.abc import Iterable, Sequence

import numpy as np

from workloads.cohort.case import Case
from workloads.evaluation.intervals import Estimate, share_estimate
from workloads.evaluation.performance import ranking
from workloads.evaluation.resampling import Resamples, ratio
from workloads.learning.validation import trust
from workloads.search.objective import Objective

RESAMPLES = 1000


class Estimator:
    """Every trial meets the same resamples, so that the difference of two is paired."""

    def __init__(self, objective: Objective, validation: Sequence[Case]) -> None:
        self.objective, self.centres = objective, sorted({case.centre for case in validation})
        self._resamples = {
            centre: Resamples.draw([case for case in validation if case.centre == centre], RESAMPLES)
            for centre in self.centres
        }

    def __call__(self, logits: np.ndarray) -> Estimate:
        """Of the objective."""
        settings, findings = self.objective.settings, self.objective.findings
        if settings.finding:
            cells = [(centre, settings.finding) for centre in self.centres]
            found = self._mean(cells, [self.sensitivity(logits, *cell, settings.specificity) for cell in cells])
        elif settings.objective == "macro-auc":
            found = self.auc(logits, self.centres, findings)
        else:
            each = [one for centre in self.centres if (one := self.auc(logits, [centre], findings))]
            found = _estimate(np.fmin.reduce(list(map(_values, each))), min(each, key=lambda one: one.value).patients)
        assert found
        return found

    def auc(self, logits: np.ndarray, centres: Iterable[str], findings: Sequence[str]) -> Estimate | None:
        """The mean over these centres and findings, weighted as in the objective."""
        cells = [(centre, finding) for centre in centres for finding in findings]
        return self._mean(cells, [ranking(*self.cell(logits, *cell))["auc"] for cell in cells])

    def sensitivity(self, logits: np.ndarray, centre: str, finding: str, specificity: float) -> Estimate | None:
        """At that specificity. Each resample finds its own threshold."""
        present, scores, resamples = self.cell(logits, centre, finding)
        if present.all() or not present.any():
            return None
        negatives = np.flatnonzero(~present)[np.argsort(scores[~present])]
        cleared = resamples.counts[resamples.patients[negatives]].cumsum(0, float)
        cuts = scores[negatives][(cleared >= specificity * cleared[-1] - 1e-9).argmax(0)]
        weights = resamples.counts[resamples.patients[present]]
        found = ratio((weights * (scores[present, None] > cuts)).sum(0), weights.sum(0))
        return share_estimate(found, resamples[present].support())

    def cell(self, logits: np.ndarray, centre: str, finding: str) -> tuple[np.ndarray, np.ndarray, Resamples]:
        """The known labels of a finding at a centre, with their logits and resamples."""
        here, column = self.objective.centres == centre, self.objective.findings.index(finding)
        known = ~np.isnan(labels := self.objective.labels[here, column])
        return labels[known] == 1, logits[here, column][known], self._resamples[centre][known]

    def _mean(self, cells: Sequence[tuple[str, str]], estimates: Sequence[Estimate | None]) -> Estimate | None:
        objective, values, weights, patients = self.objective, [], [], 0
        for (centre, finding), estimate in zip(cells, estimates, strict=True):
            if estimate:
                # A resample without one of a small cell's positives says nothing of that cell.
                values.append(np.nan_to_num(_values(estimate), nan=estimate.value))
                weights.append(trust(objective.labels[objective.centres == centre])[objective.findings.index(finding)])
                patients += estimate.patients
        return _estimate(np.average(values, axis=0, weights=weights), patients) if values else None


def _values(estimate: Estimate) -> np.ndarray:
    return np.concatenate([[estimate.value], estimate.draws])


def _estimate(values: np.ndarray, patients: int) -> Estimate | None:
    return share_estimate(values, (patients, patients))
