"""Put the lesion sheet's drawings on their images, and stop where many of them cannot be right."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from workloads.cohort.sheets.consensus import merge_shapes
from workloads.cohort.sheets.faults import Faults
from workloads.cohort.sheets.lesions import LesionRows
from workloads.cohort.sheets.matching import ImageIndex, bare_name, several_pictures
from workloads.cohort.sheets.records import Annotation, Problem, Remark, SourceImage
from workloads.cohort.sheets.shapes import Drawing, Shape
from workloads.cohort.sheets.words import LATERAL

NO_IMAGE = "row with no image"
NO_LABELS = "lesion of an image with no labels"
NO_SHAPE = "lesion with no position"
LABELLED_ABSENT = "lesion of a finding labelled absent"
LABEL_UNKNOWN = "lesion of a finding whose label is unknown"
OTHER_SIZE = "lesion drawn on a picture of other proportions"
STRETCHED = "lesion drawn on a square copy, which is taken to be stretched and not padded"
OUTSIDE = "lesion outside its image"
CUT = "lesion cut at its image's edge"

MANY = 0.1  # of the lesions
READERS_MARGIN = 0.01  # of the image's width
GIVE_SIZE = (
    "Give the size of the pictures that they were drawn on as `drawn_on: {width: ..., height: ...}`, "
    "or as `columns: {image_width: ..., image_height: ...}`"
)

Placed = dict[SourceImage, list[tuple[Drawing, Shape]]]


def add_lesions(
    lesions: LesionRows, index: ImageIndex, annotations: dict[str, Annotation], missing: Collection[str]
) -> list[Problem]:
    """`missing` has the label sheet's images that are not there, as in a part of a public set."""
    faults, rows = lesions.faults.fresh(), defaultdict(list)
    for drawing in lesions.drawings:
        rows[drawing.image].append(drawing.row)
    found = index.resolve(rows, lesions.sheet.match, faults)
    remarks: list[Remark] = [(NO_IMAGE, rows[cell], cell) for cell in rows if cell not in found]
    as_labelled, placed = dict(annotations), Placed()
    for drawing in lesions.drawings:
        kept = [image for image in found.get(drawing.image, ()) if image.kept]
        kept = [image for image in kept if not image.looks_lateral] or kept
        if several_pictures(kept):
            faults.add("the examination has several images. Name the lesion's own file.", [drawing.row])
        for image in kept:
            said = as_labelled.get(image.path)
            if not said:
                kinds = [NO_LABELS]
            elif said.labels[drawing.finding]:
                kinds = _place(drawing, image, placed.setdefault(image, []))
            elif said.view == LATERAL or any(labels[drawing.finding] for labels in said.votes):
                kinds = []  # the image is not used, or this reader was outvoted
            else:
                annotations[image.path] = _in_doubt(annotations[image.path], drawing.finding)
                kinds = [LABEL_UNKNOWN if said.labels[drawing.finding] is None else LABELLED_ABSENT]
            remarks += [(kind, [drawing.row], drawing.image) for kind in kinds]
    faults.raise_any()
    if not lesions.sheet.more_images:
        _refuse_unmatched(remarks, len(lesions.drawings), missing, faults)
    _refuse_misplaced(remarks, placed, faults)
    if not lesions.sheet.units and not faults.rows_by_cause:
        _refuse_cornered(placed, lesions.is_table, faults)
    faults.raise_any()
    for image, drawn in placed.items():
        own = (shape.lesion(lesions.findings[finding], image) for finding, shape in _merged(drawn, image))
        annotations[image.path] = replace(annotations[image.path], lesions=tuple(dict.fromkeys(own)))
    return faults.problems([*lesions.remarks, *remarks])


def _place(drawing: Drawing, image: SourceImage, placed: list[tuple[Drawing, Shape]]) -> list[str]:
    """Add the shapes that fit the image, in its pixels, and return what is odd about them."""
    kinds = [] if drawing.shapes else [NO_SHAPE]
    for drawn in drawing.shapes:
        shape = drawn if isinstance(drawn, Shape) else drawn.decoded(image)
        if shape and not shape.stretches and not shape.has_proportions_of(image):
            if not shape.is_on_square:
                kinds.append(OTHER_SIZE)
                continue
            kinds.append(STRETCHED)
        if shape and (shape := shape.scaled_to(image)).centred_in(image):
            placed.append((drawing, shape))
            kinds += [CUT] if shape.overhangs(image) else []
        else:
            kinds.append(OUTSIDE)
    return kinds


def _merged(drawn: Sequence[tuple[Drawing, Shape]], image: SourceImage) -> list[tuple[int, Shape]]:
    if len({drawing.reader for drawing, _ in drawn}) < 2:
        return [(drawing.finding, shape) for drawing, shape in drawn]
    by_finding = defaultdict(list)
    for drawing, shape in drawn:
        by_finding[drawing.finding].append((drawing.reader, shape))
    margin = READERS_MARGIN * image.columns
    return [(finding, shape) for finding in sorted(by_finding) for shape in merge_shapes(by_finding[finding], margin)]


def _in_doubt(annotation: Annotation, finding: int) -> Annotation:
    """Where the two sheets disagree, neither is believed."""
    labels = tuple(None if place == finding else label for place, label in enumerate(annotation.labels))
    return replace(annotation, labels=labels)


def _are_many(count: int, total: int) -> bool:
    """One or two slips are many only where they are half of all."""
    return count > MANY * total and (count > 2 or 2 * count >= total)


def _refuse_unmatched(remarks: Sequence[Remark], total: int, missing: Collection[str], faults: Faults) -> None:
    unmatched = [(rows, cell) for kind, rows, cell in remarks if kind == NO_IMAGE]
    absent = set(map(bare_name, missing)) if unmatched else set()
    lost = [(rows, cell) for rows, cell in unmatched if bare_name(cell) not in absent]
    if _are_many(count := sum(len(rows) for rows, _ in lost), total):
        cause = (
            f"{count:,} of {total:,} lesions fit no file. Name their images as the label sheet does, or put "
            "`more_images: true` beside `file` if the sheet also covers images that are not in this centre."
        )
        for rows, cell in lost:
            faults.add(cause, rows, cell)


def _refuse_misplaced(remarks: Sequence[Remark], placed: Placed, faults: Faults) -> None:
    """The few that happen to land inside their images would be just as wrong."""
    rows = [row for kind, rows, _ in remarks if kind in (OUTSIDE, OTHER_SIZE) for row in rows]
    if _are_many(len(rows), total := len(rows) + sum(map(len, placed.values()))):
        faults.add(
            f"{len(rows):,} of {total:,} lesions fall outside their images, or were drawn on pictures of other "
            f"proportions, so none is trusted. {GIVE_SIZE}. Drawings on cropped or padded copies cannot be used.",
            rows,
        )


def _refuse_cornered(placed: Placed, is_table: bool, faults: Faults) -> None:
    """Coordinates in percent, or from a smaller copy, all land in the image's top left corner."""
    shapes = {
        (shape, image)
        for image, drawn in placed.items()
        for _, shape in drawn
        if not shape.drawn_on or (is_table and not shape.outline and not shape.stretches)
    }
    reach = max((max(s.right / image.columns, s.bottom / image.rows) for s, image in shapes), default=1)
    edges, distinct = {edge for shape, _ in shapes for edge in shape.bounds}, len({shape for shape, _ in shapes})
    like_percent = reach < 0.4 and max(edges) <= 100.5 and (len(edges) > 8 or any(edge % 1 for edge in edges))
    # Among many images some are hardly larger than the copy, and their lesions reach further.
    elsewhere = sum(s.left + s.right > image.columns or s.top + s.bottom > image.rows for s, image in shapes)
    nearly_all = distinct >= 20 and elsewhere <= MANY * len(shapes)
    as_written = is_table and all(shape.drawn_on in (None, (image.rows, image.columns)) for shape, image in shapes)
    if (like_percent and as_written) or (reach <= 0.5 and distinct >= 8) or nearly_all:
        faults.add(
            f"nearly every lesion lies in the top left corner of its image. {GIVE_SIZE}; or put `units: percent` "
            "beside `file`, or `units: pixels` if they are right."
        )
