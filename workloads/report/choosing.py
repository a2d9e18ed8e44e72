"""Which images the galleries show."""

from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np

from workloads.evaluation.localisation import lesions_of
from workloads.evaluation.sample import Sample

EACH_FINDING = 2
MOST = 10  # in a gallery


class Shown(NamedTuple):
    """An image and the finding whose map goes with it."""

    case: int
    finding: int


def fixed_cases(sample: Sample, each_finding: int = EACH_FINDING) -> list[Shown]:
    """By the cohort alone: the first positives by image id, drawn ones first, and a healthy image."""
    positives = [_drawn_first(sample, i, labels == 1) for i, labels in enumerate(sample.labels.T[:-1])]
    healthy = [Shown(case, 0) for case in _showable(sample, sample.labels[:, -1] == 0)[:1]]
    return _in_turn(positives, each_finding, MOST - len(healthy)) + healthy


def galleries(sample: Sample) -> dict[str, list[Shown]]:
    """Hits, misses and false alarms are the model's most confident."""
    called = sample.probabilities >= sample.thresholds
    hits, misses, alarms = [], [], []
    for i in range(len(sample.findings)):
        labels, scores = sample.labels[:, i], sample.probabilities[:, i]
        hits.append(_drawn_first(sample, i, (labels == 1) & called[:, i], -scores))
        misses.append(_drawn_first(sample, i, (labels == 1) & ~called[:, i], scores))
        alarms.append(_drawn_first(sample, i, (labels == 0) & called[:, i], -scores))
    return {
        "fixed": fixed_cases(sample),
        "hits": _in_turn(hits),
        "misses": _in_turn(misses),
        "false_alarms": _in_turn(alarms),
        "several_findings": _several_findings(sample),
    }


def _several_findings(sample: Sample) -> list[Shown]:
    present = sample.labels[:, :-1] == 1
    cases = _showable(sample, present.sum(axis=1) > 1)
    cases.sort(key=lambda case: -len({lesion.finding for lesion in sample.cases[case].lesions}))
    return [Shown(case, int(i)) for case in cases[:3] for i in np.flatnonzero(present[case])][:MOST]


def _showable(sample: Sample, among: np.ndarray) -> list[int]:
    return [case for case in np.flatnonzero(among).tolist() if not sample.cases[case].burned_in]


def _drawn_first(sample: Sample, finding: int, among: np.ndarray, order: np.ndarray | None = None) -> list[Shown]:
    def rank(case: int) -> tuple[bool, float]:
        drawn = lesions_of(sample.cases[case], sample.findings[finding])
        return not drawn, case if order is None else order[case]

    return [Shown(case, finding) for case in sorted(_showable(sample, among), key=rank)[:MOST]]


def _in_turn(ranked: Sequence[list[Shown]], each: int = EACH_FINDING, most: int = MOST) -> list[Shown]:
    """Every finding's first choice before any finding's second, and then grouped by finding."""
    turns = chain.from_iterable(islice(zip_longest(*ranked), each))
    return sorted(islice(filter(None, turns), most), key=lambda shown: shown.finding)
