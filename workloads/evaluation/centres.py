"""All that is measured at one centre, and how centres differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from workloads.evaluation.calibration import Calibration, calibration
from workloads.evaluation.intervals import ALPHA, Estimate, average, holm, subtract
from workloads.evaluation.localisation import Localisation, localisation
from workloads.evaluation.performance import Performance, performance
from workloads.evaluation.resampling import Resamples
from workloads.evaluation.sample import Sample
from workloads.evaluation.slices import by_attribute, by_size

MACRO = "macro"
RATES = ("sensitivity", "specificity")
COMPARED = ("auc", *RATES)  # the others move with prevalence
ALL_PAIRS_UP_TO = 5  # centres; with more, each is set against the largest


@dataclass(frozen=True)
class CentreResult:
    images: int
    patients: int
    outcomes: dict[str, Performance]  # by finding, and "abnormal"
    aucs: dict[str, Estimate]  # of the findings that have one: what the macro mean covers
    calibration: dict[str, Calibration | None]  # by outcome
    localisation: dict[str, Localisation]  # by finding, and "all"
    sizes: dict[str, dict[str, Performance]]  # by finding and size
    slices: dict[str, dict[str, dict[str, Performance]]]  # by attribute, group and outcome

    @property
    def macro(self) -> Estimate | None:
        return average(list(self.aucs.values())) if self.aucs else None


@dataclass(frozen=True)
class Difference:
    """The first centre's value less the second's."""

    first: str
    second: str
    metric: str
    outcome: str  # a finding, "abnormal", or "macro": the mean over `covers`
    estimate: Estimate
    covers: tuple[str, ...] = ()
    p_holm: float | None = None  # corrected for all the differences; None where too few to judge

    @property
    def is_real(self) -> bool:
        return self.p_holm is not None and self.p_holm < ALPHA


def centre_result(sample: Sample, resample_count: int) -> CentreResult:
    resamples = Resamples.draw(sample.cases, resample_count)
    outcomes = {name: performance(sample, i, resamples) for i, name in enumerate(sample.outcomes)}
    return CentreResult(
        images=len(sample.cases),
        patients=len(resamples.counts),
        outcomes=outcomes,
        aucs={name: area for name in sample.findings if (area := outcomes[name].estimates["auc"])},
        calibration={name: calibration(sample, i, resamples) for i, name in enumerate(sample.outcomes)},
        localisation=localisation(sample, resamples),
        sizes=by_size(sample, resamples),
        slices=by_attribute(sample, resamples),
    )


def differences(centres: Mapping[str, CentreResult]) -> tuple[Difference, ...]:
    """Corrected as one family, so that noise gives a verdict at most once in twenty reports."""
    pairs = list(combinations(centres, 2))
    if len(centres) > ALL_PAIRS_UP_TO:
        largest = max(centres, key=lambda name: centres[name].patients)
        pairs = [(name, largest) for name in centres if name != largest]
    found = [one for pair in pairs for one in _between(pair, centres)]
    judged = [i for i, difference in enumerate(found) if not difference.estimate.few]
    for i, p_holm in zip(judged, holm([found[i].estimate.p_value() for i in judged]), strict=True):
        found[i] = replace(found[i], p_holm=p_holm)
    return tuple(found)


def _between(names: Sequence[str], centres: Mapping[str, CentreResult]) -> list[Difference]:
    first, second = (centres[name] for name in names)
    found = []
    # Means over different findings would differ for that reason alone.
    shared = [name for name, a in first.aucs.items() if (b := second.aucs.get(name)) and not (a.few or b.few)]
    if len(shared) > 1:
        means = (average([centre.aucs[name] for name in shared]) for centre in (first, second))
        found.append(Difference(names[0], names[1], "auc", MACRO, subtract(*means), tuple(shared)))
    for metric in COMPARED:
        for outcome in first.outcomes:
            a, b = (centre.outcomes[outcome].estimates[metric] for centre in (first, second))
            if a and b:
                found.append(Difference(names[0], names[1], metric, outcome, subtract(a, b)))
    return found
