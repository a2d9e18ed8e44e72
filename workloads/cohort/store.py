"""A published cohort: an index of cases, pointing into the storage's shared picture shards.

The manifest is written last, and a cohort is never changed afterwards.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from workloads.cohort import shard
from workloads.cohort.cache import cached
from workloads.cohort.case import Case, Lesion
from workloads.errors import CxrError, Damaged, InputError, require_format
from workloads.fingerprint import fingerprint
from workloads.storage import Location

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
INDEX = "index.parquet"

_LESION = pa.struct(
    {"finding": pa.string()}
    | dict.fromkeys(("left", "top", "right", "bottom", "size_mm"), pa.float64())
    | {"outline": pa.binary()}
)
_SCHEMA = pa.schema(
    dict.fromkeys(("image_id", "patient", "centre", "split", "vendor", "view", "sex", "shard"), pa.string())
    | dict.fromkeys(("rows", "columns", "age", "row_group"), pa.int32())
    | {"labels": pa.list_(pa.bool_()), "lesions": pa.list_(_LESION), "burned_in": pa.bool_()}
)
_CASE_FIELDS = [each.name for each in fields(Case)]


class Address(NamedTuple):
    """Where a picture is stored."""

    shard: str  # relative to the storage
    row_group: int


@dataclass(frozen=True, eq=False)
class Cohort:
    location: Location
    fingerprint: str  # of all that training depends on; the same in any storage
    findings: tuple[str, ...]
    centres: tuple[str, ...]
    image_size: int
    synthetic: tuple[str, ...]  # the centres whose images are made up
    summary: dict[str, Any] = field(repr=False)
    cases: tuple[Case, ...] = field(repr=False)  # sorted by image_id
    addresses: Mapping[str, Address] = field(repr=False)  # by image_id

    @staticmethod
    def draft(
        storage: Location,
        cases: Iterable[Case],
        addresses: Mapping[str, Address],
        *,
        findings: Sequence[str],
        centres: Sequence[str],
        image_size: int,
        synthetic: Sequence[str] = (),
        summary: dict[str, Any] | None = None,
        reader_version: int = 0,
    ) -> "Cohort":
        """A cohort that can be read at once, and opened by others after `publish`."""
        cases = tuple(sorted(cases, key=lambda case: case.image_id))
        content = fingerprint(reader_version, findings, centres, image_size, synthetic, _portable(cases))
        # The same cases can come with another summary or from other shards, and nothing is overwritten.
        edition = fingerprint(summary, [(case.patient, addresses[case.image_id]) for case in cases])
        return Cohort(
            location=storage / "cohorts" / f"{content}-{edition[:8]}",
            fingerprint=content,
            findings=tuple(findings),
            centres=tuple(centres),
            image_size=image_size,
            synthetic=tuple(synthetic),
            summary=summary or {},
            cases=cases,
            addresses=addresses,
        )

    @staticmethod
    def open(location: Location) -> "Cohort":
        try:
            manifest = (file := location / MANIFEST).read_json()
            require_format(manifest.pop("format_version"), FORMAT_VERSION, location)
            cases, addresses = _read_index(file := location / INDEX)
        except FileNotFoundError:
            raise InputError(f"{location} holds no cohort. `cxr ingest` makes one.") from None
        except ValueError as error:
            raise Damaged(f"{file} is damaged. The command that made it writes it again.") from error
        manifest |= {name: tuple(manifest[name]) for name in ("findings", "centres", "synthetic")}
        return Cohort(location, cases=cases, addresses=addresses, **manifest)

    @staticmethod
    def all_in(storage: Location) -> Iterator["Cohort"]:
        for file in (storage / "cohorts").files():
            if file.path.endswith(f"/{MANIFEST}"):
                with suppress(CxrError):
                    yield Cohort.open((storage / "cohorts" / file.path).parent)

    @cached_property
    def has_pictures(self) -> bool:
        """Whether every shard that it points into is still stored."""
        return all(address.shard in self._stored_shards for address in self.addresses.values())

    @cached_property
    def _stored_shards(self) -> set[str]:
        storage = self.location.parent.parent
        folders = {address.shard.rpartition("/")[0] for address in self.addresses.values()}
        return {f"{folder}/{file.path}".lstrip("/") for folder in folders for file in (storage / folder).files()}

    def with_stored_pictures(self) -> "Cohort":
        """Where its shards were deleted, it points at the same pictures in those of a later ingest, if there are."""
        if self.has_pictures:
            return self
        addresses = dict(self.addresses)
        for other in Cohort.all_in(self.location.parent.parent):
            if other.image_size == self.image_size:
                addresses |= {i: at for i, at in other.addresses.items() if at.shard in other._stored_shards}
        return replace(self, addresses={case.image_id: addresses[case.image_id] for case in self.cases})

    @property
    def is_published(self) -> bool:
        """False too where a file is damaged, so that the next ingest writes it again."""
        try:
            return len(Cohort.open(self.location).cases) == len(self.cases)
        except CxrError:
            return False

    def publish(self) -> None:
        columns = {name: [getattr(case, name) for case in self.cases] for name in _CASE_FIELDS}
        columns["lesions"] = [[_values(lesion) for lesion in case.lesions] for case in self.cases]
        for i, name in enumerate(Address._fields):
            columns[name] = [self.addresses[case.image_id][i] for case in self.cases]
        with (self.location / INDEX).writing() as sink:
            pq.write_table(pa.table(columns, _SCHEMA), sink, compression="zstd", write_page_checksum=True)
        described = ("fingerprint", "findings", "centres", "image_size", "synthetic", "summary")
        manifest = {"format_version": FORMAT_VERSION} | {name: getattr(self, name) for name in described}
        (self.location / MANIFEST).write_json(manifest)

    def pixels(self, case: Case) -> np.ndarray:
        """The picture as image_size x image_size uint16, bone bright. Safe to call from many threads."""
        return self.fetch(case)()

    def fetch(self, case: Case, half: bool = False) -> Callable[[], np.ndarray]:
        """Read the picture, or its copy at half the side. What is returned decodes it, which needs no storage."""
        path, row_group = self.addresses[case.image_id]
        file = self.location.parent.parent / path
        try:
            is_stored = half and shard.has_halves(file)
            read = partial(shard.read_cell, file, row_group, shard.HALF if is_stored else shard.FULL)
            cell = read() if file.is_local else cached(f"{file}#{row_group}{'#half' * is_stored}", read)
        except (OSError, pa.ArrowInvalid) as error:
            is_lasting = isinstance(error, FileNotFoundError | pa.ArrowInvalid) or "checksum" in str(error).lower()
            raise (Damaged if is_lasting else CxrError)(
                f"Cannot read a picture from {file}: {error}. If that file is damaged, delete it and ingest again."
            ) from error
        decode = partial(shard.decode, cell, self.image_size // 2 if is_stored else self.image_size)
        return decode if half == is_stored else lambda: shard.halve(decode())


def _values(lesion: Lesion) -> tuple[Any, ...]:
    return tuple(getattr(lesion, name) for name in _LESION.names)


def _portable(cases: Sequence[Case]) -> list[list[Any]]:
    """The cases as JSON, with patients numbered in place of pseudonyms, which differ between storages."""
    numbers: dict[str, int] = {}
    plain = [name for name in _CASE_FIELDS if name not in ("patient", "lesions")]
    return [
        [
            numbers.setdefault(case.patient, len(numbers)),
            [(*_values(lesion)[:-1], (lesion.outline or b"").hex()) for lesion in case.lesions],
            *(getattr(case, name) for name in plain),
        ]
        for case in cases
    ]


def _read_index(file: Location) -> tuple[tuple[Case, ...], dict[str, Address]]:
    data = pa.BufferReader(file.read_bytes())
    try:
        columns = pq.ParquetFile(data, page_checksum_verification=True).read(use_threads=False).to_pydict()
    except OSError as error:  # Arrow's word for a bad page
        raise ValueError(error) from error
    columns["labels"] = map(tuple, columns["labels"])
    columns["lesions"] = (tuple(Lesion(**lesion) for lesion in lesions) for lesions in columns["lesions"])
    cases = tuple(map(Case, *(columns[name] for name in _CASE_FIELDS)))
    addresses = map(Address, columns["shard"], columns["row_group"])
    return cases, dict(zip(columns["image_id"], addresses, strict=True))
