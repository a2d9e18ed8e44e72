"""CVAT for images and Pascal VOC."""

import math
from collections.abc import Iterator
from functools import partial
from xml.etree.ElementTree import Element

from workloads.cohort.sheets.shapes import (
    BadDrawing,
    Mark,
    Shape,
    from_box,
    from_ellipse,
    from_line,
    from_pixels,
    from_points,
    from_polygons,
    from_turns,
)


def read_xml(path: str, data: bytes) -> Iterator[Mark] | None:
    """None for any other XML."""
    from defusedxml import DefusedXmlException, ElementTree

    try:
        root = ElementTree.fromstring(data.lstrip())
    except DefusedXmlException:
        raise BadDrawing("it declares XML entities, which no annotation tool writes. Export it again.") from None
    except ElementTree.ParseError as error:
        raise BadDrawing(f"it is not valid XML in UTF-8 (line {error.position[0]}). Export it again.") from None
    return _cvat(root) if root.tag == "annotations" else _voc(path, root) if root.tag == "annotation" else None


def _cvat(root: Element) -> Iterator[Mark]:
    if root.find("track") is not None:
        raise BadDrawing("it is CVAT for video, which is not read. Export it as CVAT for images.")
    images = root.findall("image")
    for image in images:
        for drawn in image:
            shapes = None if drawn.tag == "tag" else partial(_cvat_shapes, drawn, image)
            yield Mark(image.attrib["name"], drawn.attrib["label"], shapes)
    yield from (Mark(image.attrib["name"]) for image in images)


def _cvat_shapes(drawn: Element, image: Element) -> list[Shape]:
    def numbers(names: str) -> list[float]:
        return [float(drawn.attrib[name]) for name in names.split()]

    degrees = float(drawn.get("rotation") or 0)
    points = [float(number) for number in drawn.get("points", "").replace(";", ",").split(",") if number]
    match drawn.tag:
        case "box":
            shapes = [from_box(*numbers("xtl ytl xbr ybr"), degrees=degrees)]
        case "ellipse":
            shapes = [from_ellipse(*numbers("cx cy rx ry"), degrees=degrees)]
        case "polygon":
            shapes = [from_polygons([points])]
        case "polyline":
            shapes = from_line(points)
        case "points":
            shapes = from_points(points)
        case "mask":  # runs along the rows of its bounding box
            left, top, width, height = map(int, numbers("left top width height"))
            inside = from_turns([int(run) for run in drawn.attrib["rle"].split(",")], height, width)
            shapes = [from_pixels(inside, left, top)] if inside.any() else []
        case _:
            raise BadDrawing("a cuboid or a skeleton is not read. Draw a box, a polygon, an ellipse or a mask.")
    return [shape.on(image.get("height"), image.get("width")) for shape in shapes]


def _voc(path: str, root: Element) -> Iterator[Mark]:
    image = "/" + (root.findtext("filename", "").strip() or path.rpartition(".")[0])
    for drawn in root.findall("object"):
        yield Mark(image, drawn.findtext("name", "").strip(), partial(_voc_shapes, drawn, root))
    yield Mark(image)


def _voc_shapes(drawn: Element, root: Element) -> list[Shape]:
    def numbers(box: str, names: str) -> list[float]:
        return [float(drawn.findtext(f"{box}/{name}", "")) for name in names.split()]

    if drawn.find("robndbox") is not None:  # roLabelImg's turned box
        x, y, width, height, angle = numbers("robndbox", "cx cy w h angle")
        shape = from_box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, degrees=math.degrees(angle))
    elif drawn.find("bndbox") is not None:
        degrees = float(drawn.findtext("attributes/attribute[name='rotation']/value") or 0)  # from CVAT
        shape = from_box(*numbers("bndbox", "xmin ymin xmax ymax"), degrees=degrees)
    else:
        raise BadDrawing("an object has no bndbox. Export it again as Pascal VOC.")
    return [shape.on(root.findtext("size/height"), root.findtext("size/width"))]
