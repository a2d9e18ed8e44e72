"""The label sheet, read and checked as far as is possible without the images."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TypeVar

from workloads.cohort.case import Split
from workloads.cohort.centre import LabelSheet
from workloads.cohort.sheets.faults import Faults, quoted
from workloads.cohort.sheets.layouts import LabelReader, rows_by_cell
from workloads.cohort.sheets.records import Annotation
from workloads.cohort.sheets.table import Table, read_table
from workloads.cohort.sheets.words import EMPTY, SEXES, SPLITS, VIEWS, Vocabulary, age_in_years, fold

USUAL_HEADINGS = {
    "patient": "patient patient_id patient_no patient_number subject_id subject mrn 환자 환자번호 환자_id 등록번호",
    "split": "split data_split partition",
    "findings": "findings finding_labels labels label 소견",
    "finding": "finding finding_label",
    "value": "value label present",
    "age": "age patient_age 나이",
    "sex": "sex gender patient_sex patient_gender 성별",
    "view": "view view_position ap/pa",
}
T = TypeVar("T")


@dataclass(frozen=True)
class LabelRows:
    """Both by the text of the image cell."""

    annotations: dict[str, Annotation]
    rows: dict[str, list[int]]


def read_labels(sheet: LabelSheet, vocabulary: Vocabulary, faults: Faults) -> LabelRows:
    finding_headings = [word for word, places in vocabulary.meanings.items() if places]
    table = read_table(sheet, USUAL_HEADINGS, finding_headings, faults)
    if not table.rows:
        faults.add("it has headings but no rows that can be read. Export it again.")
        faults.raise_any()
    images, patients, splits = table.ids("image"), _patients(table), _splits(table)
    labels = LabelReader(table, sheet, vocabulary).read()
    _check_overlap(patients, splits, table)
    # Age, sex and view only describe subgroups, so what is not understood is unknown and no fault.
    ages = _each(table, "age", age_in_years)
    sexes = _each(table, "sex", lambda cell: SEXES.get(fold(cell)))
    views = _each(table, "view", lambda cell: VIEWS.get(fold(cell)))
    annotations: dict[str, Annotation] = {}
    rows = dict(rows_by_cell(images, table.numbers))
    conflicts = {}
    for n, image in enumerate(images):
        new = Annotation(labels[n], patients[n], splits[n], (), ages[n], sexes[n], views[n])
        if (old := annotations.setdefault(image, new)) is not new and old != new and image:
            conflicts[image] = conflict(old, new, rows[image][0], table.numbers[n])
    for cause in conflicts.values():
        faults.add(cause)
    faults.raise_any()
    return LabelRows(annotations, rows)


def conflict(one: Annotation, other: Annotation, *rows: int) -> str:
    """The fault of two rows that disagree about one image."""
    differing = [
        field.name for field in fields(one) if getattr(one, field.name) != getattr(other, field.name)
    ]
    return (
        f"rows {', '.join(map(str, sorted(rows)))}: they are for one image but conflict in "
        f"{' and '.join(differing)}. Keep the right row."
    )


def _each(table: Table, role: str, read: Callable[[str], T]) -> list[T]:
    cells = table.cells(role)
    values = {cell: read(cell) for cell in set(cells)}
    return [values[cell] for cell in cells]


def _patients(table: Table) -> list[str | None]:
    """A patient keeps one id through letter case and the `.0` of pandas, or could land in two splits."""
    if not any(table.cells("patient")):
        return [None] * len(table.rows)
    spellings: dict[str, str] = {}
    ids = (
        re.sub(r"^(\d+)[.,]0$", r"\1", cell) if cell[-2:] in (".0", ",0") else str(cell)
        for cell in table.ids("patient")
    )
    return [spellings.setdefault(patient.casefold(), patient) for patient in ids]


def _splits(table: Table) -> list[Split | None]:
    for cell, rows in rows_by_cell(table.cells("split"), table.numbers).items():
        if _split(cell) is None and fold(cell) not in EMPTY:
            table.faults.add(
                f"{table.name('split')} holds {quoted(cell)}. Write train, validation or test.", rows
            )
    return _each(table, "split", _split)


def _split(cell: str) -> Split | None:
    return SPLITS.get(fold(cell).removesuffix("set"))


def _check_overlap(patients: list[str | None], splits: list[Split | None], table: Table) -> None:
    first_rows: dict[str, dict[Split, int]] = defaultdict(dict)
    for patient, split, number in zip(patients, splits, table.numbers, strict=True):
        if patient and split:
            first_rows[patient].setdefault(split, number)
    for seen in first_rows.values():
        if len(seen) > 1:
            table.faults.add(
                f"a patient is in more than one split ({' and '.join(sorted(seen))}). Put each patient in one, "
                "or delete the column and let the split be drawn.",
                seen.values(),
            )
