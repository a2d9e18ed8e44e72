"""One table from a sheet's files: stacked, joined on their keys, and with each role given its column."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache

from workloads.cohort.centre import CorrectionSheet, JoinedSheet, LabelSheet, LesionSheet, SheetFile
from workloads.cohort.sheets.faults import PART, Faults
from workloads.cohort.sheets.grid import MOST_CELLS, MOST_ROWS, TOO_LARGE
from workloads.cohort.sheets.matching import EXTENSION, WHOLE_NUMBER
from workloads.cohort.sheets.table import Table, each, grouped, listed, read_file
from workloads.cohort.sheets.words import EMPTY, fold, person

IMAGE_HEADINGS = (
    "image image_path path file_path file file_name image_file image_name image_id image_index 파일명 "
    "sop_instance_uid sop_uid dicom_id accession_number accession_no accession study_instance_uid study_uid"
)
OPTIONAL_ROLES = ("patient", "split", "age", "sex", "view")
NOT_JOINED = "row whose key is not in"


def read_table(
    sheet: LabelSheet | LesionSheet | CorrectionSheet,
    usual: Mapping[str, str],
    also_read: Collection[str],
    faults: Faults,
    first: Table | None = None,
) -> Table:
    """`usual` has each role's usual headings, best first; `also_read` has further folded headings.

    `first` stands in for the stacked files, where they are an annotation tool's export.
    """
    declared = {role: heading for role, heading in sheet.columns if heading}
    wanted = {}
    for role, headings in {"image": IMAGE_HEADINGS, **usual}.items():
        # An image's name may also serve as its patient's id.
        taken = {fold(h) for other, h in declared.items() if (role, other) != ("image", "patient")} | {*also_read}
        usable = [heading for heading in map(fold, headings.split()) if heading not in taken]
        wanted[role] = [fold(declared[role])] if role in declared else usable
    known = {*also_read, *(heading for choices in wanted.values() for heading in choices)}
    needed = known - {heading for role in OPTIONAL_ROLES for heading in wanted.get(role, ())}
    anchors = [*(fold(joined.key) for joined in sheet.join), *wanted["image"]]
    table = first or _stacked(sheet, anchors, known, faults)
    for joined in sheet.join:
        table = _joined(table, joined, known, needed)
    return _with_roles(table, wanted, declared, also_read)


def chosen_rows(table: Table, where: Mapping[str, Sequence[str]]) -> list[bool]:
    """Whether each row passes the sheet's `where`."""
    chosen = [True] * len(table.rows)
    for heading, values in where.items():
        passes = each(table.column(table.find(heading, "under `where`")), _among(values))
        chosen = [before and now for before, now in zip(chosen, passes, strict=True)]
    if table.rows and not any(chosen):
        raise table.faults.error("no row has the values under `where`. Compare them with the sheet's.")
    return chosen


def _among(values: Sequence[str]) -> Callable[[str], bool]:
    folded = set(map(fold, values))
    return lambda cell: fold(cell) in folded


def _stacked(sheet: SheetFile, anchors: list[str], known: set[str], faults: Faults) -> Table:
    first, *others = sheet.parts
    table = read_file(first, anchors, known, faults)
    for number, part in enumerate(others, 1):
        more = read_file(part, anchors, known, own := faults.about(part.file))
        folded, own_folded = list(map(fold, table.headings)), list(map(fold, more.headings))
        # A column that one file lacks would read as blanks, and so perhaps as negatives.
        unshared = {*known, *map(fold, sheet.where)} & ({*folded} ^ {*own_folded})
        if odd := [heading for heading in (*table.headings, *more.headings) if fold(heading) in unshared]:
            own.add(f"only one of this sheet and {sheet.file.name} has a column {odd[0]!r}. Give both the same.")
        own.raise_any()
        # Its further columns stay, since one may hold a split or a second finding.
        if added := [heading for heading in more.headings if heading and fold(heading) not in folded]:
            rows = [row[: len(folded)] + [""] * len(added) for row in table.rows]
            table = replace(table, headings=[*table.headings, *added], rows=rows)
            folded += map(fold, added)
        places = [own_folded.index(heading) if heading in own_folded else None for heading in folded]
        table.rows.extend(["" if place is None else row[place] for place in places] for row in more.rows)
        table.numbers.extend(number * PART + row for row in more.numbers)
    return table


def _joined(table: Table, sheet: JoinedSheet, known: set[str], needed: set[str]) -> Table:
    """A row is repeated for each partner. With none it keeps blanks, unless it would lack its image or labels."""
    own_key, faults = sheet.own_key or sheet.key, table.faults.about(sheet.file)
    cells = table.column(table.find(sheet.key, "as `key`"))
    other = read_file(sheet, [fold(own_key)], known | {fold(own_key)}, faults)
    key = cache(_key)  # most cells are in both sheets
    partners = grouped([*map(key, other.column(other.find(own_key, "as `own_key`")))], range(len(other.rows)))
    faults.raise_any()
    partners.pop("", None)
    found = [partners.get(key(cell), ()) for cell in cells]
    if not any(found):
        raise faults.error(f"no row has a {own_key!r} that the sheet before it has. Check `key`.")
    if sum(map(len, found)) > min(MOST_ROWS, MOST_CELLS // (len(table.headings) + len(other.headings))):
        raise faults.error(f"joined on {sheet.key!r}, {TOO_LARGE}")

    added, width, folded = [], len(table.headings), list(map(fold, table.headings))
    for place, heading in enumerate(map(fold, other.headings)):
        if heading in folded:  # one that disagrees stays, and is refused as a second column if it is read
            ours = folded.index(heading)
            pairs = (
                (row[ours], other.rows[n][place]) for row, group in zip(table.rows, found, strict=True) for n in group
            )
            if all(one == two or key(one.strip()) == key(two.strip()) for one, two in pairs):
                continue
        added.append(place)
    is_needed = any(fold(other.headings[place]) in needed - {*folded} for place in added)
    rows, numbers, remarks = [], [], list(table.remarks)
    for row, number, cell, group in zip(table.rows, table.numbers, cells, found, strict=True):
        if not group:
            remarks.append((f"{NOT_JOINED} {sheet.file.name}", [number], cell))
        for partner in [other.rows[n] for n in group] if group or is_needed else [[""] * len(other.headings)]:
            rows.append(row[:width] + [partner[place] for place in added])
            numbers.append(number)
    headings = [*table.headings, *(other.headings[place] for place in added)]
    origins = table.origins | dict.fromkeys(range(width, len(headings)), sheet.file.name)
    return replace(table, headings=headings, rows=rows, numbers=numbers, remarks=remarks, origins=origins)


def _key(cell: str) -> str:
    """One spelling for 7, 7.0 and 007, or for a.png and A."""
    if cell.casefold() in EMPTY:
        return ""
    return person(number[1] if (number := WHOLE_NUMBER.fullmatch(cell)) else EXTENSION.sub("", cell))


def _with_roles(
    table: Table, wanted: Mapping[str, list[str]], declared: Mapping[str, str], also_read: Collection[str]
) -> Table:
    folded, places = list(map(fold, table.headings)), {}
    for role, choices in wanted.items():
        if found := [heading for heading in choices if heading in folded]:
            places[role] = folded.index(found[0])
        elif role in declared or role == "image":
            table.faults.add(
                f"it has no column {declared.get(role, role)!r}. {listed(table.headings)} "
                f"Give the right heading as `columns: {{{role}: ...}}`."
            )
    unreadable = len(places) < len({"image", *declared, *places})
    for place, heading in enumerate(folded):
        if (place in places.values() or heading in also_read) and heading in folded[place + 1 :]:
            table.faults.add(f"two columns are headed {table.headings[place]!r}. Rename or delete one.")
            unreadable = True
    if unreadable:
        table.faults.raise_any()
    return replace(table, places=places)
