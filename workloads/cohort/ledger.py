"""What each of a centre's files was found to be, so that none is decoded twice.

Each group of files adds a part once its pictures are stored, so a killed ingest keeps every finished group.
"""

import json
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass, fields
from typing import Any, Literal, NamedTuple

from workloads.cohort import private
from workloads.cohort.radiograph import READER_VERSION, Header, ReadOptions
from workloads.cohort.radiograph.reasons import Aliases
from workloads.cohort.store import Address
from workloads.fingerprint import fingerprint
from workloads.storage import UNFINISHED, Entry, Location, file_name

FileStatus = Literal["kept", "skipped", "quarantined"]
STATUSES: tuple[FileStatus, ...] = ("kept", "skipped", "quarantined")
ERASED = "its patient was erased from this storage; remove the file, and its rows from the sheets"
ERASED_IMAGES = f"{private.FOLDER}/erasures/images.json"  # as hashes of their ids

_HEADER_FIELDS = [each.name for each in fields(Header)]


class Picture(NamedTuple):
    image_id: str
    header: Header
    address: Address


class FileRecord(NamedTuple):
    """What came of reading one file. No label, and no other file, has a say in it."""

    file: Entry
    status: FileStatus
    reason: str = ""
    picture: Picture | None = None  # of a kept file
    aliases: Aliases = Aliases()  # of any other


@dataclass(frozen=True)
class Ledger:
    """The records of one folder, read in one way."""

    storage: Location
    centre: str
    images: Location
    options: ReadOptions
    image_size: int
    mask_text: bool = False

    @property
    def parts(self) -> Location:
        how = astuple(self.options), self.image_size, self.mask_text, READER_VERSION
        reading = fingerprint(self.centre, self.images.uri, *how)
        return self.storage / private.FOLDER / "ledger" / reading

    @property
    def shards(self) -> str:
        """The folder of the pictures, relative to the storage."""
        return f"pixels/size={self.image_size}/centre={file_name(self.centre)}"

    def add(self, records: Iterable[FileRecord]) -> None:
        write_part(self.parts / f"{uuid.uuid4().hex}.json", records)

    def records(self) -> Iterator[FileRecord]:
        """All that it holds, also of files that have changed since."""
        parts = [part for part in self._parts() if part.name.endswith(".json")]
        with ThreadPoolExecutor(16) as pool:
            yield from (record for records in pool.map(read_part, parts) for record in records)

    def stored_shards(self) -> set[str]:
        return {f"{self.shards}/{shard.path}" for shard in (self.storage / self.shards).files()}

    def compact(self, records: Iterable[FileRecord]) -> None:
        """Replace the parts with one that holds `records`, and clear away what killed writers left."""
        if len(parts := self._parts()) > 1:
            self.add(records)
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(Location.delete, parts))
        for shard in (self.storage / self.shards).files():
            if shard.path.endswith(UNFINISHED):
                (self.storage / self.shards / shard.path).delete()

    def _parts(self) -> list[Location]:
        folder = self.parts
        return [folder / part.path for part in folder.files()]


def read_part(part: Location) -> list[FileRecord]:
    try:
        return list(map(_from_row, json.loads(part.read_bytes())))
    except ValueError:
        return []  # it is damaged, so its files are decoded again


def write_part(part: Location, records: Iterable[FileRecord]) -> None:
    part.write_bytes(json.dumps([_as_row(record) for record in records]).encode())


def erased_among(storage: Location, image_ids: Iterable[str]) -> set[str]:
    """The pictures that must not come back, should their files still be among a centre's."""
    erased = _erased(storage)
    return {image_id for image_id in image_ids if fingerprint(image_id) in erased}


def remember_erased(storage: Location, image_ids: Iterable[str]) -> None:
    (storage / ERASED_IMAGES).write_json(sorted(_erased(storage).union(map(fingerprint, image_ids))))


def _erased(storage: Location) -> set[str]:
    return set(file.read_json()) if (file := storage / ERASED_IMAGES).exists() else set()


def _as_row(record: FileRecord) -> list[Any]:
    row = [record.file.path, record.file.size, record.file.modified_ns, record.status, record.reason]
    if picture := record.picture:
        return [*row, picture.image_id, [getattr(picture.header, name) for name in _HEADER_FIELDS], picture.address]
    return [*row, *record.aliases]


def _from_row(row: list[Any]) -> FileRecord:
    path, size, modified_ns, status, reason, *stored = row
    file = Entry(path, size, modified_ns)
    if status != "kept":
        return FileRecord(file, status, reason, aliases=Aliases(*stored))
    image_id, values, address = stored
    values = [tuple(value) if isinstance(value, list) else value for value in values]
    return FileRecord(file, status, reason, Picture(image_id, Header(*values), Address(*address)))
