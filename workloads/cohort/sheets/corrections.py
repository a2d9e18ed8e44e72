"""Corrected labels, in a sheet that is laid over the hospital's own."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workloads.cohort.centre import CorrectionSheet
from workloads.cohort.sheets.combine import chosen_rows, read_table
from workloads.cohort.sheets.faults import PART, Faults
from workloads.cohort.sheets.matching import ImageIndex, several_pictures
from workloads.cohort.sheets.placing import NO_IMAGE
from workloads.cohort.sheets.records import Corrected, Problem, SourceImage
from workloads.cohort.sheets.words import EMPTY, NO, UNCERTAIN, YES, Vocabulary, fold

USUAL_HEADINGS = {
    "finding": "finding",
    "corrected_label": "corrected_label corrected correction new_label",
    "image_id": "image_id",
    "centre": "centre",
}
LABELS = dict.fromkeys(YES, True) | dict.fromkeys(NO, False) | dict.fromkeys(UNCERTAIN)


class Correction(NamedTuple):
    row: int
    image: str
    image_id: str  # as `cxr review` writes it, and still right after the file was renamed
    finding: int
    label: bool | None


@dataclass(frozen=True)
class Corrections:
    sheet: CorrectionSheet
    rows: list[Correction]
    faults: Faults

    def match(self, index: ImageIndex, images: Sequence[SourceImage]) -> tuple[Corrected, list[Problem]]:
        """They go by picture, so they reach every copy of it. Of stacked files, the last has the say."""
        faults, known, cells = self.faults.fresh(), {image.picture for image in images}, defaultdict(list)
        for each in self.rows:
            if each.image_id not in known:
                cells[each.image].append(each.row)
        found = index.resolve({cell: rows for cell, rows in cells.items() if cell}, self.sheet.match, faults)
        latest: dict[tuple[str, int], Correction] = {}
        for each in self.rows:
            kept = [image for image in found.get(each.image, ()) if image.kept]
            kept = [image for image in kept if not image.looks_lateral] or kept
            if each.image_id not in known and several_pictures(kept):
                faults.add("the examination has several images. Name the one file.", [each.row])
            elif picture := each.image_id if each.image_id in known else kept and kept[0].picture:
                before = latest.get((picture, each.finding), each)
                if before.label != each.label and before.row // PART == each.row // PART:
                    faults.add("one label is corrected in two ways. Keep one row.", [before.row, each.row])
                latest[picture, each.finding] = each
        if self.rows and not latest and not faults.rows_by_cause:
            faults.add(f"no row fits an image of {faults.centre}. Give this sheet to the centre that it was made for.")
        faults.raise_any()
        missing = ((NO_IMAGE, rows, cell) for cell, rows in cells.items() if cell not in found)
        return {key: each.label for key, each in latest.items()}, faults.problems(missing)


def read_corrections(sheet: CorrectionSheet, vocabulary: Vocabulary, faults: Faults) -> Corrections:
    """A row with no corrected label is passed over, so a worklist can come back partly filled in."""
    table = read_table(sheet, USUAL_HEADINGS, (), faults)
    for role in {"finding", "corrected_label"} - table.places.keys():
        faults.add(f"it has no column {role!r}. Add it, or give its heading as `columns: {{{role}: ...}}`.")
    table = table.only(chosen_rows(table, sheet.where))
    table = table.only([fold(cell) not in EMPTY for cell in table.cells("corrected_label")])
    faults.raise_any()
    findings = {word: places[0] for word, places in vocabulary.meanings.items() if len(places) == 1}
    findings |= {fold(finding): place for place, finding in enumerate(vocabulary.findings)}
    names_centre = "centre" in map(fold, sheet.where)
    rows, columns = [], map(table.cells, ("image", "image_id", "centre", "finding", "corrected_label"))
    for row, image, image_id, centre, finding, label in zip(table.numbers, *columns, strict=True):
        if centre and fold(centre) != fold(faults.centre) and not names_centre:
            faults.add(
                "the row is for another centre. Give each centre its own sheet, "
                f"or put `where: {{centre: {faults.centre}}}` beside `file`.",
                [row],
            )
        elif not image and not image_id:
            faults.add(f"{table.name('image')} is blank. Fill it in, or delete the row.", [row])
        elif fold(finding) not in findings:
            faults.add(f"the finding is none of {', '.join(vocabulary.findings)}. Correct it.", [row], finding)
        elif fold(label) not in LABELS:
            faults.add(
                f"{table.name('corrected_label')} is not understood. Write 1, 0, or ? for unknown.", [row], label
            )
        else:
            rows.append(Correction(row, image, image_id, findings[fold(finding)], LABELS[fold(label)]))
    faults.raise_any()
    return Corrections(sheet, rows, faults)
