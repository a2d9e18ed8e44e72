"""A lesion sheet of points, boxes or masks."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from workloads.cohort.centre import LesionSheet
from workloads.cohort.sheets.faults import Faults
from workloads.cohort.sheets.masks import read_mask
from workloads.cohort.sheets.shapes import Drawing, Shape
from workloads.cohort.sheets.table import Table, listed, read_table
from workloads.cohort.sheets.words import EMPTY, Vocabulary, fold, plain

USUAL_HEADINGS = {
    "finding": "finding finding_label label class_name class category 소견",
    "x": "x_min left bbox_x box_x x1 x_px x",
    "y": "y_min top bbox_y box_y y1 y_px y",
    "width": "width w bbox_w bbox_width box_w box_width width_px dx 너비",
    "height": "height h bbox_h bbox_height box_h box_height height_px dy 높이",
    "x2": "x2 x_max right",
    "y2": "y2 y_max bottom",
    "mask": "mask mask_path mask_file",
}
EXTENT = re.compile(r"[xy]\d|width|height|너비|높이|가로|세로")
EITHER_MARK = re.compile(r"-?[1-9]\d?[.,]\d{3}")  # 1,024 may be a thousand pixels or one


def read_lesions(sheet: LesionSheet, vocabulary: Vocabulary, faults: Faults) -> list[Drawing]:
    table = read_table(sheet, USUAL_HEADINGS, (), faults)
    roles = _coordinate_roles(table, sheet)
    images, words, masks = table.filled("image"), table.cells("finding"), table.cells("mask")
    columns = [table.cells(role) for role in roles]
    mark = _decimal_mark(plain(cell) for column in columns for cell in set(column))
    findings = {
        word: vocabulary.places(word, rows, faults) if word else () for word, rows in table.by_cell("finding").items()
    }
    wanted = {mask for word, mask in zip(words, masks, strict=True) if mask and findings[word]}
    with ThreadPoolExecutor(4) as pool:
        regions = dict(zip(wanted, pool.map(partial(read_mask, folder=sheet.file.parent), wanted), strict=True))
    drawings = []
    for image, row, word, mask, *cells in zip(images, table.numbers, words, masks, *columns, strict=True):
        if not word and (mask or any(cells)):
            faults.add(f"{table.name('finding')} is blank. Fill it in, or delete the row.", [row])
        if not findings[word]:
            continue
        shapes = regions[mask] if mask else _shapes(cells, mark, corners="x2" in roles)
        if isinstance(shapes, str):
            faults.add(shapes, [row])
        else:
            drawings += [Drawing(image, row, finding, shapes) for finding in findings[word]]
    return drawings


def _coordinate_roles(table: Table, sheet: LesionSheet) -> list[str]:
    """Beside corners, a width and height that nobody named are usually the image's own."""
    has = table.places.keys()
    corners = has & {"x2", "y2"} and not (sheet.columns.width or sheet.columns.height)
    named_as_edge = "x" in has and fold(table.headings[table.places["x"]]) in ("xmin", "left", "bboxx", "boxx")
    sized = named_as_edge or has & {"width", "height"}
    extent = ["x2", "y2"] if corners else ["width", "height"] if sized else []
    roles = [] if "mask" in has and not has >= {"x", "y"} else ["x", "y", *extent]
    if missing := [role for role in ("finding", *roles) if role not in has]:
        raise table.faults.error(
            f"it has no column for {', '.join(missing)}. {listed(table.headings)} "
            f"Give the right heading as `columns: {{{missing[0]}: ...}}`."
        )
    spare = [h for n, h in enumerate(table.headings) if n not in table.places.values() and EXTENT.match(fold(h))]
    if roles == ["x", "y"] and spare:
        raise table.faults.error(
            f"x and y would be read as points, but {', '.join(map(repr, spare))} may describe boxes. Give x, y and "
            "either width and height or x2 and y2 under `columns`, or delete those columns."
        )
    return roles


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """The point or the comma, if the numbers that can be read in only one way agree on it."""
    clear = [cell for cell in cells if not EITHER_MARK.fullmatch(cell)]
    endings = {found[0] for cell in clear if (found := re.search(r"[.,]\d+$", cell))}
    # A workbook's whole numbers end in .0 in any locale, so they count only when nothing else does.
    marks = {ending[0] for ending in endings - {".0"} or endings}
    return marks.pop() if len(marks) == 1 else None


def _number(cell: str, mark: str | None) -> float | None:
    """Pixels, or None for a blank."""
    text = re.sub(r"\s|px$", "", plain(cell))
    if text in EMPTY:
        return None
    if EITHER_MARK.fullmatch(text):
        if mark is None:
            raise ValueError("a point or comma may mark thousands or decimals. Write 1024, or else 1.0240.")
        text = text if mark in text else re.sub("[.,]", "", text)
    elif re.fullmatch(r"-?\d{1,2}(,\d{3}\.|\.\d{3},)\d+", text):
        text = re.sub("[.,]", "", text, count=1)
    if not re.fullmatch(r"[+-]?(\d{1,9}([.,]\d*)?|[.,]\d+)(e[+-]?\d\d?)?", text):
        raise ValueError("a coordinate is not a number. Write it in pixels, such as 169.5.")
    return float(text.replace(",", "."))


def _shapes(cells: list[str], mark: str | None, corners: bool) -> list[Shape] | str:
    """The row's point or box, if it has one, or else its fault."""
    try:
        numbers = [_number(cell, mark) for cell in cells]
    except ValueError as error:
        return str(error)
    match numbers:
        case [float(x), float(y)] | [float(x), float(y), None, None]:
            return [Shape(x, y, x, y)]
        case [float(x), float(y), float(across), float(down)]:
            right, bottom = (across, down) if corners else (x + across, y + down)
            if right < x or bottom < y:
                return "the box ends before it starts. Give its top left corner as x and y."
            return [Shape(x, y, right, bottom)]
    if any(number is not None for number in numbers):
        return "a coordinate is blank. A point needs x and y, and a box needs all four."
    return []
