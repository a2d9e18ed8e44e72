"""Performance in groups of images: by lesion size (the paper's Table 3), vendor, view, sex and age."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence

import numpy as np

from workloads.cohort.case import Case
from workloads.evaluation.localisation import lesions_of
from workloads.evaluation.performance import Performance, performance
from workloads.evaluation.resampling import Resamples
from workloads.evaluation.sample import Sample

UNKNOWN = "not recorded"
ATTRIBUTES = ("vendor", "view", "sex", "age")
SIZE = "lesion size"
MOST_GROUPS = 8
AGES, AGE_EDGES = ("under 18", "18 to 39", "40 to 59", "60 to 74", "75 and over"), (18, 40, 60, 75)
SIZES, SIZE_EDGES_MM = ("under 3 cm", "3 to 5 cm", "5 cm and over"), (30, 50)


def groups(cases: Sequence[Case], attribute: str) -> dict[str, np.ndarray]:
    """Which cases are in each group, in the order to show. The rarest of many groups are pooled."""
    if attribute == "age":
        names = [UNKNOWN if case.age is None else AGES[bisect_right(AGE_EDGES, case.age)] for case in cases]
        order = list(AGES)
    else:
        names = [getattr(case, attribute) or UNKNOWN for case in cases]
        order = [name for name, _ in Counter(sorted(names)).most_common() if name != UNKNOWN]
    if len(order) > MOST_GROUPS:
        rare, order = set(order[MOST_GROUPS - 1 :]), [*order[: MOST_GROUPS - 1], "all others"]
        names = [order[-1] if name in rare else name for name in names]
    named = np.array(names, object)
    return {name: among for name in (*order, UNKNOWN) if (among := named == name).any()}


def by_attribute(sample: Sample, resamples: Resamples) -> dict[str, dict[str, dict[str, Performance]]]:
    """By attribute, group and outcome. An attribute that splits nothing is left out."""
    return {
        attribute: {
            group: {name: performance(sample, i, resamples, among) for i, name in enumerate(sample.outcomes)}
            for group, among in split.items()
        }
        for attribute in ATTRIBUTES
        if len(split := groups(sample.cases, attribute)) > 1
    }


def by_size(sample: Sample, resamples: Resamples) -> dict[str, dict[str, Performance]]:
    """By finding and the size of an image's largest lesion."""
    return {
        finding: {size: performance(sample, i, resamples, among) for size, among in split.items()}
        for i, finding in enumerate(sample.findings)
        if (split := size_groups(sample, i)).keys() - {UNKNOWN}
    }


def size_groups(sample: Sample, finding: int) -> dict[str, np.ndarray]:
    """The positives of each size, each with all the negatives."""
    sizes = np.array([size_group(case, sample.findings[finding]) for case in sample.cases], object)
    positive, negative = sample.labels[:, finding] == 1, sample.labels[:, finding] == 0
    return {size: negative | among for size in (*SIZES, UNKNOWN) if (among := positive & (sizes == size)).any()}


def size_group(case: Case, finding: str) -> str:
    return SIZES[bisect_right(SIZE_EDGES_MM, mm)] if (mm := largest_mm(case, finding)) else UNKNOWN


def largest_mm(case: Case, finding: str) -> float | None:
    return max((lesion.size_mm for lesion in lesions_of(case, finding) if lesion.size_mm), default=None)
