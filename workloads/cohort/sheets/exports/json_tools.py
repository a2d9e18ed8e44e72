"""LabelMe, Label Studio and MD.ai."""

import base64
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from workloads.cohort.sheets.masks import regions, shapes_by_class
from workloads.cohort.sheets.shapes import (
    MOST_PIXELS,
    BadDrawing,
    Mark,
    Shape,
    from_box,
    from_ellipse,
    from_line,
    from_points,
    from_polygons,
    turned,
)

Json = dict[str, Any]
PICTURE = re.compile(r"\.(png|jpe?g|dcm|dicom|bmp|tiff?)(\?|$)", re.IGNORECASE)
DRAWN = {"x", "points", "rle", "vertices", "imageDataURL"}  # in the value of a Label Studio region


def read_json(path: str, content: Any) -> Iterator[Mark] | None:
    """None for any other JSON."""
    first = content[0] if isinstance(content, list) and content else content
    keys = first.keys() if isinstance(first, dict) else set[str]()
    if keys >= {"shapes", "imagePath"}:
        return _labelme(path, content)
    if keys >= {"labelGroups", "datasets"}:
        return _mdai(content)
    if keys >= {"data", "annotations"} or keys >= {"data", "completions"}:
        return _label_studio(content if isinstance(content, list) else [content])
    if keys & {"annotation_id", "annotator"}:
        raise BadDrawing("it is Label Studio's JSON-MIN, which is not read. Export it as JSON.")
    return None


def _labelme(path: str, file: Json) -> Iterator[Mark]:
    image = "/" + re.sub(r"^(\.\.?[\\/])+", "", file["imagePath"] or path.rpartition(".")[0])
    for drawn in file["shapes"]:
        yield Mark(image, drawn["label"].strip(), partial(_labelme_shapes, drawn, file))
    yield from (Mark(image, word) for word, is_set in (file.get("flags") or {}).items() if is_set)
    yield Mark(image)


def _labelme_shapes(drawn: Json, file: Json) -> list[Shape]:
    points = np.array(drawn["points"], float)
    (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    match drawn.get("shape_type") or "polygon":
        case "rectangle":  # its corners come in the order of drawing
            shapes = [from_box(left, top, right, bottom)]
        case "circle":  # its centre, then a point on its rim
            radius = math.dist(*points)
            shapes = [from_ellipse(points[0, 0], points[0, 1], radius, radius)]
        case "point" | "points":
            shapes = from_points(points)
        case "line" | "linestrip":
            shapes = from_line(points)
        case "mask":  # a PNG of its bounding box
            found = shapes_by_class(base64.b64decode(drawn["mask"]), "one", is_cropped=True)[""]
            shapes = [Shape(s.left + left, s.top + top, s.right + left, s.bottom + top, s.outline) for s in found]
        case "polygon" | "rotation" | "oriented_rectangle":
            shapes = [from_polygons([points])]
        case _:
            raise BadDrawing("its shape_type is not read. Draw a rectangle, a circle, a polygon, a point or a mask.")
    return [shape.on(file.get("imageHeight"), file.get("imageWidth")) for shape in shapes]


def _label_studio(tasks: list[Json]) -> Iterator[Mark]:
    """A task that nobody has finished is not listed, and a model's predictions are not read."""
    for task in tasks:
        for reading in task.get("annotations") or task.get("completions") or ():
            if reading.get("was_cancelled") or reading.get("skipped"):
                continue
            reader, results = str(reading.get("completed_by", "")), reading["result"]
            parts = defaultdict(list)  # a region's labels and choices may come as further results with its id
            for result in results:  # a script may give all its regions one id
                place = [result.get("value", {}).get(key) for key in ("y", *DRAWN)]
                parts[repr((result.get("id"), result.get("to_name"), place))].append(result)
            for own in parts.values():
                image, values = _task_image(task["data"], own[0], results), [r.get("value", {}) for r in own]
                drawn = next((result for result in own if result.get("value", {}).keys() & DRAWN), None)
                labels = [word for value in values for key in value if key.endswith("labels") for word in value[key]]
                choices = [word for value in values for word in value.get("choices", ())]
                choices += [path[-1] for value in values for path in value.get("taxonomy", ())]
                shapes = partial(_label_studio_shapes, drawn) if drawn else None
                # A choice about a region that has a label, such as its side, is no finding.
                words = (labels or choices or [""]) if drawn else labels + choices
                yield from (Mark(image, str(word), shapes, reader) for word in words)
            yield Mark(_task_image(task["data"], {}, results), reader=reader)


def _task_image(data: Json, result: Json, results: list[Json]) -> str:
    """The picture that a result is on. A task may show a lateral or an earlier image beside it."""
    texts = {key: value for key, value in data.items() if isinstance(value, str)}
    pictures = {key: text for key, text in texts.items() if key == "image" or PICTURE.search(text)}
    others = texts.keys() - pictures.keys()  # such as the report, which a choice may be about
    targets = list(dict.fromkeys(r["to_name"] for r in (result, *results) if r.get("to_name", "") not in {"", *others}))
    if targets and targets[0] in pictures:
        return pictures[targets[0]]
    if len(targets) > 1 or "item_index" in result or not texts:
        raise BadDrawing("a task has several pictures, and does not say which was drawn on. Export it as COCO.")
    return texts.get("image") or next(iter((pictures or texts).values()))


def _label_studio_shapes(result: Json) -> list[Shape]:
    """Coordinates are in percent, and a box turns about its top left corner."""
    value = result["value"]
    if "rle" in value:
        return regions(_brush(value["rle"], result["original_height"], result["original_width"]))
    if not value.keys() & {"x", "points"}:
        raise BadDrawing("a bitmask or a vector is not read. Draw a rectangle, an ellipse, a polygon or with a brush.")
    degrees = float(value.get("rotation") or 0)
    # A turn needs the picture's true proportions. Without one, any will do.
    size = _numbers(result, "original_width original_height") if degrees else [100, 100]

    def pair(names: str) -> list[float]:
        return [number * side / 100 for number, side in zip(_numbers(value, names), size, strict=True)]

    if "points" in value:
        shape = from_polygons([np.array(value["points"], float)])
    elif "radiusX" in value:
        shape = from_ellipse(*pair("x y"), *pair("radiusX radiusY"), degrees=degrees)
    elif "height" in value:
        (x, y), (across, down) = pair("x y"), pair("width height")
        corners = np.array([(x, y), (x + across, y), (x + across, y + down), (x, y + down)])
        shape = from_polygons([turned(corners, degrees, (x, y))]) if degrees else from_box(x, y, x + across, y + down)
    else:
        [shape] = from_points(pair("x y"))
    return [replace(shape.on(size[1], size[0]), stretches=True)]


def _numbers(fields: Json, names: str) -> list[float]:
    return [float(fields[name]) for name in names.split()]


def _brush(packed: list[int], rows: int, columns: int) -> np.ndarray:
    """A stream of bits that codes RGBA in runs, each of one repeated value or of values written out."""
    bits, place = "".join(f"{byte:08b}" for byte in packed), 0

    def take(count: int) -> int:
        nonlocal place
        place += count
        return int(bits[place - count : place], 2)

    if (total := take(32)) != rows * columns * 4 or rows * columns > MOST_PIXELS:
        raise BadDrawing("a brush mask does not have its picture's size, or is too large. Export it again.")
    depth, widths = take(5) + 1, [take(4) + 1 for _ in range(4)]
    values, done = np.zeros(total, np.uint8), 0
    while done < total:
        repeats = take(1)
        length = take(widths[take(2)]) + 1
        values[done : done + length] = take(depth) if repeats else [take(depth) for _ in range(length)]
        done += length
    return values[3::4].reshape(rows, columns) > 127


def _mdai(project: Json) -> Iterator[Mark]:
    labels = {label["id"]: label for group in project["labelGroups"] for label in group["labels"]}
    for dataset in project["datasets"]:
        for drawn in dataset["annotations"]:
            label = labels[drawn["labelId"]]
            shapes = partial(_mdai_shapes, drawn, label.get("annotationMode")) if drawn.get("data") else None
            image = drawn.get("SOPInstanceUID") or drawn["StudyInstanceUID"]
            yield Mark(image, label["name"].strip(), shapes, drawn.get("createdById") or "")


def _mdai_shapes(drawn: Json, mode: str | None) -> list[Shape]:
    data = drawn["data"]
    if outlines := data.get("foreground"):
        shapes = [from_polygons(outlines)]
    elif "mask" in data:
        return regions(np.array(data["mask"], bool))
    elif "vertices" in data:
        shapes = from_line(data["vertices"]) if mode == "line" else [from_polygons([data["vertices"]])]
    elif "width" not in data:
        shapes = from_points([data["x"], data["y"]])
    elif mode in ("bbox", None):
        x, y, width, height = _numbers(data, "x y width height")
        shapes = [from_box(x, y, x + width, y + height)]
    else:
        raise BadDrawing("this kind of MD.ai drawing is not read. Draw a box, a polygon, a location or a mask.")
    return [shape.on(drawn.get("height"), drawn.get("width")) for shape in shapes]
