"""All that is measured at one centre, and how centres differ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, groupby

from workloads.evaluation.calibration import Calibration, calibration
from workloads.evaluation.case_mix import CentrePair, Decomposition, mean_decomposition
from workloads.evaluation.intervals import ALPHA, Estimate, average, holm, subtract
from workloads.evaluation.localisation import Localisation, localisation
from workloads.evaluation.performance import COMPARED, Performance, performance
from workloads.evaluation.power import Power, power
from workloads.evaluation.resampling import Resamples
from workloads.evaluation.sample import Sample
from workloads.evaluation.slices import by_attribute, by_size
from workloads.evaluation.subgroups import SubgroupGap, subgroup_gaps

MACRO = "macro"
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
    subgroups: tuple[SubgroupGap, ...] = ()  # every comparison of two groups, uncorrected

    @property
    def macro(self) -> Estimate | None:
        """The headline figure: the mean AUC of the findings that have one. Its interval allows for the thin ones."""
        areas = list(self.aucs.values())
        return replace(average(areas), patients=max(area.patients for area in areas)) if areas else None

    def estimate(self, metric: str, outcome: str) -> Estimate | None:
        return self.macro if outcome == MACRO else self.outcomes[outcome].estimates[metric]


@dataclass(frozen=True)
class Difference:
    """The first centre's value minus the second's."""

    first: str
    second: str
    metric: str
    outcome: str  # a finding, "abnormal" or "macro"
    estimate: Estimate
    p_holm: float | None = None  # corrected for all the differences; None where too few to judge
    power: Power | None = None  # where no gap was found
    parts: Decomposition | None = None
    why_no_parts: str = ""

    @property
    def is_real(self) -> bool:
        return self.p_holm is not None and self.p_holm < ALPHA


def centre_result(sample: Sample, resample_count: int) -> CentreResult:
    resamples = Resamples.draw(sample.cases, resample_count)
    outcomes = {name: performance(sample, i, resamples) for i, name in enumerate(sample.outcomes)}
    sizes, slices = by_size(sample, resamples), by_attribute(sample, resamples)
    return CentreResult(
        images=len(sample.cases),
        patients=len(resamples.counts),
        outcomes=outcomes,
        aucs={name: area for name in sample.findings if (area := outcomes[name].estimates["auc"])},
        calibration={name: calibration(sample, i, resamples) for i, name in enumerate(sample.outcomes)},
        localisation=localisation(sample, resamples),
        sizes=sizes,
        slices=slices,
        subgroups=tuple(subgroup_gaps(sample, resamples, slices, sizes)),
    )


def compared_pairs(centres: Mapping[str, CentreResult]) -> list[tuple[str, str]]:
    if len(centres) <= ALL_PAIRS_UP_TO:
        return list(combinations(centres, 2))
    largest = max(centres, key=lambda name: centres[name].patients)
    return [(name, largest) for name in centres if name != largest]


def differences(centres: Mapping[str, CentreResult]) -> tuple[Difference, ...]:
    """Corrected as one family, so that noise gives a verdict at most once in twenty reports."""
    found = [one for pair in compared_pairs(centres) for one in _between(pair, centres)]
    judged = [i for i, (gap, _) in enumerate(found) if not gap.estimate.few]
    p_holm = dict(zip(judged, holm([found[i][0].estimate.p_value() for i in judged]), strict=True))
    return tuple(
        replace(gap, p_holm=p_holm.get(i), power=None if p_holm.get(i, 1) < ALPHA else power(*sides, len(judged)))
        for i, (gap, sides) in enumerate(found)
    )


def _between(
    names: tuple[str, str], centres: Mapping[str, CentreResult]
) -> Iterator[tuple[Difference, tuple[Estimate, Estimate]]]:
    first, second = (centres[name] for name in names)
    # Means over different findings would differ for that reason alone.
    macro = [("auc", MACRO)] * (len(first.aucs) > 1 and first.aucs.keys() == second.aucs.keys())
    for metric, outcome in (*macro, *((metric, outcome) for metric in COMPARED for outcome in first.outcomes)):
        if (a := first.estimate(metric, outcome)) and (b := second.estimate(metric, outcome)):
            yield Difference(*names, metric, outcome, subtract(a, b)), (a, b)


def with_case_mix(gaps: Sequence[Difference], samples: Mapping[str, Sample]) -> Iterator[Difference]:
    """Each gap with its two parts, or with the reason why it has none."""
    for (first, second), between in groupby(gaps, lambda gap: (gap.first, gap.second)):
        pair, own = CentrePair(samples[first], samples[second]), list(between)
        parts = {name: pair.decompose(i) for i, name in enumerate(samples[first].outcomes)}
        areas = [parts[gap.outcome]["auc"] for gap in own if gap.metric == "auc" and gap.outcome in pair.findings]
        if areas:
            lacking = [area for area in areas if isinstance(area, str)]
            whole = [area for area in areas if isinstance(area, Decomposition)]
            parts[MACRO] = {"auc": lacking[0] if lacking else mean_decomposition(whole)}
        for gap in own:
            found = parts[gap.outcome][gap.metric]
            yield replace(gap, why_no_parts=found) if isinstance(found, str) else replace(gap, parts=found)
