"""COCO: boxes, polygons and run-length masks."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, ValidationError

from workloads.cohort.sheets.shapes import BadDrawing, Mark, Shape, from_box, from_pixels, from_polygons, from_turns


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


class _Attributes(_Record):
    rotation: float | None = None  # CVAT turns a box about its centre


class _Annotation(_Record):
    image_id: str
    category_id: str
    bbox: list[float] | None = None
    segmentation: list[list[float]] | _Runs | None = None
    rotation: float | None = None
    attributes: _Attributes | list[Any] | None = None


class _File(_Record):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and "images" in content


def read_coco(content: Any) -> Iterator[Mark]:
    try:
        file = _File.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][:3])) or "the top"
        raise BadDrawing(f"it is not COCO JSON. At {place}: {first['msg']}. Export it again.") from None
    images = {image.id: image for image in file.images}
    names = {category.id: category.name.strip() for category in file.categories}
    if len(images) < len(file.images) or len(names) < len(file.categories):
        raise BadDrawing("two images or two categories share an id, as when files are joined. Renumber them.")
    for number, annotation in enumerate(file.annotations, 1):
        if annotation.image_id not in images or annotation.category_id not in names:
            raise BadDrawing(f"annotation {number}: the image_id or category_id is not in the file. Export it again.")
        image = images[annotation.image_id]
        yield Mark(image.file_name.strip(), names[annotation.category_id], partial(_shapes, annotation, image))
    yield from (Mark(image.file_name.strip()) for image in file.images)


def _shapes(annotation: _Annotation, image: _Image) -> list[Shape]:
    outline, box = annotation.segmentation, annotation.bbox
    if isinstance(outline, _Runs):  # which go down the columns
        counts = _unpack(outline.counts) if isinstance(outline.counts, str) else outline.counts
        inside = from_turns(counts, outline.size[1], outline.size[0]).T
        return [from_pixels(inside).on(*outline.size)] if inside.any() else []
    if polygons := [polygon for polygon in outline or () if polygon]:
        shape = from_polygons(polygons)
    elif not box:
        return []
    elif len(box) != 4 or min(box[2:]) < 0:
        raise BadDrawing("bbox should be [x, y, width, height], with no negative size.")
    else:
        degrees = getattr(annotation.attributes, "rotation", None) or annotation.rotation or 0
        shape = from_box(box[0], box[1], box[0] + box[2], box[1] + box[3], degrees=degrees)
    return [shape.on(image.height, image.width)]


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
