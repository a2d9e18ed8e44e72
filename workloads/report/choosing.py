"""Which images the galleries show."""

from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np

from workloads.evaluation.localisation import lesions_of
from workloads.evaluation.sample import Sample

EACH_FINDING = 2
MOST = 10  # in a gallery
GALLERY_OF = {"hit": "hits", "miss": "misses", "false alarm": "false_alarms"}


class Shown(NamedTuple):
    """An image and the finding whose map goes with it."""

    case: int
    finding: int


def by_confidence(labels: np.ndarray, probabilities: np.ndarray, called: np.ndarray) -> dict[str, np.ndarray]:
    """The rows of one finding's hits, misses and false alarms, each with the most confident first."""
    rising, falling = (np.argsort(sign * probabilities, kind="stable") for sign in (1, -1))
    return {
        "hit": falling[((labels == 1) & called)[falling]],
        "miss": rising[((labels == 1) & ~called)[rising]],
        "false alarm": falling[((labels == 0) & called)[falling]],
    }


def standing(sample: Sample, shown: Shown) -> str:
    """Such as "miss 2 of 11". Blank for a true negative, and where the label is unknown."""
    for kind, cases in _ranked(sample, shown.finding).items():
        for place in np.flatnonzero(cases == shown.case):
            return f"{kind} {place + 1:,} of {len(cases):,}"
    return ""


def fixed_cases(sample: Sample, each_finding: int = EACH_FINDING) -> list[Shown]:
    """By the cohort alone: the first positives by image id, drawn ones first, and a healthy image."""
    positives = [_drawn_first(sample, i) for i in range(len(sample.findings))]
    healthy = _showable(sample, np.flatnonzero(sample.labels[:, -1] == 0), 0)[:1]
    return _in_turn(positives, each_finding, MOST - len(healthy)) + healthy


def galleries(sample: Sample) -> dict[str, list[Shown]]:
    """Hits, misses and false alarms are the model's most confident."""
    ranked = [_ranked(sample, i) for i in range(len(sample.findings))]
    confident = {
        gallery: _in_turn([_showable(sample, cases[kind], i) for i, cases in enumerate(ranked)])
        for kind, gallery in GALLERY_OF.items()
    }
    return {"fixed_cases": fixed_cases(sample), **confident, "several_findings": _several_findings(sample)}


def _ranked(sample: Sample, finding: int) -> dict[str, np.ndarray]:
    probabilities = sample.probabilities[:, finding]
    return by_confidence(sample.labels[:, finding], probabilities, probabilities >= sample.thresholds[finding])


def _several_findings(sample: Sample) -> list[Shown]:
    present = sample.labels[:, :-1] == 1
    cases = [shown.case for shown in _showable(sample, np.flatnonzero(present.sum(axis=1) > 1), 0)]
    cases.sort(key=lambda case: -len({lesion.finding for lesion in sample.cases[case].lesions}))
    return [Shown(case, int(i)) for case in cases[:3] for i in np.flatnonzero(present[case])][:MOST]


def _showable(sample: Sample, cases: np.ndarray, finding: int) -> list[Shown]:
    return [Shown(case, finding) for case in cases.tolist() if not sample.cases[case].burned_in]


def _drawn_first(sample: Sample, finding: int) -> list[Shown]:
    positives = _showable(sample, np.flatnonzero(sample.labels[:, finding] == 1), finding)
    return sorted(positives, key=lambda shown: not lesions_of(sample.cases[shown.case], sample.findings[finding]))


def _in_turn(ranked: Sequence[list[Shown]], each: int = EACH_FINDING, most: int = MOST) -> list[Shown]:
    """Every finding's first choice before any finding's second, and then grouped by finding."""
    turns = chain.from_iterable(islice(zip_longest(*ranked), each))
    return sorted(islice(filter(None, turns), most), key=lambda shown: shown.finding)
