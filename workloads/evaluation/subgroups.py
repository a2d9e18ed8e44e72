"""Groups of a centre's images in which the model does worse than in the rest, by more than chance explains."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from workloads.evaluation.intervals import ALPHA, Estimate, holm, subtract
from workloads.evaluation.performance import COMPARED, Performance, performance
from workloads.evaluation.resampling import Resamples
from workloads.evaluation.sample import Sample
from workloads.evaluation.slices import SIZE, UNKNOWN, groups, size_groups

REST = "the rest"


@dataclass(frozen=True)
class SubgroupGap:
    """Between two groups. Where there are more, one of the two is "the rest"."""

    centre: str
    finding: str
    metric: str
    attribute: str
    names: tuple[str, str]  # of the worse group, and of the better
    worse: Performance
    better: Performance
    gap: Estimate  # above zero
    p_holm: float | None = None

    @property
    def is_shortcut(self) -> bool:
        return self.metric == "specificity" and is_commoner(self.worse, self.better)


def is_commoner(here: Performance, there: Performance) -> bool:
    """More false alarms just where a finding is commoner suggest that the model goes by the group."""
    first, second = here.estimates["prevalence"], there.estimates["prevalence"]
    return bool(first and second and subtract(first, second).low > 0)


def subgroup_gaps(
    sample: Sample,
    resamples: Resamples,
    slices: Mapping[str, Mapping[str, Mapping[str, Performance]]],
    sizes: Mapping[str, Mapping[str, Performance]],
) -> Iterator[SubgroupGap]:
    """Each group of one centre against the rest, wherever both have enough patients. Not yet corrected."""
    members = {attribute: groups(sample.cases, attribute) for attribute in slices}
    for i, finding in enumerate(sample.findings):
        tables = {name: {group: rows[finding] for group, rows in table.items()} for name, table in slices.items()}
        if finding in sizes:
            tables[SIZE], members[SIZE] = dict(sizes[finding]), size_groups(sample, i)
        for attribute, rows in tables.items():
            names = [name for name in rows if name != UNKNOWN]
            for name in names if len(names) > 2 else names[1:]:
                other, *more = others = [each for each in names if each != name]
                among = np.any([members[attribute][each] for each in others], axis=0)
                rest = (REST, performance(sample, i, resamples, among)) if more else (other, rows[other])
                yield from _between(sample.cases[0].centre, finding, attribute, dict([(name, rows[name]), rest]))


def _between(centre: str, finding: str, attribute: str, pair: dict[str, Performance]) -> Iterator[SubgroupGap]:
    for metric in ("sensitivity",) if attribute == SIZE else COMPARED:  # sizes share their negatives
        found = {name: one for name, row in pair.items() if (one := row.estimates[metric]) and not one.few}
        if len(found) == 2:
            worse, better = sorted(found, key=lambda name: found[name].value)
            gap = subtract(found[better], found[worse])
            yield SubgroupGap(centre, finding, metric, attribute, (worse, better), pair[worse], pair[better], gap)


def failures(gaps: list[SubgroupGap]) -> tuple[SubgroupGap, ...]:
    """Those that survive Holm's correction for all of them, the surest to be large first."""
    corrected = zip(gaps, holm([one.gap.p_value() for one in gaps]), strict=True)
    return tuple(sorted((replace(one, p_holm=p) for one, p in corrected if p < ALPHA), key=lambda one: -one.gap.low))
