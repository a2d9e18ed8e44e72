"""A CSV, TSV, Excel or Parquet file as rows of text, numbered as a spreadsheet shows them."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain

from workloads.cohort.archives import ZIP_ERRORS
from workloads.cohort.centre import TableFile
from workloads.cohort.sheets.faults import Faults
from workloads.errors import suggestion

MOST_BYTES = 512 * 2**20
MOST_ROWS = 2_000_000
MOST_CELLS = 50_000_000
SEPARATORS = ",;\t|"
GZIP, ZIP, OLD_EXCEL, PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
UNREAD = {b"BZh9": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "Zstandard", b"7z\xbc\xaf": "7-Zip", b"Rar!": "RAR"}
TOO_LARGE = (
    f"it is past the limit of {MOST_BYTES // 2**20} MiB, {MOST_ROWS:,} rows or {MOST_CELLS:,} cells. "
    "Delete the rows and columns that the study does not use."
)
END = "\ufffe"  # a noncharacter, so no sheet has it


@dataclass(frozen=True)
class Grid:
    """One way to read the file: with one separator, or from one tab."""

    rows: Callable[[], Iterator[list[str]]]
    tab: str | None = None


def read_bytes(sheet: TableFile, faults: Faults) -> bytes:
    try:
        with sheet.file.filesystem.open_input_file(sheet.file.path) as stream:
            if stream.size() > MOST_BYTES:
                raise faults.error(TOO_LARGE)
            return unpacked(stream.read())
    except FileNotFoundError:
        raise faults.error("there is no such file. Paths are relative to the study file.") from None
    except OSError as error:
        raise faults.error(f"it cannot be read: {error}") from None


def unpacked(data: bytes) -> bytes:
    """The content of a gzip file, or of a ZIP that holds one file. Anything else, such as a workbook, is left."""
    for start, name in UNREAD.items():
        if data.startswith(start):
            raise OSError(f"it is packed with {name}. Unpack it, or use gzip or ZIP.")
    try:
        if data.startswith(GZIP):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MOST_BYTES + 1)
        elif data.startswith(ZIP):
            archive = zipfile.ZipFile(io.BytesIO(data))
            names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
            data = archive.open(names[0]).read(MOST_BYTES + 1) if len(names) == 1 else data
    except (*ZIP_ERRORS, gzip.BadGzipFile):
        raise OSError("it is damaged, cut short or protected by a password. Copy or save it again.") from None
    if len(data) > MOST_BYTES:
        raise OSError(f"when unpacked, {TOO_LARGE}")
    return data


def decode(data: bytes, sheet: TableFile, faults: Faults) -> str:
    try:
        return data.decode(sheet.encoding)
    except UnicodeError:
        raise faults.error(
            f"it is not {sheet.encoding.removesuffix('-sig')} text. Save it as CSV UTF-8, or put its "
            "encoding beside `file`: `encoding: cp949` for Korean Windows, `encoding: cp1252` for Western "
            "Windows, `encoding: utf-16` for Excel's Unicode Text."
        ) from None


def read_grids(sheet: TableFile, faults: Faults) -> list[Grid]:
    # The content decides, since hospital systems export tab-separated text as .xls.
    data = read_bytes(sheet, faults)
    if data.startswith((ZIP, OLD_EXCEL)):
        return _workbook_grids(data, sheet.worksheet, faults)
    if data.startswith(PARQUET):
        return [_parquet_grid(data, faults)]
    text, separators = decode(data, sheet, faults), SEPARATORS
    if max(text.count("\n"), text.count("\r")) > MOST_ROWS:
        raise faults.error(TOO_LARGE)
    if declared := re.match(r'"?sep=([^"\r\n])"?[,;\t ]*(\r\n?|\n)', text, re.IGNORECASE):
        text, separators = text[declared.end() :], declared[1]  # Excel gives this line no number
    return [Grid(partial(_text_rows, text, separator, faults)) for separator in separators]


def _text_rows(text: str, separator: str, faults: Faults) -> Iterator[list[str]]:
    """The rows. An unclosed quote would silently swallow the rest of the file, and END with it."""
    lines = chain(io.StringIO(text, newline=""), [END])
    count = 0
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            if row == [END]:
                return
            if row and row[-1].endswith(END):
                break
            count += 1
            yield row
    except csv.Error:
        pass  # a cell past the csv module's limit, which has the same cause
    raise faults.error(f'row {count + 1} opens a quote (") that is never closed. Close or delete it.')


def _workbook_grids(data: bytes, wanted: str | None, faults: Faults) -> list[Grid]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        if data.startswith(ZIP) and _unpacks_too_large(data):
            raise faults.error(TOO_LARGE)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        tabs = {tab.name: tab.visible for tab in book.sheets_metadata if tab.typ == SheetTypeEnum.WorkSheet}
        if wanted is not None and wanted not in tabs:
            raise faults.error(f"it has no worksheet {wanted!r}. {suggestion(wanted, tabs)}")
        grids = []
        for name in [wanted] if wanted else [name for name in tabs if tabs[name] == SheetVisibleEnum.Visible]:
            tab = book.get_sheet_by_name(name, load_merged_cells=True)
            if tab.height > MOST_ROWS:
                raise faults.error(TOO_LARGE)
            # Without preserve_errors a failed formula reads as a blank, and so perhaps as a negative.
            cells = tab.to_python(skip_empty_area=False, preserve_errors=True)
            rows = [[_as_text(cell) for cell in row] for row in cells]
            for (top, left), (bottom, right) in tab.merged_cell_ranges or ():
                for row in rows[top + 1 : bottom + 1]:
                    row[left : right + 1] = rows[top][left : right + 1]
            grids.append(Grid(rows.__iter__, name))
    except (CalamineError, zipfile.BadZipFile, zlib.error, OSError):
        raise faults.error(
            "it is damaged, protected by a password or not a workbook. Save it again as .xlsx or CSV."
        ) from None
    return grids


def _unpacks_too_large(data: bytes) -> bool:
    """Calamine takes memory for every cell up to the last, however far away a stray one lies."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            return True
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            with archive.open(name) as member:
                last = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096))
            if last and int(last[2]) * reduce(lambda n, letter: n * 26 + letter - 64, last[1], 0) > MOST_CELLS:
                return True
    return False


def _parquet_grid(data: bytes, faults: Faults) -> Grid:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        if file.metadata.num_rows > min(MOST_ROWS, MOST_CELLS // max(file.metadata.num_columns, 1)):
            raise faults.error(TOO_LARGE)
        table = file.read()
    except (pa.ArrowException, OSError):
        raise faults.error("it is a damaged or unfinished Parquet file. Write it again.") from None
    # Without pandas, a timestamp in nanoseconds has no Python form.
    arrays = (array.cast(pa.string()) if pa.types.is_temporal(array.type) else array for array in table.columns)
    columns = [[_as_text(cell) for cell in array.to_pylist()] for array in arrays]
    return Grid(lambda: chain([table.column_names], map(list, zip(*columns, strict=True))))


def _as_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, bool):
        return str(cell)
    if isinstance(cell, float) and abs(cell) >= 1e15:
        return f"{cell:E}"  # Excel keeps 15 digits, and this form tells the reader of ids so
    if isinstance(cell, int) or (isinstance(cell, float) and cell.is_integer()):
        return f"{int(cell)}.0"  # marked as a number, which cannot have kept any leading zeros
    if isinstance(cell, list):
        return f"[{'|'.join(map(_as_text, cell))}]"
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return str(getattr(cell, "value", cell))  # a failed formula has its text in `value`
