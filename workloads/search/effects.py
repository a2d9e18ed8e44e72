"""What raising one finding's weights buys at each centre, what the others pay, and whether a threshold does as well."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workloads.evaluation.intervals import ALPHA, Estimate, holm
from workloads.evaluation.paired import Paired, paired_by_seed
from workloads.search.estimates import Estimator
from workloads.search.trial import Trial, control_of


@dataclass(frozen=True)
class Effect:
    """Of a trial that raises a finding's weights, against its control."""

    trial: Trial
    control: Trial
    centre: str
    auc: Paired
    others: Paired | None  # the other findings' mean AUC
    sensitivity: float  # the control's, at its threshold for `tune.specificity`
    specificity: tuple[float, float]  # the control's and the trial's, at that one threshold
    threshold: Paired  # both models' sensitivity at the trial's specificity


@dataclass(frozen=True)
class Effects:
    rows: Sequence[Effect]

    def is_real(self, paired: Paired | None) -> bool:
        """After Holm's correction for all that the table compares."""
        return paired is not None and paired.p is not None and paired.p <= self._largest_real_p

    @cached_property
    def _largest_real_p(self) -> float:
        every = (each for row in self.rows for each in (row.auc, row.others, row.threshold))
        p_values = [each.p for each in every if each and each.p is not None]
        return max((p for p, adjusted in zip(p_values, holm(p_values), strict=True) if adjusted < ALPHA), default=-1)

    def lines(self) -> list[str]:
        said = [
            f"At {row.centre}, raising the weights of {row.trial.raises} "
            f"{'raised' if paired.difference.value > 0 else 'lowered'} {what} by {abs(paired.difference.value):.3f}."
            for row in self.rows
            for what, paired in (
                ("its AUC", row.auc),
                ("the other findings' mean AUC", row.others),
                ("its sensitivity, beyond what moving the threshold does,", row.threshold),
            )
            if paired and self.is_real(paired)
        ]
        if self.rows and not said:
            return ["Raising a finding's weights changed no AUC beyond chance, and did not beat moving its threshold."]
        return said


def weight_effects(trials: Sequence[Trial], estimator: Estimator, logits: Callable[[Trial], np.ndarray]) -> Effects:
    """From each finding's latest such trial."""
    probes = {
        trial.raises: (trial, control)
        for trial in trials
        if trial.raises and trial.status == (control := control_of(trial, trials)).status == "finished"
    }
    return Effects([row for finding, pair in probes.items() for row in _effects(finding, *pair, estimator, logits)])


def _effects(
    finding: str, trial: Trial, control: Trial, estimator: Estimator, logits: Callable[[Trial], np.ndarray]
) -> Iterator[Effect]:
    both, rest = (logits(control), logits(trial)), [name for name in estimator.objective.findings if name != finding]
    for centre in estimator.centres:
        if not (auc := _change([estimator.auc(each, [centre], [finding]) for each in both])):
            continue
        (present, before, _), (_, after, _) = (estimator.cell(each, centre, finding) for each in both)
        cut = np.quantile(before[~present], estimator.objective.settings.specificity, method="inverted_cdf")
        own, raised = (float((scores[~present] <= cut).mean()) for scores in (before, after))
        moved = _change([estimator.sensitivity(each, centre, finding, raised) for each in both], is_rate=True)
        others = _change([estimator.auc(each, [centre], rest) for each in both])
        assert moved
        yield Effect(trial, control, centre, auc, others, float((before[present] > cut).mean()), (own, raised), moved)


def _change(both: Sequence[Estimate | None], is_rate: bool = False) -> Paired | None:
    before, after = both
    return paired_by_seed([before], [after], is_rate) if before and after else None
