"""The lesion sheet: a table of points, boxes or masks, or an annotation tool's export."""

import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from workloads.cohort.centre import LesionSheet
from workloads.cohort.sheets.combine import chosen_rows, read_table
from workloads.cohort.sheets.exports import read_export
from workloads.cohort.sheets.faults import Faults
from workloads.cohort.sheets.masks import RUNS, Runs, are_offsets, mask_at, shapes_by_class
from workloads.cohort.sheets.records import Remark
from workloads.cohort.sheets.shapes import BadDrawing, Drawing, Mark, Shape, from_box, malformed
from workloads.cohort.sheets.table import Table, grouped, listed
from workloads.cohort.sheets.words import EMPTY, READER_HEADINGS, Vocabulary, fold, plain

USUAL_HEADINGS = {
    "finding": "finding finding_label label class_name class category 소견",
    "reader": READER_HEADINGS,
    "x": "x_min left bbox_x box_x x1 x_px x bbox_[x x_center x_centre center_x cx",
    "y": "y_min top bbox_y box_y y1 y_px y y_center y_centre center_y cy",
    "width": "width w bbox_w bbox_width box_w box_width width_px dx 너비",
    "height": "height h bbox_h bbox_height box_h box_height height_px dy h] 높이",
    "x2": "x2 x_max right",
    "y2": "y2 y_max bottom",
    "rotation": "rotation rotation_deg",
    "image_width": "image_width img_width image_w img_w original_width",
    "image_height": "image_height img_height image_h img_h original_height",
    "mask": "mask mask_path mask_file encoded_pixels rle",
}
EXTENT = re.compile(r"[xy]\d|width|height|너비|높이|가로|세로")
ANGLE = re.compile(r"(box|bbox|rotation)?(angle|theta|rot)(deg|rad)?\w{0,4}")
UNREAD = {"annotation_id": "Label Studio's CSV", "region_shape_attributes": "VGG Image Annotator's CSV"}
CENTRE = re.compile(r"cent(er|re|roid)|^(b?box)?(cx|xc|midx|xmid)$")
EITHER_MARK = re.compile(r"-?[1-9]\d?[.,]\d{3}")  # 1,024 may be a thousand pixels or one
WHOLE = {"shares": (1, 1), "percent": (100, 100)}  # an image's rows and columns, in those units


@dataclass(frozen=True)
class LesionRows:
    sheet: LesionSheet
    findings: tuple[str, ...]
    drawings: list[Drawing]
    remarks: list[Remark]
    faults: Faults
    is_table: bool  # so its units are not certain, even where it states its pictures' sizes


def read_lesions(sheet: LesionSheet, vocabulary: Vocabulary, faults: Faults) -> LesionRows:
    marks, remarks = read_export(sheet, vocabulary, faults), []
    is_table = marks is None
    if marks is None:
        table = read_table(sheet, USUAL_HEADINGS, (), faults)
        marks, remarks = list(_marks(table.only(chosen_rows(table, sheet.where)), sheet, vocabulary)), table.remarks
    elif sheet.join or sheet.where:
        raise faults.error("`join` and `where` are for tables, and this is a tool's export. Remove them.")
    marks = [mark for mark in marks if mark.shapes]
    rows = grouped([mark.word for mark in marks], (mark.row for mark in marks))
    if blank := rows.pop("", None):
        faults.add("the finding is blank. Fill it in, or put `finding: ...` beside `file` if there is only one.", blank)
    places = {word: vocabulary.places(word, own, faults) for word, own in rows.items()}
    drawings = []
    for mark in marks:
        if mark.shapes and places.get(mark.word):
            with malformed(faults, mark.row, mark.image):
                shapes = [_sized(shape, sheet) for shape in mark.shapes()]
                drawings += [Drawing(mark.image, mark.row, place, shapes, mark.reader) for place in places[mark.word]]
    unsized = (shape for drawing in drawings for shape in drawing.shapes if not shape.drawn_on)
    edges = [max(shape.right, shape.bottom) for shape in unsized if isinstance(shape, Shape)]
    if edges and max(edges) < 2 and any(edge % 1 for edge in edges):
        faults.add("its coordinates look like shares of the image's size. If so, put `units: shares` beside `file`.")
    faults.raise_any()
    return LesionRows(sheet, vocabulary.findings, drawings, remarks, faults, is_table)


def _sized(shape: Shape | Runs, sheet: LesionSheet) -> Shape | Runs:
    """The shape with the size of its picture, which the file's own word settles before the user's."""
    given = (sheet.drawn_on.height, sheet.drawn_on.width) if sheet.drawn_on else None
    size = shape.drawn_on or given
    if isinstance(shape, Runs):
        return replace(shape, drawn_on=size)
    if sheet.units in WHOLE and not shape.stretches:
        return replace(shape, drawn_on=WHOLE[sheet.units], stretches=True)
    if shape.drawn_on and not shape.stretches and 0 < max(shape.right, shape.bottom) <= 1 and shape.right % 1:
        raise BadDrawing("its coordinates look like shares of the image's size. If so, give `units: shares`.")
    return replace(shape, drawn_on=size, stretches=shape.stretches or bool(given and size == given))


def _marks(table: Table, sheet: LesionSheet, vocabulary: Vocabulary) -> Iterator[Mark]:
    roles, words, masks = _coordinate_roles(table, sheet), _words(table, sheet, vocabulary), table.cells("mask")
    extras = _size_roles(table, roles) + ["rotation"] * ("rotation" in table.places and len(roles) == 4)
    columns = {role: table.cells(role) for role in (*roles, *extras)}
    mark = _decimal_mark(plain(cell) for column in columns.values() for cell in set(column))
    centred = len(roles) == 4 and bool(CENTRE.search(fold(table.headings[table.places["x"]])))
    offsets = are_offsets(masks)
    by_value = isinstance(sheet.classes, dict)
    wanted = {m for word, m in zip(words, masks, strict=True) if by_value or vocabulary.meanings.get(fold(word))}
    with ThreadPoolExecutor(4) as pool:
        files = (mask for mask in wanted if _is_path(mask))
        regions = {mask: pool.submit(_regions, mask, sheet) for mask in files}
    rows = zip(table.filled("image"), table.numbers, words, table.readers(), masks, strict=True)
    for n, (image, row, word, reader, mask) in enumerate(rows):
        cells = {role: column[n] for role, column in columns.items()}
        if roles and {fold(cells[role]) for role in roles} in ({"0"}, {"-1"}):  # how many sets write "no lesion"
            cells |= dict.fromkeys(roles, "")
        is_drawn = _is_path(mask) or RUNS.fullmatch(mask) or any(fold(cells[role]) not in EMPTY for role in roles)
        if mask in regions:
            with malformed(table.faults, row, mask):
                for own, shapes in regions[mask].result().items():
                    yield Mark(image, own or word, shapes.copy, reader, row)
        elif is_drawn or (word and "finding" in table.places):
            read = partial(Runs.read, mask, offsets) if RUNS.fullmatch(mask) else partial(_shapes, cells, mark, centred)
            yield Mark(image, word, read, reader, row)


def _regions(mask: str, sheet: LesionSheet) -> dict[str, list[Shape]]:
    return shapes_by_class(mask_at(mask, sheet.file.parent), sheet.classes)


def _is_path(mask: str) -> bool:
    return not RUNS.fullmatch(mask) and fold(mask) not in {*EMPTY, "-1"}


def _words(table: Table, sheet: LesionSheet, vocabulary: Vocabulary) -> list[str]:
    """Each row's finding. A sheet of one finding may name it in a heading, or leave it to the study file."""
    if "finding" in table.places:
        return [cell or sheet.finding or "" for cell in table.cells("finding")]
    named = [heading for heading in table.headings if vocabulary.meanings.get(fold(heading))]
    # With no column to spare, none can be the finding's under a heading that we do not know.
    named = named or ([] if _spare_headings(table) else list(vocabulary.findings))
    word = sheet.finding or (named[0] if len(named) == 1 else "")
    if not word and not isinstance(sheet.classes, dict):
        raise table.faults.error(
            f"it has no column for finding. {listed(table.headings)} Give the right heading as "
            "`columns: {finding: ...}`, or put `finding: ...` beside `file` if every row is of one finding."
        )
    return [word] * len(table.rows)


def _spare_headings(table: Table) -> list[str]:
    return [heading for place, heading in enumerate(table.headings) if heading and place not in table.places.values()]


def _coordinate_roles(table: Table, sheet: LesionSheet) -> list[str]:
    has = table.places.keys()
    corners = has & {"x2", "y2"} and not (sheet.columns.width or sheet.columns.height)
    named_as_edge = "x" in has and fold(table.headings[table.places["x"]]) in ("xmin", "left", "bboxx", "boxx")
    sized = named_as_edge or has & {"width", "height"}
    extent = ["x2", "y2"] if corners else ["width", "height"] if sized else []
    roles = [] if "mask" in has and not has >= {"x", "y"} else ["x", "y", *extent]
    if missing := [role for role in roles if role not in has]:
        for heading in UNREAD.keys() & table.headings:
            raise table.faults.error(f"it is {UNREAD[heading]}, which is not read. Export it as COCO.")
        raise table.faults.error(
            f"it has no column for {', '.join(missing)}. {listed(table.headings)} "
            f"Give the right heading as `columns: {{{missing[0]}: ...}}`."
        )
    for heading in (heading for heading in _spare_headings(table) if ANGLE.fullmatch(fold(heading))):
        raise table.faults.error(
            f"column {heading!r} may turn the boxes. If it is in degrees, clockwise about a box's centre, give it "
            "as `columns: {rotation: ...}`. If it turns nothing, rename it."
        )
    spare = [heading for heading in _spare_headings(table) if EXTENT.match(fold(heading))]
    if {"x3", "y3"} <= {*map(fold, spare)}:
        raise table.faults.error("it has more than two corners for each lesion. Keep a box's two, or export as COCO.")
    if roles == ["x", "y"] and spare:
        raise table.faults.error(
            f"x and y would be read as points, but {', '.join(map(repr, spare))} may describe boxes. Give x, y and "
            "either width and height or x2 and y2 under `columns`, or delete those columns."
        )
    return roles


def _size_roles(table: Table, roles: Sequence[str]) -> list[str]:
    """The columns that may hold the picture's size. Beside corners, a plain width and height usually do."""
    for pair in ["image_width", "image_height"], ["width", "height"]:
        if roles and table.places.keys() >= {*pair} and pair[0] not in roles:
            return pair
    return []


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """The point or the comma, if the numbers that can be read in only one way agree on it."""
    clear = [cell for cell in cells if not EITHER_MARK.fullmatch(cell)]
    endings = {found[0] for cell in clear if (found := re.search(r"[.,]\d+$", cell))}
    # A workbook's whole numbers end in .0 in any locale, so they count only when nothing else does.
    marks = {ending[0] for ending in endings - {".0"} or endings}
    return marks.pop() if len(marks) == 1 else None


def _number(cell: str, mark: str | None) -> float | None:
    """None for a blank."""
    text = re.sub(r"\s|(px|%)$", "", plain(cell))
    if text in EMPTY:
        return None
    if EITHER_MARK.fullmatch(text):
        if mark is None:
            raise BadDrawing("a point or comma may mark thousands or decimals. Write 1024, or else 1.0240.")
        text = text if mark in text else re.sub("[.,]", "", text)
    elif re.fullmatch(r"-?\d{1,2}(,\d{3}\.|\.\d{3},)\d+", text):
        text = re.sub("[.,]", "", text, count=1)
    if not re.fullmatch(r"[+-]?(\d{1,9}([.,]\d*)?|[.,]\d+)(e[+-]?\d\d?)?", text):
        raise BadDrawing("a coordinate is not a number. Write it in pixels, such as 169.5.")
    return float(text.replace(",", "."))


def _shapes(cells: dict[str, str], mark: str | None, centred: bool) -> list[Shape]:
    """The row's point or box, if it has one."""
    numbers = {role: _number(cell, mark) for role, cell in cells.items()}
    corners = "x2" in numbers
    size = numbers.get("image_height"), numbers.get("image_width")
    match [numbers.get(role) for role in ("x", "y", *(("x2", "y2") if corners else ("width", "height")))]:
        case [None, None, None, None]:
            return []
        case [float(x), float(y), None, None]:
            shape = Shape(x, y, x, y)
        case [float(x), float(y), float(across), float(down)]:
            if centred and not corners:
                x, y = x - across / 2, y - down / 2
            right, bottom = (across, down) if corners else (x + across, y + down)
            shape = from_box(x, y, right, bottom, degrees=numbers.get("rotation") or 0)
            if corners and (width := numbers.get("width")) and (height := numbers.get("height")):
                is_the_box = abs(right - x - width) <= 1 and abs(bottom - y - height) <= 1
                size = size if is_the_box else (height, width)
        case _:
            raise BadDrawing("a coordinate is blank. A point needs x and y, and a box needs all four.")
    if "image_width" in numbers and not any(size):
        raise BadDrawing("the size of its picture is blank. Fill it in.")
    if cells["x"].endswith("%"):
        return [replace(shape, drawn_on=WHOLE["percent"], stretches=True)]
    return [shape.on(*size)]
