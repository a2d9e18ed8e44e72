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
    """By finding and the size of an image's largest lesion. Each size is set against all the negatives."""
    table = {}
    for i, finding in enumerate(sample.findings):
        sizes = np.array([_size(case, finding) for case in sample.cases], object)
        positive, negative = sample.labels[:, i] == 1, sample.labels[:, i] == 0
        if (positive & (sizes != UNKNOWN)).any():
            table[finding] = {
                size: performance(sample, i, resamples, negative | among)
                for size in (*SIZES, UNKNOWN)
                if (among := positive & (sizes == size)).any()
            }
    return table


def _size(case: Case, finding: str) -> str:
    known = [lesion.size_mm for lesion in lesions_of(case, finding) if lesion.size_mm]
    return SIZES[bisect_right(SIZE_EDGES_MM, max(known))] if known else UNKNOWN
