"""What a search maximises.

Guarantee: it is worked out from validation logits alone, within each centre, and no loss weight enters it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workloads.cohort.case import Case, label_matrix
from workloads.learning.validation import steady_auc, trust
from workloads.search.settings import TuneSettings


@dataclass(frozen=True, eq=False)
class Objective:
    settings: TuneSettings
    findings: tuple[str, ...]
    centres: np.ndarray  # this and the next have one entry for each row of a stage's validation logits
    labels: np.ndarray

    @staticmethod
    def of(settings: TuneSettings, findings: Sequence[str], validation: Sequence[Case]) -> "Objective":
        centres = np.array([case.centre for case in validation])
        return Objective(settings, tuple(findings), centres, label_matrix(validation))

    def __str__(self) -> str:
        if self.settings.objective == "sensitivity":
            return f"{self.settings.finding} sensitivity at {self.settings.specificity:.0%} specificity"
        return (
            "macro AUC of the worst centre" if self.settings.objective == "worst-centre" else "macro AUC over centres"
        )

    def __call__(self, logits: np.ndarray) -> float | None:
        """None where no centre has both positives and negatives."""
        centres, labels = self.centres, self.labels
        if self.settings.objective == "macro-auc":
            return steady_auc(centres, labels, logits)
        at = [centres == centre for centre in np.unique(centres)]
        if self.settings.objective == "worst-centre":
            areas = (steady_auc(centres[here], labels[here], logits[here]) for here in at)
            return min((area for area in areas if area is not None), default=None)
        i = self.findings.index(str(self.settings.finding))
        if not (cells := [(weight, here) for here in at if (weight := trust(labels[here])[i])]):
            return None
        found = [sensitivity(labels[here, i], logits[here, i], self.settings.specificity) for _, here in cells]
        return float(np.average(found, weights=[weight for weight, _ in cells]))


def sensitivity(labels: np.ndarray, scores: np.ndarray, specificity: float) -> float:
    """The highest share of positives that can be found while clearing at least this share of negatives."""
    cut = np.quantile(scores[labels == 0], specificity, method="inverted_cdf")
    return float((scores[labels == 1] > cut).mean())
