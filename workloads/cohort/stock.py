"""A centre's files as they stand now, and what is already known of each."""

from collections.abc import Iterable
from dataclasses import dataclass

from workloads.cohort import private
from workloads.cohort.centre import Centre
from workloads.cohort.ledger import Ledger, Record
from workloads.errors import InputError
from workloads.storage import Entry, Location

SHEET = "a label or lesion sheet; nothing to mend"


@dataclass(frozen=True)
class Stock:
    ledger: Ledger
    files: list[Entry]  # sorted by path
    known: dict[str, Record]  # by path

    @staticmethod
    def take(ledger: Ledger, centres: Iterable[Centre]) -> "Stock":
        """Sheets among the images are never decoded, so that mending a label decodes nothing."""
        files = _list_files(ledger)
        stock = Stock(ledger, files, ledger.recall(files))
        sheets = {_below(ledger.images, s.file) for c in centres for s in (c.labels, c.lesions) if s}
        stock.add(Record(file, "skipped", SHEET) for file in files if file.path in sheets)
        return stock

    def add(self, records: Iterable[Record]) -> None:
        self.known.update((record.file.path, record) for record in records)

    def unread(self) -> tuple[Entry, ...]:
        return tuple(file for file in self.files if file.path not in self.known)

    def records(self) -> list[Record]:
        return [self.known[file.path] for file in self.files if file.path in self.known]


def _list_files(ledger: Ledger) -> list[Entry]:
    """Every file below the centre's folder, except what this storage, or any other in there, holds."""
    key, images = f"centres.{ledger.centre}.images", ledger.images
    if images == ledger.storage:
        raise InputError(f"{key} and storage are both {images}. Give the storage a folder of its own.")
    files = images.files()
    storages = tuple(f.path.removesuffix(private.KEY) for f in files if f.path.endswith(f"/{private.KEY}"))
    if inside := _below(images, ledger.storage):
        storages += (f"{inside}/",)
    files = [file for file in files if not file.path.startswith(storages)]
    if not files:
        cause = "is not a folder with files in it" if images.exists() else "does not exist"
        raise InputError(f"{key}: {images} {cause}. Name the folder that holds the images.")
    return files


def _below(folder: Location, place: Location) -> str | None:
    prefix = (folder / "").uri
    return place.uri.removeprefix(prefix) if place.uri.startswith(prefix) else None
