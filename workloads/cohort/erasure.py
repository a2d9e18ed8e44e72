"""Find one patient in a storage, and take them out of its shards, cohorts and private folder.

Guarantee: after each write every cohort opens, and every other patient's picture is where its index says.
"""

import csv
import json
import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from io import BytesIO, StringIO

import pyarrow as pa
import pyarrow.parquet as pq

from workloads.cohort import shard
from workloads.cohort.identity import ANONYMOUS
from workloads.cohort.ledger import FileRecord, read_part, write_part
from workloads.cohort.private import FOLDER, Private, write_table
from workloads.cohort.sheets.words import person
from workloads.cohort.store import INDEX, MANIFEST, Address
from workloads.errors import Damaged, InputError
from workloads.fingerprint import fingerprint
from workloads.storage import Location, file_name

LONGEST_NUMBER = 20  # digits, with the zeros that a spreadsheet drops
TELLING = 5  # characters, from which an id in a path is no coincidence
DRAFT = r"(.*/)?\.[0-9a-f]{32}\.unfinished"
SHARD = re.compile(r"size=\d+/centre=[^/]+/[0-9a-f]{16}\.parquet")
# By top folder, what goes whoever it is of, with half-written files. The next ingest, review or run makes it again.
REMADE = {
    FOLDER: r"studies/[^/]+/(problems\.csv|unreadable\.csv|doubtful/[^/]+\.png)|reviews/.*",
    "features": r"[^/]+/[^/]+\.parquet",
} | dict.fromkeys(("pixels", "cohorts", "runs", "scores"), "")

Owners = frozenset[tuple[str, str, str]]  # rows of centre, pseudonym and image id
Write = Callable[[Location, bytes], None]


@dataclass(frozen=True)
class Person:
    centres: Set[str]  # as their folders are named
    pseudonyms: Set[str]
    images: Set[str]
    files: Set[str]  # paths within their centres' folders

    @property
    def ids(self) -> Set[str]:
        return self.pseudonyms | self.images


def read_columns(file: Location, names: Sequence[str] | None = None) -> pa.Table:
    data = pa.BufferReader(file.read_bytes())
    try:
        return pq.ParquetFile(data, page_checksum_verification=True).read(names, use_threads=False)
    except (OSError, ValueError) as error:
        raise Damaged(f"{file} is damaged. Restore or delete it, and run the same command.") from error


def without(table: pa.Table, images: Set[str]) -> pa.Table:
    return table.filter(pa.array([each not in images for each in table["image_id"].to_pylist()], pa.bool_()))


def as_parquet(table: pa.Table) -> bytes:
    pq.write_table(table, sink := BytesIO(), compression="zstd", write_page_checksum=True)
    return sink.getvalue()


class Records:
    """All that says whose a picture is, and where."""

    def __init__(self, storage: Location) -> None:
        self._storage, self._private = storage, storage / FOLDER
        self._indexes = [file for top in ("cohorts", "runs") for file in _matching(storage / top, f"[^/]+/{INDEX}")]
        self._ledger = {part: read_part(part) for part in _matching(self._private / "ledger", r".*\.json")}
        self._tables = {file: _read_csv(file) for file in _matching(self._private, r"studies/[^/]+/files\.csv")}
        self._splits = {file: file.read_json() for file in _matching(self._private / "splits", r".*\.json")}
        # By ledger. One that holds no picture may be any centre's.
        self._centres = {part.parent: _centre(each) for part, each in self._records() if each.picture}

    def _records(self) -> Iterator[tuple[Location, FileRecord]]:
        return ((part, record) for part, records in self._ledger.items() for record in records)

    def find(self, given: str, centre: str | None) -> Person | None:
        """By the hospital's id, a pseudonym or an image id. Refuses an id that stands for several people."""
        tables = self._owners()
        rows = {row for table in tables for row in table}
        groups = [each for each in self._matches(given, tables) if not centre or file_name(centre) in each.centres]
        # A pseudonym with no image is most likely a second name of one that has.
        if len(people := _joined([each for each in groups if each.images] or groups)) > 1:
            each_of = (f"{min(each.pseudonyms or each.images)} at {min(each.centres)}" for each in people[:10])
            raise InputError(
                f"That id stands for {len(people)} patients: {', '.join(each_of)}. Name one with --centre, or give "
                "their pseudonym. private/studies/*/files.csv has each file's."
            )
        if not people:
            return None
        found = self._with_unlabelled(people[0], given, {image for _, _, image in rows})
        others = {owner for _, owner, image in rows if image not in found.images}
        aliases = {owner for _, owner, image in rows if image in found.images} - others
        return replace(found, pseudonyms=found.pseudonyms | aliases)

    def _owners(self) -> set[Owners]:
        """Each different table. They are kept apart, since a sheet's ids may have been renumbered between two."""
        columns = (read_columns(index, ["centre", "patient", "image_id"]).to_pydict() for index in self._indexes)
        tables = {frozenset(zip(*each.values(), strict=True)) for each in columns}
        for table in self._tables.values():
            tables.add(frozenset((row["centre"], row["patient"], row["image_id"]) for row in table if row["patient"]))
        return tables

    def _matches(self, given: str, tables: Set[Owners]) -> Iterator[Person]:
        rows = {row for table in tables for row in table}
        tagged = {
            (_centre(record), record.picture.image_id)
            for _, record in self._records()
            if record.picture and person(record.picture.header.patient_id or "") == person(given)
        }
        spelt = self._pseudonyms(given, {name for name, _, _ in rows} | set(self._centres.values()))
        matched = {(file_name(at), owner) for at, owner, image in rows if given in (owner, image) or owner in spelt}
        matched |= {(file_name(at), owner) for at, owner, image in rows if tagged and (file_name(at), image) in tagged}
        for at in {at for at, _ in tagged} - {at for at, _ in matched}:
            yield Person({at}, set(), {image for place, image in tagged if place == at}, set())
        # Their cohorts may all have been deleted, while shards and models still know them.
        remembered = {key.removesuffix("/train") for splits in self._splits.values() for key in splits}
        matched |= {(file_name(at), each) for each, at in spelt.items() if each in remembered}
        yield from (Person({at}, {owner}, _images_of(owner, tables), set()) for at, owner in sorted(matched))

    def skipped_files(self, centres: Set[str], hashed: Set[str]) -> Person:
        """What an ingest has noted of an erased patient's files, which were still there."""
        paths = (each.file.path for part, each in self._records() if not each.picture and self._is_at(part, centres))
        return Person(centres, set(), set(), {path for path in paths if fingerprint(path) in hashed})

    def _pseudonyms(self, given: str, centres: Set[str]) -> dict[str, str]:
        """Each with its centre. One is made from the id as a sheet or file first spelt it."""
        private, plain = Private.open(self._storage), given.lstrip("0") or given
        spellings = {given, given.upper(), given.lower(), *(plain.zfill(n) for n in range(LONGEST_NUMBER + 1))}
        return {private.pseudonym(centre, each): centre for centre in centres for each in spellings}

    def _with_unlabelled(self, found: Person, given: str, owned: Set[str]) -> Person:
        """Add the files that are in no cohort, such as laterals, by any identifier that nobody else has."""
        records = [each for part, each in self._records() if self._is_at(part, found.centres)]
        theirs, others = {("patient", person(given))}, set[tuple[str, str]]()
        for record in records:
            if record.picture and ((image := record.picture.image_id) in owned or image in found.images):
                (theirs if image in found.images else others).update(_identifiers(record))
        theirs -= others
        in_path = re.compile(rf"(?<![^\W_]){re.escape(given)}(?![^\W_])", re.IGNORECASE)

        def is_theirs(record: FileRecord) -> bool:
            if record.picture and ((image := record.picture.image_id) in owned or image in found.images):
                return image in found.images
            return bool(theirs & _identifiers(record) or (len(given) >= TELLING and in_path.search(record.file.path)))

        files = list(filter(is_theirs, records))
        images = found.images | {each.picture.image_id for each in files if each.picture}
        return Person(found.centres, found.pseudonyms, images, {each.file.path for each in files})

    def _is_at(self, part: Location, centres: Set[str]) -> bool:
        return part.parent not in self._centres or self._centres[part.parent] in centres

    def erase(self, erased: Person, write: Write) -> None:
        """Shards are written anew before anything points to them, and the old ones are deleted after nothing does."""
        ledger = {
            part: [each for each in records if self._stays(part, each, erased)]
            for part, records in self._ledger.items()
        }
        live = {each.picture.address for kept in ledger.values() for each in kept if each.picture}
        for index in self._indexes:
            live.update(_addresses(without(read_columns(index, ["image_id", *Address._fields]), erased.images)))
        moved, old_shards = self._rewrite_shards(live)
        for index in self._indexes:
            _rewrite_index(index, erased, moved, write)
        for part, kept in ledger.items():
            now = [_moved(record, moved) for record in kept]
            if not now:  # a damaged part holds nothing that can be read, but may still name them
                part.delete()
            elif now != self._ledger[part]:
                write_part(part, now)
        for file in old_shards:
            file.delete()
        self._erase_private(erased)
        for top, pattern in REMADE.items():
            for file in _matching(self._storage / top, f"{pattern}|{DRAFT}"):
                file.delete()

    def _stays(self, part: Location, record: FileRecord, erased: Person) -> bool:
        if record.picture:
            return record.picture.image_id not in erased.images
        return not (record.file.path in erased.files and self._is_at(part, erased.centres))

    def _rewrite_shards(self, live: Set[Address]) -> tuple[dict[Address, Address], list[Location]]:
        """Drop every picture that nothing points to. One whose file was removed earlier no longer says whose it is."""
        rows = defaultdict(list)
        for address in sorted(live):
            rows[address.shard].append(address.row_group)
        moved, old = dict[Address, Address](), []
        for file in _matching(self._storage / "pixels", SHARD.pattern):
            kept = rows[path := file.uri.removeprefix(f"{self._storage}/")]
            if kept and _count_pictures(file) == len(kept):
                continue
            new = f"{path.rpartition('/')[0]}/{uuid.uuid4().hex[:16]}.parquet"  # never one that a killed erasure left
            if kept:
                _copy_pictures(file, kept, self._storage / new)
            moved |= {Address(path, row): Address(new, place) for place, row in enumerate(kept)}
            old.append(file)
        return moved, old

    def _erase_private(self, erased: Person) -> None:
        for file, table in self._tables.items():
            kept = [row for row in table if not _names(row, erased)]
            if len(kept) < len(table):
                write_table(file, list(table[0]), (list(row.values()) for row in kept))
        for file, splits in self._splits.items():
            if gone := splits.keys() & {*erased.ids, *(f"{each}/train" for each in erased.pseudonyms)}:
                file.write_json({key: split for key, split in splits.items() if key not in gone})


def _matching(folder: Location, pattern: str) -> list[Location]:
    return [folder / file.path for file in folder.files() if re.fullmatch(pattern, file.path)]


def _read_csv(file: Location) -> list[dict[str, str]]:
    return list(csv.DictReader(StringIO(file.read_bytes().decode("utf-8-sig"), newline="")))


def _names(row: Mapping[str, str], erased: Person) -> bool:
    here = file_name(row["centre"].removeprefix("'")) in erased.centres
    return row["image_id"] in erased.images or (
        here and bool({row["path"], row["path"].removeprefix("'")} & erased.files)
    )


def _centre(record: FileRecord) -> str:
    return record.picture.address.shard.split("/")[-2].removeprefix("centre=") if record.picture else ""


def _identifiers(record: FileRecord) -> set[tuple[str, str]]:
    header = record.picture.header if record.picture else None
    named = header or record.aliases
    values = {"patient": header and header.patient_id, "study": named.study_uid, "accession": named.accession}
    return {(kind, person(value)) for kind, value in values.items() if value and not ANONYMOUS.fullmatch(value)}


def _images_of(pseudonym: str, tables: Set[Owners]) -> set[str]:
    """Also those that any table gives to the same person under another pseudonym."""
    own = {image for table in tables for _, owner, image in table if owner == pseudonym}
    images = set(own)
    for table in tables:
        owners = {owner for _, owner, image in table if image in own}
        images.update(image for _, owner, image in table if owner in owners)
    return images


def _joined(groups: Sequence[Person]) -> list[Person]:
    """Those who share a picture are one person."""
    people: list[Person] = []
    for group in groups:
        for same in [each for each in people if each.ids & group.ids]:
            people.remove(same)
            group = Person(
                group.centres | same.centres, group.pseudonyms | same.pseudonyms, group.images | same.images, set()
            )
        people.append(group)
    return people


def _count_pictures(file: Location) -> int:
    try:
        return pq.read_metadata(file.path, filesystem=file.filesystem).num_row_groups
    except pa.ArrowInvalid as error:
        raise Damaged(f"{file} is damaged. Delete it, and run the same command.") from error


def _copy_pictures(source: Location, rows: Sequence[int], target: Location) -> None:
    table = read_columns(source).take(rows).to_pydict()
    image_ids = table.pop("image_id")
    shard.write_shard(target, *(dict(zip(image_ids, cells, strict=True)) for cells in table.values()))


def _addresses(table: pa.Table) -> list[Address]:
    return list(map(Address, table["shard"].to_pylist(), table["row_group"].to_pylist()))


def _moved(record: FileRecord, moved: Mapping[Address, Address]) -> FileRecord:
    if record.picture and record.picture.address in moved:
        return record._replace(picture=record.picture._replace(address=moved[record.picture.address]))
    return record


def _rewrite_index(index: Location, erased: Person, moved: Mapping[Address, Address], write: Write) -> None:
    table = without(before := read_columns(index), erased.images)
    addresses = [moved.get(each, each) for each in _addresses(table)]
    if len(table) < len(before):
        for sheet in _matching(index.parent / "contact", r"[^/]+\.png"):
            sheet.delete()
        if (manifest := index.parent / MANIFEST).exists():
            # It is no longer the cohort that any stored work was made from.
            described = manifest.read_json()
            write(
                manifest,
                json.dumps(described | {"fingerprint": fingerprint(described["fingerprint"], len(table))}).encode(),
            )
    elif addresses == _addresses(table):
        return
    for position, name in enumerate(Address._fields):
        column = pa.array([each[position] for each in addresses], table[name].type)
        table = table.set_column(table.column_names.index(name), name, column)
    write(index, as_parquet(table))
