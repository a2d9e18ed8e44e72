"""`<storage>/private/`: the only place that holds anything which leads back to a patient or a file."""

import csv
import hmac
import io
import json
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from workloads.cohort.case import Split
from workloads.cohort.sheets import Problem, SheetError
from workloads.cohort.split import SplitSettings
from workloads.errors import CxrError, InputError
from workloads.fingerprint import fingerprint
from workloads.storage import Location, file_name

FOLDER = "private"
KEY = f"{FOLDER}/pseudonym.key"
KEY_BYTES = 32
PROBLEMS = "problems.csv"
RESTORE = f"Restore {FOLDER}/ from a backup, or give the study a new `storage` to start afresh."


@dataclass(frozen=True)
class Private:
    folder: Location
    key: bytes = field(repr=False)

    @staticmethod
    def open(storage: Location) -> "Private":
        """The storage's private folder, with a new key the first time. The caller holds the lease."""
        folder, key_file = storage / FOLDER, storage / KEY
        if not key_file.exists():
            if any(_has_results(place) for place in (folder / "splits", storage / "cohorts", storage / "runs")):
                raise CxrError(f"{key_file} is missing, and without it earlier patients would change split. {RESTORE}")
            _restrict(folder)
            key_file.write_bytes(secrets.token_bytes(KEY_BYTES))
        if len(key := key_file.read_bytes()) != KEY_BYTES:
            raise CxrError(f"{key_file} is damaged. {RESTORE}")
        return Private(folder, key)

    def pseudonym(self, *identity: str) -> str:
        return hmac.digest(self.key, json.dumps(identity).encode(), "sha256").hex()[:16]

    def earlier_splits(self, settings: SplitSettings) -> dict[str, Split]:
        """What was drawn before with these settings, for any study in this storage."""
        file = self._splits(settings)
        return file.read_json() if file.exists() else {}

    def remember_splits(self, settings: SplitSettings, splits: dict[str, Split]) -> None:
        self._splits(settings).write_bytes(json.dumps(splits).encode())

    def _splits(self, settings: SplitSettings) -> Location:
        return self.folder / "splits" / f"{fingerprint(settings.model_dump(exclude={'folds'}))}.json"

    def tables(self, study: str) -> Location:
        """The folder of the tables that the study's latest ingest wrote."""
        return _tables(self.folder, study)


def review_folder(storage: Location, run: str) -> Location:
    if not (storage / FOLDER).exists():
        _restrict(storage / FOLDER)
    return storage / FOLDER / "reviews" / run


def source_paths(storage: Location, study: str) -> dict[str, str]:
    """By image id, its path within the centre's `images`, as the study's latest ingest found it."""
    try:
        text = (_tables(storage / FOLDER, study) / "files.csv").read_bytes().decode("utf-8-sig")
    except FileNotFoundError:
        return {}
    rows = sorted(csv.DictReader(io.StringIO(text, newline="")), key=lambda row: row["verdict"] == "kept")
    return {row["image_id"]: re.sub(r"^'(?=[=+@\t\r-])", "", row["path"]) for row in rows}


def _tables(folder: Location, study: str) -> Location:
    return folder / "studies" / file_name(study)


def _restrict(folder: Location) -> None:
    if folder.is_local:
        Path(folder.path).mkdir(parents=True, exist_ok=True)
        Path(folder.path).chmod(0o700)


@contextmanager
def cells_kept(storage: Location, study: str) -> Iterator[None]:
    """Write the cells that a sheet's error leaves out to the study's problems.csv, and say so in the error."""
    try:
        yield
    except SheetError as error:
        if not error.cells:
            raise
        try:
            if not (storage / FOLDER).exists():
                _restrict(storage / FOLDER)
            write_problems(folder := _tables(storage / FOLDER, study), error.cells)
        except OSError:  # the sheet's fault is still the one to show
            raise error from None
        raise InputError(f"{error}\nThe text of these cells is in {folder / PROBLEMS}.") from None


def write_problems(folder: Location, problems: Iterable[tuple[str, Problem]]) -> None:
    rows = ((centre, each.sheet, " ".join(map(str, each.rows)), each.kind, each.detail) for centre, each in problems)
    write_table(folder / PROBLEMS, ("centre", "sheet", "rows", "problem", "detail"), rows)


def _has_results(folder: Location) -> bool:
    return any(not file.path.startswith(".") for file in folder.files())


def write_table(file: Location, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    file.write_bytes(as_csv(headings, rows))


def as_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """CSV in which a spreadsheet finds no formula."""
    text = io.StringIO()
    writer = csv.writer(text)
    signs, lines = tuple("=+-@\t\r"), chain([headings], rows)
    writer.writerows([f"'{c}" if isinstance(c, str) and c.startswith(signs) else c for c in row] for row in lines)
    return text.getvalue().encode("utf-8-sig", "backslashreplace")
