"""Lesions from a COCO file: boxes, polygons and run-length masks."""

from dataclasses import replace

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, ValidationError

from workloads.cohort.centre import LesionSheet
from workloads.cohort.sheets.faults import Faults
from workloads.cohort.sheets.grid import decode, read_bytes
from workloads.cohort.sheets.shapes import MOST_PIXELS, Drawing, Shape, from_pixels, from_polygons
from workloads.cohort.sheets.words import Vocabulary


class _Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)


class _Image(_Record):
    id: str
    file_name: str
    width: int | None = None
    height: int | None = None


class _Category(_Record):
    id: str
    name: str


class _Runs(_Record):
    size: tuple[PositiveInt, PositiveInt]
    counts: list[NonNegativeInt] | str


class _Annotation(_Record):
    image_id: str
    category_id: str
    bbox: list[float] | None = None
    segmentation: list[list[float]] | _Runs | None = None


class _File(_Record):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def read_coco(sheet: LesionSheet, vocabulary: Vocabulary, faults: Faults) -> list[Drawing]:
    try:
        file = _File.model_validate_json(decode(read_bytes(sheet, faults), sheet, faults))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][:3])) or "the top"
        raise faults.error(f"it is not COCO JSON. At {place}: {first['msg']}. Export it again.") from None
    images = {image.id: image for image in file.images}
    names = {category.id: category.name.strip() for category in file.categories}
    if len(images) < len(file.images) or len(names) < len(file.categories):
        raise faults.error("two images or two categories share an id, as when files are joined. Renumber them.")
    drawings = []
    for row, annotation in enumerate(file.annotations, 1):
        if annotation.image_id not in images or annotation.category_id not in names:
            faults.add("the image_id or category_id is not among the file's own. Export it again.", [row])
            continue
        image = images[annotation.image_id]
        try:
            for finding in vocabulary.places(names[annotation.category_id], [row], faults):
                size = (image.height, image.width) if image.height and image.width else None
                shapes = [replace(shape, drawn_on=shape.drawn_on or size) for shape in _shapes(annotation)]
                drawings.append(Drawing(image.file_name.strip(), row, finding, shapes))
        except ValueError as error:
            faults.add(str(error), [row])
    return drawings


def _shapes(annotation: _Annotation) -> list[Shape]:
    outline = annotation.segmentation
    if isinstance(outline, _Runs):
        inside = _pixels(outline)
        return [replace(from_pixels(inside), drawn_on=outline.size)] if inside.any() else []
    if polygons := [polygon for polygon in outline or () if polygon]:
        if any(len(polygon) < 6 or len(polygon) % 2 for polygon in polygons):
            raise ValueError("a polygon needs x and y for each of three corners or more.")
        return [from_polygons([np.reshape(polygon, (-1, 2)) for polygon in polygons])]
    if not annotation.bbox:
        return []
    if len(annotation.bbox) != 4 or min(annotation.bbox[2:]) < 0:
        raise ValueError("bbox should be [x, y, width, height], with no negative size.")
    x, y, width, height = annotation.bbox
    return [Shape(x, y, x + width, y + height)]


def _pixels(runs: _Runs) -> np.ndarray:
    """Runs of outside and inside take turns, down each column."""
    counts = _unpack(runs.counts) if isinstance(runs.counts, str) else runs.counts
    rows, columns = runs.size
    if rows * columns > MOST_PIXELS or sum(counts) != rows * columns or min(counts) < 0:
        raise ValueError(f"the runs should add up to the mask's size, of at most {MOST_PIXELS:,} pixels.")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(columns, rows).T


def _unpack(text: str) -> list[int]:
    """COCO's text form: five bits a character, and from the fourth run a difference from the last but one."""
    counts: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value |= (code & 0x1F) << shift
        shift += 5
        if not code & 0x20:
            value -= 1 << shift if code & 0x10 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
