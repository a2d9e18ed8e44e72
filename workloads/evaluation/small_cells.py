"""Which of a centre's test cells will be too small to judge, from its sheets alone."""

from collections.abc import Iterator
from math import ceil

from workloads.cohort.sheets import Sheets
from workloads.cohort.sheets.matching import bare_name
from workloads.cohort.sheets.words import LATERAL
from workloads.evaluation.intervals import FEW


def small_test_cells(sheets: Sheets, test_share: float) -> Iterator[str]:
    """A sentence for each finding that too few test patients will have, or lack. A given split is followed."""
    listed = {bare_name(cell): each.split for each in sheets.split_lists for cell in each.rows}
    chances: dict[tuple[int, bool], dict[str, float]] = {}  # by finding and label: each patient's, of being tested
    for cell, row in sheets.labels.annotations.items():
        if row.view != LATERAL:
            split = row.split or (listed.get(bare_name(cell)) if listed else None)
            patient, chance = row.patient or sheets.patient_in(cell) or cell, split == "test" if split else test_share
            for i, label in enumerate(row.labels):
                if label is not None:
                    chances.setdefault((i, label), {})[patient] = chance
    for i, finding in enumerate(sheets.findings):
        if (i, True) not in chances and (i, False) not in chances:
            continue
        for label, word in (True, "with"), (False, "without"):
            patients = chances.get((i, label), {})
            if (count := round(sum(patients.values()))) < FEW:
                more = f", or about {ceil((FEW - count) / test_share):,} more in all" if test_share else ""
                yield (
                    f"{sheets.name} will have about {count} test patient{'s' * (count != 1)} {word} {finding}, "
                    f"too few to judge it. That takes {FEW}{more}"
                )
