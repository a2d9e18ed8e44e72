"""From a centre's sheets and its images to what is known of each image."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from workloads.cohort.centre import Centre, LesionSheet, SheetFile
from workloads.cohort.sheets.coco import read_coco
from workloads.cohort.sheets.faults import Faults
from workloads.cohort.sheets.labels import LabelRows, merge, read_labels
from workloads.cohort.sheets.lesions import read_lesions
from workloads.cohort.sheets.matching import ImageIndex, Images, several_pictures
from workloads.cohort.sheets.records import Annotation, Matched, Problem, Role, SourceImage
from workloads.cohort.sheets.shapes import Drawing
from workloads.cohort.sheets.words import LATERAL, PERHAPS_LATERAL, Vocabulary
from workloads.errors import InputError

NO_IMAGE = "row with no image"
NO_LABELS = "lesion of an image with no labels"
NO_SHAPE = "lesion with no position"
LABELLED_ABSENT = "lesion of a finding labelled absent"
LABEL_UNKNOWN = "lesion of a finding whose label is unknown"
OTHER_SIZE = "lesion drawn on a picture of another size"
OUTSIDE = "lesion outside its image"
CUT = "lesion cut at its image's edge"

Remark = tuple[str, Sequence[int], str]  # a kind of problem, its rows, and the image as the sheet names it


def read_sheets(name: str, centre: Centre, findings: Sequence[str]) -> "Sheets":
    """Read and check all that needs no images, so that a bad sheet fails before anything is decoded."""
    vocabulary = Vocabulary.of(name, centre, findings)
    errors, drawings = [], []
    try:
        labels = read_labels(centre.labels, vocabulary, _faults(name, centre.labels))
    except InputError as error:
        errors.append(str(error))
    try:
        if centre.lesions:
            drawings = _read_drawings(centre.lesions, vocabulary, _faults(name, centre.lesions))
    except InputError as error:
        errors.append(str(error))
    if errors:
        raise InputError("\n".join(errors))
    return Sheets(name, centre, vocabulary.findings, labels, drawings)


@dataclass(frozen=True)
class Sheets:
    name: str
    centre: Centre
    findings: tuple[str, ...]
    labels: LabelRows
    drawings: list[Drawing]

    def match(self, images: Sequence[SourceImage]) -> Matched:
        """Give each kept image its row and its lesions. An image with no row gets no entry."""
        index, faults, rows = ImageIndex(images), _faults(self.name, self.centre.labels), self.labels.rows
        found = index.resolve(rows, self.centre.labels.match, faults)
        annotations = self._annotations(found, faults)
        faults.raise_any()
        if not found and any(image.kept for image in images):
            raise faults.error(
                f"no row fits any file in {self.centre.images}. The image column should hold a path "
                "within that folder, a file name, a SOPInstanceUID or an accession number."
            )
        wanted = (cell for cell, said in self.labels.annotations.items() if said.view != LATERAL)
        problems = _problems("labels", [(NO_IMAGE, rows[cell], cell) for cell in wanted if cell not in found])
        if self.centre.lesions:
            problems += _problems("lesions", self._add_lesions(self.centre.lesions, index, annotations))
        rejected = frozenset(image.path for files in found.values() for image in files if not image.kept)
        return Matched(annotations, problems, rejected)

    def _annotations(self, found: Mapping[str, Images], faults: Faults) -> dict[str, Annotation]:
        names_patients = any(said.patient for said in self.labels.annotations.values())
        annotations: dict[str, Annotation] = {}
        first_rows: dict[str, int] = {}
        for cell, files in found.items():
            said, row = self.labels.annotations[cell], self.labels.rows[cell][0]
            kept = [image for image in files if image.kept]
            if cell in self.labels.with_lateral and several_pictures([i for i in files if i.kept or i.damaged]):
                said = replace(said, view=PERHAPS_LATERAL)
            for image in kept:
                rows = first_rows.setdefault(image.path, row), row
                annotations[image.path] = merge(annotations.get(image.path, said), said, rows, faults)
                # A DICOM file names its own patient. Any other image would pass for a new one, in any split.
                if names_patients and not (said.patient or image.sop_uid or said.view == LATERAL):
                    faults.add("the patient is blank and the image names none. Fill it in.", [row])
        return annotations

    def _add_lesions(self, sheet: LesionSheet, index: ImageIndex, annotations: dict[str, Annotation]) -> list[Remark]:
        faults, rows = _faults(self.name, sheet), defaultdict(list)
        for drawing in self.drawings:
            rows[drawing.image].append(drawing.row)
        found = index.resolve(rows, sheet.match, faults)
        remarks: list[Remark] = [(NO_IMAGE, rows[cell], cell) for cell in rows if cell not in found]
        as_labelled = dict(annotations)
        for drawing in self.drawings:
            kept = [image for image in found.get(drawing.image, ()) if image.kept]
            if several_pictures(kept):
                faults.add("the accession number has several images. Name the lesion's own file.", [drawing.row])
            for image in kept:
                if image.path not in annotations:
                    kinds = [NO_LABELS]
                elif annotations[image.path].view == LATERAL:
                    kinds = []
                elif label := as_labelled[image.path].labels[drawing.finding]:
                    annotations[image.path], kinds = self._with_lesions(annotations[image.path], drawing, image)
                else:
                    annotations[image.path] = _in_doubt(annotations[image.path], drawing.finding)
                    kinds = [LABEL_UNKNOWN if label is None else LABELLED_ABSENT]
                remarks += [(kind, [drawing.row], drawing.image) for kind in kinds]
        faults.raise_any()
        return remarks

    def _with_lesions(
        self, annotation: Annotation, drawing: Drawing, image: SourceImage
    ) -> tuple[Annotation, list[str]]:
        lesions, kinds = list(annotation.lesions), [] if drawing.shapes else [NO_SHAPE]
        for shape in drawing.shapes:
            if shape.drawn_on not in (None, (image.rows, image.columns)):
                kinds.append(OTHER_SIZE)
            elif not shape.centred_in(image):
                kinds.append(OUTSIDE)
            else:
                lesions.append(shape.lesion(self.findings[drawing.finding], image))
                kinds += [CUT] if shape.overhangs(image) else []
        return replace(annotation, lesions=tuple(dict.fromkeys(lesions))), kinds


def _in_doubt(annotation: Annotation, finding: int) -> Annotation:
    """Where the two sheets disagree, neither is believed."""
    labels = tuple(None if place == finding else label for place, label in enumerate(annotation.labels))
    return replace(annotation, labels=labels)


def _read_drawings(sheet: LesionSheet, vocabulary: Vocabulary, faults: Faults) -> list[Drawing]:
    drawings = (read_coco if _is_coco(sheet) else read_lesions)(sheet, vocabulary, faults)
    edges = [max(shape.right, shape.bottom) for drawing in drawings for shape in drawing.shapes]
    if edges and max(edges) < 2 and any(edge % 1 for edge in edges):
        faults.add("its coordinates look like shares of the image's size. Give them in the image's pixels.")
    faults.raise_any()
    return drawings


def _is_coco(sheet: SheetFile) -> bool:
    return isinstance(sheet, LesionSheet) and sheet.file.name.lower().endswith(".json")


def _faults(name: str, sheet: SheetFile) -> Faults:
    role = "lesion" if isinstance(sheet, LesionSheet) else "label"
    return Faults(f"{name}'s {role} sheet {sheet.file}", "annotation" if _is_coco(sheet) else "row")


def _problems(sheet: Role, remarks: list[Remark]) -> list[Problem]:
    """One problem for each kind."""
    cells: dict[str, dict[int, str]] = defaultdict(dict)
    for kind, rows, cell in remarks:
        cells[kind] |= dict.fromkeys(rows, cell)
    return [
        Problem(kind, sheet, tuple(sorted(by_row)), "\n".join(f"{row}: {by_row[row]}" for row in sorted(by_row)))
        for kind, by_row in cells.items()
    ]
