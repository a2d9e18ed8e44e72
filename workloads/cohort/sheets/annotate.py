"""From a centre's sheets and its images to what is known of each image."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from workloads.cohort.centre import Centre, SheetFile
from workloads.cohort.sheets.corrections import Corrections, read_corrections
from workloads.cohort.sheets.faults import Faults, SheetError
from workloads.cohort.sheets.labels import LabelRows, merge, read_labels
from workloads.cohort.sheets.lesions import LesionRows, read_lesions
from workloads.cohort.sheets.matching import EXTENSION, ImageIndex, Images, several_pictures
from workloads.cohort.sheets.placing import NO_IMAGE, add_lesions
from workloads.cohort.sheets.records import Annotation, Matched, SourceImage
from workloads.cohort.sheets.splits import SplitList, follow_lists, read_split_lists
from workloads.cohort.sheets.words import LATERAL, PERHAPS_LATERAL, Vocabulary

NAMELESS = (
    "nothing names the patient of a PNG or JPEG image, so one person could be in both training and test. "
    "Name a patient column as `columns: {patient: ...}`, or give the centre `patient_in_path: 'patient\\d+'` "
    "(a regular expression), or `one_image_per_patient: true` if every image is of another person."
)
T = TypeVar("T")


def read_sheets(name: str, centre: Centre, findings: Sequence[str]) -> "Sheets":
    """Read and check all that needs no images, so that a bad sheet fails before anything is decoded."""
    vocabulary, errors = Vocabulary.of(name, centre, findings), list[SheetError]()
    labels = _attempt(errors, read_labels, centre, vocabulary, _faults(name, "label", centre.labels))
    lesions = corrections = None
    if centre.lesions:
        lesions = _attempt(errors, read_lesions, centre.lesions, vocabulary, _faults(name, "lesion", centre.lesions))
    if sheet := centre.corrections:
        corrections = _attempt(errors, read_corrections, sheet, vocabulary, _faults(name, "correction", sheet))
    lists = _attempt(errors, read_split_lists, name, centre)
    if errors or not labels:
        raise SheetError.of(errors)
    return Sheets(name, centre, vocabulary.findings, labels, lesions, lists or [], corrections)


@dataclass(frozen=True)
class Sheets:
    name: str
    centre: Centre
    findings: tuple[str, ...]
    labels: LabelRows
    lesions: LesionRows | None
    split_lists: list[SplitList]
    corrections: Corrections | None

    def match(self, images: Sequence[SourceImage]) -> Matched:
        """Give each kept image its row and its lesions. An image with no row gets no entry."""
        index, faults, rows = ImageIndex(images), self.labels.faults.fresh(), self.labels.rows
        found = index.resolve(rows, self.centre.labels.match, faults)
        if not found and not faults.rows_by_cause and any(image.kept for image in images):
            raise faults.error(
                f"no row fits any file in {self.centre.images}. The image column should hold a path within that "
                "folder, a file name, a folder, a SOPInstanceUID, a StudyInstanceUID or an accession number."
            )
        annotations, errors = self._annotations(found, faults), list[SheetError]()
        _attempt(errors, faults.raise_any)
        missing = [cell for cell in rows if cell not in found]
        _attempt(errors, follow_lists, self.split_lists, index, annotations, missing)
        wanted = (cell for cell in missing if self.labels.annotations[cell].view != LATERAL)
        problems = faults.problems([*self.labels.remarks, *((NO_IMAGE, rows[cell], cell) for cell in wanted)])
        if self.lesions:
            problems += _attempt(errors, add_lesions, self.lesions, index, annotations, missing) or []
        corrected, unmatched = (self.corrections and _attempt(errors, self.corrections.match, index, images)) or (
            {},
            [],
        )
        if errors:
            raise SheetError.of(errors)
        rejected = frozenset(image.path for files in found.values() for image in files if not image.kept)
        return Matched(annotations, problems + unmatched, rejected, corrected)

    def _annotations(self, found: Mapping[str, Images], faults: Faults) -> dict[str, Annotation]:
        names_patients = any(said.patient for said in self.labels.annotations.values())
        cause = "the patient is blank and the image names none. Fill it in." if names_patients else NAMELESS
        if self.centre.patient_in_path and not names_patients:
            cause = "`patient_in_path` finds no patient in the image's path within `images`. Correct the pattern."
        annotations: dict[str, Annotation] = {}
        first_rows: dict[str, int] = {}
        for cell, files in found.items():
            said, row = self.labels.annotations[cell], self.labels.rows[cell][0]
            if cell in self.labels.with_lateral and several_pictures([i for i in files if i.kept or i.damaged]):
                said = replace(said, view=PERHAPS_LATERAL)
            for image in (image for image in files if image.kept):
                rows = first_rows.setdefault(image.path, row), row
                annotations[image.path] = merge(annotations.get(image.path, said), said, rows, faults)
                named = said.patient or self.centre.one_image_per_patient or self.patient_in(image.path)
                if image.nameless and not named and said.view != LATERAL:
                    faults.add(cause, [row])
        return annotations

    def patient_in(self, path: str) -> str:
        """What `patient_in_path` finds: its first group, or else all of it. A file's whole name is no patient."""
        found = self.centre.patient_in_path and re.search(self.centre.patient_in_path, path)
        patient = (found[1] if found.groups() else found[0]) or "" if found else ""
        return "" if EXTENSION.search(patient) and path.endswith(patient) else patient


def _attempt(errors: list[SheetError], step: Callable[..., T], *arguments: object) -> T | None:
    """Keep a step's error for later, so that one run shows the faults of every sheet."""
    try:
        return step(*arguments)
    except SheetError as error:
        errors.append(error)
        return None


def _faults(name: str, kind: str, sheet: SheetFile) -> Faults:
    return Faults(name, f"{kind}s", f"{name}'s {kind} sheet {sheet.file}", stacked=[file.name for file in sheet.stack])
