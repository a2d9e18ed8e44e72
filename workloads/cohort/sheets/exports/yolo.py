"""YOLO: a text file for each image, with a class number and shares of the image's size on each line."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import yaml

from workloads.cohort.centre import SheetFile
from workloads.cohort.sheets.faults import Faults
from workloads.cohort.sheets.shapes import BadDrawing, Mark, Shape, from_box, from_polygons

CLASS_LIST = re.compile(r"(^|/)(classes\.txt|[^/]+\.(names|labels|ya?ml))$", re.IGNORECASE)
OTHER_TEXT = re.compile(
    r"(^|/)(classes|labelmap|train|val|valid|validation|test|default|readme[^/]*)\.txt$", re.IGNORECASE
)
LABEL_FOLDER = re.compile(r"^(.*/)?(labels|obj_\w+_data)/")


def label_files(paths: list[str]) -> list[str]:
    return [path for path in paths if path.lower().endswith(".txt") and not OTHER_TEXT.search(path)]


def class_names(lists: Mapping[str, str], sheet: SheetFile, faults: Faults) -> Mapping[str, str]:
    """Each class number's word, from the study file or else from the export's own `lists`."""
    if isinstance(sheet.classes, dict):
        return sheet.classes
    try:
        found = [names for path, text in lists.items() if (names := _listed(path, text))]
    except (yaml.YAMLError, TypeError, AttributeError, RecursionError):
        raise faults.error("its YAML file is not valid, or has no list of `names`. Export it again.") from None
    if not found and sheet.finding:
        return {"0": sheet.finding}
    if not found or any(names != found[0] for names in found):
        raise faults.error(
            "as YOLO it needs one list of boxes' or polygons' classes: classes.txt, obj.names or data.yaml. "
            "Name the folder that holds it, or put `classes: {0: nodule, ...}` beside `file`."
        )
    return found[0]


def _listed(path: str, text: str) -> dict[str, str]:
    if not path.lower().endswith((".yaml", ".yml")):
        return {str(number): name.strip() for number, name in enumerate(text.rstrip().splitlines())}
    settings = yaml.load(text, yaml.BaseLoader)  # which leaves every scalar as text
    names = [] if "kpt_shape" in settings else settings.get("names", [])  # key points would read as polygons
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {str(number): name.strip() for number, name in pairs}


def read_yolo(path: str, text: str, names: Mapping[str, str]) -> Iterator[Mark]:
    image = "/" + LABEL_FOLDER.sub("", path)[: -len(".txt")]
    for number, *values in filter(None, map(str.split, text.splitlines())):
        try:
            word = names[str(int(float(number)))]
        except KeyError:
            raise BadDrawing("a class number is not in the list of classes. Add it there.") from None
        yield Mark(image, word, partial(_shapes, [float(value) for value in values]))
    yield Mark(image)


def _shapes(values: list[float]) -> list[Shape]:
    if len(values) < 4 or not all(-0.5 < value < 1.5 for value in values):
        raise BadDrawing("a YOLO line has a class, then x, y, width and height from 0 to 1. Export it again.")
    if len(values) > 5:
        shape = from_polygons([values])
    else:  # a fifth value is a confidence
        x, y, width, height = values[:4]
        shape = from_box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return [replace(shape, drawn_on=(1, 1), stretches=True)]
