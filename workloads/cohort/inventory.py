"""A centre's files as they stand now, and what is already known of each."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from workloads.cohort import private
from workloads.cohort.archives import list_files
from workloads.cohort.centre import Centre
from workloads.cohort.ledger import FileRecord, Ledger
from workloads.cohort.radiograph.reasons import PASSING
from workloads.errors import InputError
from workloads.storage import Entry, Location

SHEET = "a label or lesion sheet; nothing to fix"


@dataclass(frozen=True)
class Inventory:
    ledger: Ledger
    files: list[Entry]  # sorted by path
    known: dict[str, FileRecord]  # by path
    kept_before: set[str]  # the paths that gave a picture at an earlier ingest

    @staticmethod
    def take(ledger: Ledger, centres: Iterable[Centre]) -> "Inventory":
        """Sheets among the images are never decoded, so that correcting a label decodes nothing."""
        inventory = Inventory(ledger, _list_files(ledger), {}, set())
        inventory.recall()
        sheets = {_below(ledger.images, file) for centre in centres for file in centre.sheet_files}
        inventory.add(FileRecord(file, "skipped", SHEET) for file in inventory.files if file.path in sheets)
        return inventory

    def recall(self, just_read: bool = False) -> None:
        """Take the ledger's records of the files that have not changed and whose pictures are still stored.

        A reason that may pass counts only in the ingest that met it.
        """
        current, stored = set(self.files), self.ledger.stored_shards()
        for record in self.ledger.records():
            if record.picture:
                self.kept_before.add(record.file.path)
            if record.file not in current or (record.picture and record.picture.address.shard not in stored):
                continue
            if record.reason not in PASSING:
                self.known[record.file.path] = record
            elif just_read:
                self.known.setdefault(record.file.path, record)

    def add(self, records: Iterable[FileRecord]) -> None:
        self.known.update((record.file.path, record) for record in records)

    def unread(self) -> tuple[Entry, ...]:
        return tuple(file for file in self.files if file.path not in self.known)

    def records(self) -> list[FileRecord]:
        return [self.known[file.path] for file in self.files if file.path in self.known]

    def lost(self) -> list[FileRecord]:
        """The files and folders that gave a picture before, and now cannot be read for a reason that may pass."""
        if not (unreadable := [each for each in self.records() if each.reason in PASSING]):
            return []
        held = self.kept_before | {str(folder) for path in self.kept_before for folder in PurePosixPath(path).parents}
        return [each for each in unreadable if each.file.path in held]


def _list_files(ledger: Ledger) -> list[Entry]:
    """Every file below the centre's folder, except what this storage, or any other in there, holds."""
    key, images = f"centres.{ledger.centre}.images", ledger.images
    if images == ledger.storage:
        raise InputError(f"{key} and storage are both {images}. Give the storage a folder of its own.")
    files = list_files(images)
    storages = tuple(f.path.removesuffix(private.KEY) for f in files if f.path.endswith(f"/{private.KEY}"))
    if inside := _below(images, ledger.storage):
        storages += (f"{inside}/",)
    files = [file for file in files if not file.path.startswith(storages)]
    if not files:
        cause = "is not a folder with files in it" if images.exists() else "does not exist"
        raise InputError(f"{key}: {images} {cause}. Name the folder or ZIP that holds the images.")
    return files


def _below(folder: Location, place: Location) -> str | None:
    prefix = (folder / "").uri
    return place.uri.removeprefix(prefix) if place.uri.startswith(prefix) else None
