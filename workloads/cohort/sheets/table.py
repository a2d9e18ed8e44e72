"""The table inside a sheet: its heading row and its body, without titles, notes and totals."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from statistics import median_low
from typing import TypeVar

from workloads.cohort.centre import TableFile
from workloads.cohort.sheets.faults import Faults
from workloads.cohort.sheets.grid import Grid, read_grids
from workloads.cohort.sheets.matching import EXTENSION
from workloads.cohort.sheets.records import Remark
from workloads.cohort.sheets.words import NO, NORMAL, TOTALS, YES, fold
from workloads.errors import InputError

HEADING_WITHIN = 100  # rows
SPACE = " \t\r\n\xa0\u2007\u202f\u3000\u200b\u200e\u200f\u202a\u202c\ufeff"
UNTIDY = re.compile(r"[^!-&(-<>-~]")  # any space, quote, equals sign or character beyond ASCII
ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+")
UNIT = re.compile(r"\(.+\)|\[?(px|pixels?|mm|years?|-)]?", re.IGNORECASE)
DATA = re.compile(r"\d{3}|^\d|\.\w{3}$|[\\^]")
NUMBERED = re.compile(r"(?![xy]\d$)[a-z_-]+\d+", re.IGNORECASE)  # such as IM1
T = TypeVar("T")


def each(cells: Sequence[str], read: Callable[[str], T]) -> list[T]:
    """Each distinct value is read once, since a long column often has few."""
    values = {cell: read(cell) for cell in set(cells)}
    return [values[cell] for cell in cells]


def grouped(cells: Sequence[str], rows: Iterable[int]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for cell, row in zip(cells, rows, strict=True):
        groups.setdefault(cell, []).append(row)
    return groups


@dataclass(frozen=True)
class Table:
    headings: list[str]
    rows: list[list[str]]
    numbers: list[int]  # of the rows, as the spreadsheet shows them
    faults: Faults
    anchor: int = 0  # the column that names each row: its image, or the key of a join
    places: dict[str, int] = field(default_factory=dict)  # the column of each role (image, patient, ...) that it has
    origins: dict[int, str] = field(default_factory=dict)  # the file that each joined column came from
    remarks: list[Remark] = field(default_factory=list)

    def column(self, place: int) -> list[str]:
        cells = [row[place] for row in self.rows]
        # Most columns need no tidying at all, and one search shows that.
        return each(cells, _tidy) if UNTIDY.search("".join(cells)) else cells

    def find(self, heading: str, setting: str) -> int:
        """The column that a setting names."""
        if fold(heading) not in (folded := list(map(fold, self.headings))):
            raise self.faults.error(
                f"it has no column {heading!r}. {listed(self.headings)} Give one of them {setting}."
            )
        return folded.index(fold(heading))

    def readers(self) -> list[str]:
        return each(self.cells("reader"), fold)

    def readings(self) -> list[str]:
        """A key for each row, the same for one reader's rows of one image."""
        return [f"{image}\0{reader}" for image, reader in zip(self.cells("image"), self.readers(), strict=True)]

    def cells(self, role: str) -> list[str]:
        """A role's column, which is blank where the sheet has none."""
        return self.column(self.places[role]) if role in self.places else [""] * len(self.rows)

    def ids(self, role: str) -> list[str]:
        """A column of identifiers, none of which may have lost digits."""
        cells = self.cells(role)
        if rows := [n for n, cell in zip(self.numbers, cells, strict=True) if "+" in cell and ROUNDED.fullmatch(cell)]:
            self.faults.add(
                f"{self.name(role)} holds a long number that a spreadsheet has rounded. "
                "Export it again with that column formatted as text.",
                rows,
            )
        return cells

    def filled(self, role: str) -> list[str]:
        """A column of identifiers, of which every row needs one."""
        cells = self.ids(role)
        if rows := [number for number, cell in zip(self.numbers, cells, strict=True) if not cell]:
            self.faults.add(f"{self.name(role)} is blank. Fill it in, or delete the row.", rows)
        return cells

    def only(self, wanted: Sequence[bool]) -> "Table":
        return replace(self, rows=list(compress(self.rows, wanted)), numbers=list(compress(self.numbers, wanted)))

    def name(self, role: str) -> str:
        return self.name_at(self.places[role])

    def name_at(self, place: int) -> str:
        origin = f" (joined from {self.origins[place]})" if place in self.origins else ""
        return f"column {self.headings[place]!r}{origin}"

    def by_cell(self, role: str) -> dict[str, list[int]]:
        """The numbers of the rows that hold each value of a role's column."""
        return grouped(self.cells(role), self.numbers)


def read_file(source: TableFile, anchors: Sequence[str], known: Collection[str], faults: Faults) -> Table:
    """`known` has the folded headings that we look for. Without one of `anchors` among its own, it has no rows."""
    grid, above, headings = _find_headings(read_grids(source, faults), anchors, {*known, *anchors}, faults)
    folded = list(map(fold, headings))
    if (anchor := next((folded.index(heading) for heading in anchors if heading in folded), None)) is None:
        return Table(headings, [], [], faults)
    return Table(headings, *_body(grid, above, headings, anchor, faults), faults, anchor)


def first_column(source: TableFile, faults: Faults) -> list[str]:
    """The first cell of every row, for a list that has no headings."""
    return [_tidy(row[0].partition("\t")[0]) if row else "" for row in read_grids(source, faults)[0].rows()]


def _find_headings(
    grids: list[Grid], anchors: Sequence[str], known: set[str], faults: Faults
) -> tuple[Grid, int, list[str]]:
    """The reading of the file, and the row in it, that has the most headings that we look for."""
    candidates = []
    for grid in grids:
        with suppress(InputError):  # quotes need not pair up under the wrong separator
            for above, row in enumerate(islice(grid.rows(), HEADING_WITHIN)):
                headings = [_tidy(cell) for cell in row]
                folded = set(map(fold, headings)) - {""}
                score = (0 if folded.isdisjoint(anchors) else len(folded & known), len(folded))
                candidates += [(score, grid, above, headings)] if folded else []
    if not candidates:
        raise faults.error("it is empty. It needs a row of headings, and then a row for each image.")
    tabs = {grid.tab: None for (count, _), grid, _, _ in candidates if count > 1}
    if len(tabs) > 1:
        raise faults.error(f"worksheets {', '.join(map(repr, tabs))} all fit. Choose one with `worksheet:`.")
    (count, _), grid, above, headings = max(candidates, key=lambda candidate: candidate[0])
    if count:
        return grid, above, headings
    # The error will list this row, so it must be the one at the top of the table and not some wider one below.
    own = [candidate for candidate in candidates if candidate[1] is grid]
    usual = median_low(width for (_, width), *_ in own)
    return next(candidate for candidate in own if candidate[0][1] >= max(usual - 1, min(usual, 2)))[1:]


def _body(grid: Grid, above: int, headings: list[str], image: int, faults: Faults) -> tuple[list[list[str]], list[int]]:
    rows, numbers, width = [], [], len(headings)
    for number, row in enumerate(islice(grid.rows(), above + 1, None), above + 2):
        if len(row) < width:
            row = row + [""] * (width - len(row))
        key = _tidy(row[image])
        if key == headings[image] and [fold(_tidy(cell)) for cell in row[:width]] != list(map(fold, headings)):
            faults.add("the headings come again in another order. Make it one table.", [number])
        if key == headings[image] or (not _could_be_an_id(key) and _is_aside(row, key)):
            continue
        if len(row) > width and any(map(_tidy, row[width:])):
            faults.add(
                "there are more cells than headings. Put quotes round any cell that holds the separator.",
                [number],
            )
            continue
        rows.append(row)
        numbers.append(number)
    while rows and _is_footer(rows[-1], image, first=rows[0]):
        del rows[-1], numbers[-1]
    return rows, numbers


def _could_be_an_id(key: str) -> bool:
    return key.isascii() and " " not in key and "#" not in key and ("." in key or key[-1:].isdigit() or len(key) > 30)


def _is_aside(row: list[str], key: str) -> bool:
    """An empty row, a comment, a row of units such as (px), or a total."""
    first = next(filter(None, map(_tidy, row)), "")
    if not first or (first.startswith("# ") and not EXTENSION.search(key)):
        return True
    if not key and all(UNIT.fullmatch(cell) for cell in map(_tidy, row) if cell):
        return True
    return fold(key or first).rstrip(":") in TOTALS


def _is_footer(row: list[str], image: int, first: list[str]) -> bool:
    """A lone phrase under the table, such as `Exported on 3 May`, and not an image whose labels are blank."""
    filled = [cell for cell in map(_tidy, row) if cell]
    if len(filled) > 1 or EXTENSION.search(filled[0]):
        return False
    return " " in filled[0] and (not _tidy(row[image]) or " " not in _tidy(first[image]))


def _tidy(cell: str) -> str:
    text = cell.strip(SPACE)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
    if text.startswith(("=", "'")):  # ="007" and '007 are how exporters make Excel keep the zeros
        text = text[2:-1] if text.startswith('="') and text.endswith('"') else text.strip("'")
    return text


def listed(headings: list[str]) -> str:
    if NUMBERED.fullmatch(headings[0]) or any(
        DATA.search(cell) or fold(cell) in YES | NO | NORMAL for cell in headings if cell != "y"
    ):
        return "It seems to have no row of headings."
    return f"Its headings are {', '.join(repr(heading[:40]) for heading in headings[:40] if heading)}."
