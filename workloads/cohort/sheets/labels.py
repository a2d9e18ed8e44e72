"""The label sheet, read and checked as far as is possible without the images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from workloads.cohort.centre import Centre
from workloads.cohort.sheets.combine import chosen_rows, read_table
from workloads.cohort.sheets.consensus import vote
from workloads.cohort.sheets.exports import read_export
from workloads.cohort.sheets.faults import Faults
from workloads.cohort.sheets.layouts import labels_by_row
from workloads.cohort.sheets.matching import WHOLE_NUMBER
from workloads.cohort.sheets.records import Annotation, Labels, Remark
from workloads.cohort.sheets.shapes import Mark
from workloads.cohort.sheets.splits import splits_by_row, with_split_column
from workloads.cohort.sheets.table import Table, each, grouped
from workloads.cohort.sheets.words import (
    EMPTY,
    LATERAL,
    PERHAPS_LATERAL,
    READER_HEADINGS,
    SEXES,
    Vocabulary,
    age_in_years,
    fold,
    person,
    view_named,
)

USUAL_HEADINGS = {
    "patient": "patient patient_id patient_no patient_number subject_id subject mrn 환자 환자번호 환자_id 등록번호",
    "split": "split data_split partition",
    "findings": "findings finding_labels labels label choice 소견",
    "finding": "finding finding_label class_name",
    "value": "value present label",
    "reader": READER_HEADINGS,
    "age": "age patient_age 나이",
    "sex": "sex gender patient_sex patient_gender patient_sex_dicom 성별",
    "view": "view view_position ap/pa pa/ap projection frontal/lateral 촬영방향",
}
# What a failed lookup or a clerk leaves for a patient who is not known. As ids, they would join strangers.
NOBODY = {"#n/a", "#ref!", "#value!", "#name?", "n/a", "-", "?", "none", "unknown", "미상"}
ODD_VIEW = "view that is not understood, so its image needs a PA or AP tag; list frontal views under `where`"
T = TypeVar("T")


@dataclass(frozen=True)
class LabelRows:
    """The mappings go by the text of the image cell."""

    annotations: dict[str, Annotation]
    rows: dict[str, list[int]]
    with_lateral: set[str]  # the cells of examinations that have a frontal row and a lateral one
    remarks: list[Remark]
    faults: Faults


def read_labels(centre: Centre, vocabulary: Vocabulary, faults: Faults) -> LabelRows:
    sheet, marks = centre.labels, read_export(centre.labels, vocabulary, faults)
    finding_headings = [word for word, places in vocabulary.meanings.items() if places]
    table = read_table(sheet, USUAL_HEADINGS, finding_headings, faults, _as_table(marks, faults) if marks else None)
    if not table.rows:
        faults.add("it has headings but no rows that can be read. Export it again.")
        faults.raise_any()
    if centre.splits == "drawn":
        table.places.pop("split", None)
    else:
        table = with_split_column(table, vocabulary.meanings)
    chosen, is_lateral = chosen_rows(table, sheet.where), _lateral_rows(table)
    frontal = table.only([is_chosen and not lateral for is_chosen, lateral in zip(chosen, is_lateral, strict=True)])
    annotations, rows, remarks = _frontal_rows(frontal, centre, vocabulary)
    faults.raise_any()
    # The labels of these rows are never used, so they may be blank, or differ from those of a frontal twin.
    laterals = table.only(is_lateral).by_cell("image")
    filtered = table.only([not is_chosen for is_chosen in chosen]).by_cell("image")
    unread = Annotation((None,) * len(vocabulary.findings), view=LATERAL)
    others = dict.fromkeys(filtered, replace(unread, filtered=True)) | dict.fromkeys(laterals, unread)
    with_lateral = laterals.keys() & rows.keys()
    return LabelRows(others | annotations, filtered | laterals | rows, with_lateral, table.remarks + remarks, faults)


def _as_table(marks: Sequence[Mark], faults: Faults) -> Table:
    """An export as a row for each finding. An image that is listed with none is normal."""
    for mark in (mark for mark in marks if mark.shapes and not mark.word):
        faults.add("a drawing names no finding. Label it, or put `finding: ...` beside `file`.", [mark.row], mark.image)
    marked = {(mark.image, mark.reader) for mark in marks if mark.word}
    marks = [mark for mark in marks if mark.word or (mark.image, mark.reader) not in marked]
    rows = [[mark.image, mark.word or "no finding", mark.reader] for mark in marks]
    return Table(["image", "finding", "reader"], rows, [mark.row for mark in marks], faults)


def _lateral_rows(table: Table) -> list[bool]:
    """Any column of views may say so: CheXpert leaves `AP/PA` blank where `Frontal/Lateral` says lateral."""
    usual = set(map(fold, USUAL_HEADINGS["view"].split()))
    lateral = [False] * len(table.rows)
    for place, heading in enumerate(table.headings):
        if place == table.places.get("view") or (fold(heading) in usual and place not in table.places.values()):
            views = each(table.column(place), view_named)
            lateral = [before or view == LATERAL for before, view in zip(lateral, views, strict=True)]
    return lateral


def _frontal_rows(
    table: Table, centre: Centre, vocabulary: Vocabulary
) -> tuple[dict[str, Annotation], dict[str, list[int]], list[Remark]]:
    images, patients, readers = table.filled("image"), _patients(table, "patient"), table.readers()
    splits, labels = splits_by_row(table, patients), labels_by_row(table, centre.labels, vocabulary)
    # Age and sex only describe subgroups, so what is not understood is unknown and no fault.
    ages = each(table.cells("age"), age_in_years)
    sexes = each(table.cells("sex"), lambda cell: SEXES.get(fold(cell)))
    views, remarks = _views(table, centre)
    second_ids, annotations = _second_ids(table), {}
    groups = grouped(images, range(len(images)))
    for image, group in groups.items():
        said = [
            Annotation(labels[n], patients[n], splits[n], (), ages[n], sexes[n], views[n], second_id=second_ids[n])
            for n in group
        ]
        if len(group) > 1:
            votes: dict[str, Labels] = {}
            for n in group:
                votes.setdefault(readers[n], labels[n])
            for n, row in zip(group, said, strict=True):
                own = replace(said[0], labels=votes[readers[n]])
                said[0] = merge(own, row, (table.numbers[group[0]], table.numbers[n]), table.faults)
            if len(votes) > 1:
                readings = tuple(votes.values())
                said[0] = replace(said[0], labels=vote(readings, centre.readers), votes=readings)
        annotations[image] = said[0]
    return annotations, {image: [table.numbers[n] for n in group] for image, group in groups.items()}, remarks


def _views(table: Table, centre: Centre) -> tuple[list[str | None], list[Remark]]:
    """A word that is not known may name any view, unless the user chose it under `where`."""
    chosen = {fold(value) for values in centre.labels.where.values() for value in values}
    rows = table.by_cell("view")
    views = {cell: view_named(cell) for cell in rows}
    views |= {cell: None for cell, view in views.items() if view == PERHAPS_LATERAL and fold(cell) in chosen}
    remarks: list[Remark] = [(ODD_VIEW, rows[cell], cell) for cell, view in views.items() if view == PERHAPS_LATERAL]
    return [views[cell] for cell in table.cells("view")], remarks


def merge(one: Annotation, other: Annotation, rows: tuple[int, int], faults: Faults) -> Annotation:
    """Two rows for one image. They must agree on all that training depends on."""
    if one is other:
        return one
    if differing := [key for key in ("labels", "patient", "split") if getattr(one, key) != getattr(other, key)]:
        readers = ", or name a column of readers as `columns: {reader: ...}`" if differing == ["labels"] else ""
        faults.add(f"one image has conflicting {' and '.join(differing)}. Keep one row{readers}.", rows)
    return replace(
        one,
        age=_agreed(one.age, other.age),
        sex=_agreed(one.sex, other.sex),
        view=_agreed(one.view, other.view),
    )


def _agreed(one: T, other: T) -> T | None:
    return one if one == other else None


def _second_ids(table: Table) -> list[str | None]:
    """Beside the patient column, another of the usual headings may show that two of its ids are one person."""
    usual = set(map(fold, USUAL_HEADINGS["patient"].split()))
    for place, heading in enumerate(table.headings):
        # Ids that a spreadsheet has rounded would join strangers.
        if fold(heading) in usual and place not in table.places.values() and "+" not in "".join(table.column(place)):
            return _patients(replace(table, places={"second": place}), "second")
    return [None] * len(table.rows)


def _patients(table: Table, role: str) -> list[str | None]:
    """A patient keeps one id however it is spelt, or with a number's `.0`, and so stays in one split."""
    cells = table.ids(role)
    spellings: dict[str, str | None] = dict.fromkeys(EMPTY | NOBODY)
    patients = {}
    for cell in dict.fromkeys(cells):
        patient = number[1] if (number := WHOLE_NUMBER.fullmatch(cell)) else cell
        patients[cell] = spellings.setdefault(person(patient), patient)
    return [patients[cell] for cell in cells]
