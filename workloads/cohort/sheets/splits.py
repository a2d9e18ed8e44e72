"""A split that the centre gives: as a column of the label sheet, or as a list of images for each split."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from workloads.cohort.case import Split
from workloads.cohort.centre import Centre, SplitLists, TableFile
from workloads.cohort.sheets.combine import IMAGE_HEADINGS
from workloads.cohort.sheets.faults import Faults
from workloads.cohort.sheets.matching import ImageIndex, bare_name
from workloads.cohort.sheets.records import Annotation
from workloads.cohort.sheets.table import Table, each, first_column, grouped, read_file
from workloads.cohort.sheets.words import EMPTY, SPLITS, fold


@dataclass(frozen=True)
class SplitList:
    split: Split
    rows: dict[str, list[int]]  # by the name of the image
    faults: Faults


def _split(cell: str) -> Split | None:
    return SPLITS.get(fold(cell).removesuffix("set"))


def with_split_column(table: Table, ignored: Collection[str]) -> Table:
    """Under any heading, a column that mostly holds words such as train and test is the split."""
    if "split" in table.places:
        return table
    found = []
    for place, heading in enumerate(map(fold, table.headings)):
        if place in table.places.values() or heading in ignored:
            continue
        cells = Counter(row[place] for row in table.rows)
        if len(cells) > 100:
            continue
        kinds = Counter[Split | None]()
        for cell, count in cells.items():
            kinds[_split(cell)] += count * bool(cell.strip())
        splits, is_named = kinds.keys() - {None}, any(word in heading for word in ("set", "split", "fold"))
        if (splits and is_named) or (len(+kinds) > 1 and 2 * kinds[None] < kinds.total()):
            found.append(place)
    if len(found) > 1:
        raise table.faults.error(
            f"columns {', '.join(repr(table.headings[place]) for place in found)} each hold a split. "
            "Choose one as `columns: {split: ...}`, or give the centre `splits: drawn`."
        )
    return replace(table, places=table.places | {"split": found[0]}) if found else table


def splits_by_row(table: Table, patients: Sequence[str | None]) -> list[Split | None]:
    for cell, rows in table.by_cell("split").items():
        if _split(cell) is None and fold(cell) not in EMPTY:
            table.faults.add(f"{table.name('split')} holds no split. Write train, validation or test.", rows, cell)
    splits = each(table.cells("split"), _split)
    first_rows: dict[str, dict[Split, int]] = defaultdict(dict)
    for patient, split, number in zip(patients, splits, table.numbers, strict=True):
        if patient and split:
            first_rows[patient].setdefault(split, number)
    for seen in first_rows.values():
        if len(seen) > 1:
            table.faults.add(
                f"a patient is in more than one split ({' and '.join(sorted(seen))}). "
                "Put each patient in one, or give the centre `splits: drawn`.",
                seen.values(),
            )
    return splits


def read_split_lists(name: str, centre: Centre) -> list[SplitList]:
    """A list has an image's name on each line, or is a sheet with an image column."""
    headings = [*map(fold, filter(None, [centre.labels.columns.image])), *map(fold, IMAGE_HEADINGS.split())]
    lists = []
    for split, files in centre.splits if isinstance(centre.splits, SplitLists) else ():
        for file in files:
            source = TableFile(file=file, encoding=centre.labels.encoding)
            faults = Faults(name, "splits", f"{name}'s list of {split} images {file}")
            cells: list[str] = []
            if ".txt" not in file.name.lower():
                table = read_file(source, headings, {*headings}, faults)
                faults.raise_any()
                cells, numbers = table.column(table.anchor), table.numbers
            if not cells:
                cells = first_column(source, faults)
                numbers = list(range(1, len(cells) + 1))
            rows = {cell: own for cell, own in grouped(cells, numbers).items() if cell}
            lists.append(SplitList(SPLITS[split], rows, faults))
    return lists


def follow_lists(
    lists: Sequence[SplitList], index: ImageIndex, annotations: dict[str, Annotation], missing: Collection[str]
) -> None:
    """Give each listed image its split. `missing` has the label sheet's images that are not there."""
    for listed in lists:
        found = index.resolve(listed.rows, None, faults := listed.faults.fresh())
        for cell, images in found.items():
            for path in (image.path for image in images if image.path in annotations):
                if annotations[path].split not in (None, listed.split):
                    cause = f"the image is also given as {annotations[path].split}. Keep it in one split."
                    faults.add(cause, listed.rows[cell], cell)
                annotations[path] = replace(annotations[path], split=listed.split)
        faults.raise_any()
        if not found and {*map(bare_name, listed.rows)}.isdisjoint(map(bare_name, missing)):
            raise faults.error("no line fits any file. Name an image on each line, as in the label sheet.")
