"""The label sheet, read and checked as far as is possible without the images."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from workloads.cohort.case import Split
from workloads.cohort.centre import LabelSheet
from workloads.cohort.sheets.faults import Faults
from workloads.cohort.sheets.layouts import labels_by_row
from workloads.cohort.sheets.matching import WHOLE_NUMBER
from workloads.cohort.sheets.records import Annotation
from workloads.cohort.sheets.table import Table, grouped, read_table
from workloads.cohort.sheets.words import (
    EMPTY,
    LATERAL,
    SEXES,
    SPLITS,
    Vocabulary,
    age_in_years,
    fold,
    person,
    view_named,
)

USUAL_HEADINGS = {
    "patient": "patient patient_id patient_no patient_number subject_id subject mrn 환자 환자번호 환자_id 등록번호",
    "split": "split data_split partition",
    "findings": "findings finding_labels labels label 소견",
    "finding": "finding finding_label",
    "value": "value present label",
    "age": "age patient_age 나이",
    "sex": "sex gender patient_sex patient_gender 성별",
    "view": "view view_position ap/pa pa/ap projection frontal/lateral 촬영방향",
}
# What a failed lookup or a clerk leaves for a patient who is not known. As ids, they would join strangers.
NOBODY = {"#n/a", "#ref!", "#value!", "#name?", "n/a", "-", "?", "none", "unknown", "미상"}
T = TypeVar("T")


@dataclass(frozen=True)
class LabelRows:
    """All by the text of the image cell."""

    annotations: dict[str, Annotation]
    rows: dict[str, list[int]]
    with_lateral: set[str]  # the cells of examinations that have a frontal row and a lateral one


def read_labels(sheet: LabelSheet, vocabulary: Vocabulary, faults: Faults) -> LabelRows:
    finding_headings = [word for word, places in vocabulary.meanings.items() if places]
    table = read_table(sheet, USUAL_HEADINGS, finding_headings, faults)
    if not table.rows:
        faults.add("it has headings but no rows that can be read. Export it again.")
        faults.raise_any()
    is_lateral = _lateral_rows(table)
    annotations, rows = _frontal_rows(table.only([not each for each in is_lateral]), sheet, vocabulary)
    faults.raise_any()
    # A lateral's labels are never used, so they may be blank, or differ from those of its frontal twin.
    laterals = table.only(is_lateral).by_cell("image")
    unread = Annotation((None,) * len(vocabulary.findings), view=LATERAL)
    return LabelRows(dict.fromkeys(laterals, unread) | annotations, laterals | rows, laterals.keys() & rows.keys())


def _lateral_rows(table: Table) -> list[bool]:
    """Any column of views may say so: CheXpert leaves `AP/PA` blank where `Frontal/Lateral` says lateral."""
    usual = set(map(fold, USUAL_HEADINGS["view"].split()))
    lateral = [False] * len(table.rows)
    for place, heading in enumerate(table.headings):
        if place == table.places.get("view") or (fold(heading) in usual and place not in table.places.values()):
            views = _each(table.column(place), view_named)
            lateral = [before or view == LATERAL for before, view in zip(lateral, views, strict=True)]
    return lateral


def _frontal_rows(
    table: Table, sheet: LabelSheet, vocabulary: Vocabulary
) -> tuple[dict[str, Annotation], dict[str, list[int]]]:
    images, patients, splits = table.filled("image"), _patients(table), _splits(table)
    labels = labels_by_row(table, sheet, vocabulary)
    _check_overlap(patients, splits, table)
    # Age, sex and view only describe subgroups, so what is not understood is unknown and no fault.
    ages = _each(table.cells("age"), age_in_years)
    sexes = _each(table.cells("sex"), lambda cell: SEXES.get(fold(cell)))
    views = _each(table.cells("view"), view_named)
    annotations: dict[str, Annotation] = {}
    rows = grouped(images, table.numbers)
    for n, image in enumerate(images):
        new = Annotation(labels[n], patients[n], splits[n], (), ages[n], sexes[n], views[n])
        if image and (old := annotations.setdefault(image, new)) is not new:
            annotations[image] = merge(old, new, (rows[image][0], table.numbers[n]), table.faults)
    return annotations, rows


def merge(one: Annotation, other: Annotation, rows: tuple[int, int], faults: Faults) -> Annotation:
    """Two rows for one image. They must agree on all that training depends on."""
    if one is other:
        return one
    if differing := [key for key in ("labels", "patient", "split") if getattr(one, key) != getattr(other, key)]:
        first, second = sorted(rows)
        faults.add(f"rows {first}, {second}: one image has conflicting {' and '.join(differing)}. Keep one row.")
    return replace(
        one,
        age=_agreed(one.age, other.age),
        sex=_agreed(one.sex, other.sex),
        view=_agreed(one.view, other.view),
    )


def _agreed(one: T, other: T) -> T | None:
    return one if one == other else None


def _each(cells: list[str], read: Callable[[str], T]) -> list[T]:
    values = {cell: read(cell) for cell in set(cells)}
    return [values[cell] for cell in cells]


def _patients(table: Table) -> list[str | None]:
    """A patient keeps one id however it is spelt, or with a number's `.0`, and so stays in one split."""
    cells = table.ids("patient")
    spellings: dict[str, str | None] = dict.fromkeys(EMPTY | NOBODY)
    patients = {}
    for cell in dict.fromkeys(cells):
        patient = number[1] if (number := WHOLE_NUMBER.fullmatch(cell)) else cell
        patients[cell] = spellings.setdefault(person(patient), patient)
    return [patients[cell] for cell in cells]


def _splits(table: Table) -> list[Split | None]:
    for cell, rows in table.by_cell("split").items():
        if _split(cell) is None and fold(cell) not in EMPTY:
            shown = table.faults.quoted(cell)
            table.faults.add(f"{table.name('split')} holds {shown}. Write train, validation or test.", rows)
    return _each(table.cells("split"), _split)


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
                f"a patient is in more than one split ({' and '.join(sorted(seen))}). "
                "Put each patient in one, or delete the column and let the split be drawn.",
                seen.values(),
            )
