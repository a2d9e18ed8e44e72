"""One task of an ingest: read a group of files, store their pictures as a shard, and tell the ledger."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice, takewhile
from typing import NamedTuple

import numpy as np
import xxhash

from workloads.cohort import radiograph, shard
from workloads.cohort.archives import read_file
from workloads.cohort.burned_in import network_input
from workloads.cohort.isolation import Child, ReadFailed, file_bytes, read_or_die
from workloads.cohort.ledger import ERASED, FileRecord, FileStatus, Ledger, Picture, erased_among
from workloads.cohort.radiograph.reasons import INTERRUPTED, Aliases
from workloads.cohort.store import Address
from workloads.fingerprint import fingerprint
from workloads.storage import Entry

MAX_GROUP_FILES = 512
MAX_GROUP_PIXELS = 64 * 1024**2  # a task holds its coded pictures in memory, at about a byte a pixel
MAX_GROUP_BYTES = 2**29  # of source files, which bounds the work that a kill can undo
READ_AHEAD = 3


@dataclass(frozen=True)
class FileGroup:
    ledger: Ledger
    files: tuple[Entry, ...]


class Coded(NamedTuple):
    image_id: str
    header: radiograph.Header
    cell: bytes
    half: bytes | None


class Refused(NamedTuple):
    status: FileStatus
    reason: str
    aliases: Aliases


Readings = Mapping[Entry, Coded | Refused]


def divide(work: Sequence[FileGroup], workers: int) -> Iterator[FileGroup]:
    """Cut the work into large groups that shrink towards the end, so that the workers finish together."""
    remaining = sum(len(whole.files) for whole in work)
    for whole in work:
        largest = min(MAX_GROUP_FILES, MAX_GROUP_PIXELS // whole.ledger.image_size**2)
        start = 0
        while files := whole.files[start : start + max(min(largest, remaining // (2 * workers)), 2)]:
            files = within(files, MAX_GROUP_BYTES)
            yield FileGroup(whole.ledger, files)
            start += len(files)
            remaining -= len(files)


def within(files: tuple[Entry, ...], limit: int, least: int = 1) -> tuple[Entry, ...]:
    """The first files, up to `limit` bytes."""
    return files[: max(least, sum(total <= limit for total in accumulate(file.size for file in files)))]


def decode_group(group: FileGroup, isolate: bool = False) -> list[FileRecord]:
    """A decoder that crashes or hangs ends this process, unless each file is isolated in a child process."""
    return _store(group.ledger, read_isolated(group) if isolate else _read_here(group))


def read_isolated(group: FileGroup) -> Readings:
    with closing(Child()) as child:
        return {file: _reading(file, partial(child.call, _read, group.ledger, file)) for file in group.files}


def seconds_to_decode(group: FileGroup, limit: float) -> float:
    """For one file on one core: the median of as many as are read within `limit` seconds, and at least three."""
    seconds: list[float] = []
    with closing(Child()) as child:
        for file in takewhile(lambda _: len(seconds) < 3 or sum(seconds[1:]) < limit, group.files):
            started = time.monotonic()
            _reading(file, partial(child.call, _read, group.ledger, file))
            seconds.append(time.monotonic() - started)
    return float(np.median(seconds[1:] or 0))  # the first includes the child's start


def as_records(readings: Readings, addresses: Mapping[str, Address]) -> list[FileRecord]:
    return [
        FileRecord(file, "kept", picture=Picture(each.image_id, each.header, addresses[each.image_id]))
        if isinstance(each, Coded)
        else FileRecord(file, each.status, each.reason, aliases=each.aliases)
        for file, each in readings.items()
    ]


def _store(ledger: Ledger, readings: Readings) -> list[FileRecord]:
    ids = {file: each.image_id for file, each in readings.items() if isinstance(each, Coded)}
    erased = erased_among(ledger.storage, ids.values())
    readings = {**readings, **{file: Refused("skipped", ERASED, Aliases()) for file in ids if ids[file] in erased}}
    coded = [each for each in readings.values() if isinstance(each, Coded)]
    cells = {each.image_id: each.cell for each in coded}
    halves = {each.image_id: each.half for each in coded if each.half}
    # Named by content, so writing a shard again cannot change a published cohort.
    name = fingerprint([(i, xxhash.xxh3_64_hexdigest(cell), *[shard.HALF] * bool(halves)) for i, cell in cells.items()])
    path = f"{ledger.shards}/{name}.parquet"
    if cells:
        shard.write_shard(ledger.storage / path, cells, halves)
    records = as_records(readings, {image_id: Address(path, row) for row, image_id in enumerate(cells)})
    ledger.add(records)
    return records


def identify(pixels: np.ndarray) -> str:
    """A picture's image_id. It is the same when the values are multiplied up to fill a greater depth."""
    # A sparse look almost always shows that the values share no factor.
    if np.gcd.reduce(pixels[::61, ::67], axis=None) != 1:
        pixels = pixels // max(int(np.gcd.reduce(np.flatnonzero(np.bincount(pixels.ravel())))), 1)
    digest = xxhash.xxh3_128(repr(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()[:20]


def _read_here(group: FileGroup) -> Readings:
    """Fetch a few files ahead, so that a network's latency hides behind the decoding."""
    ledger, readings = group.ledger, {}
    with ThreadPoolExecutor(READ_AHEAD) as pool:
        fetches = (pool.submit(_fetch, ledger, file) for file in group.files)
        ahead = deque(islice(fetches, READ_AHEAD))
        for file in group.files:
            readings[file] = _reading(file, lambda: _code(ledger, ahead.popleft().result()))
            ahead.extend(islice(fetches, 1))
    return readings


def _fetch(ledger: Ledger, file: Entry) -> bytes:
    return file_bytes(ledger.images / file.path, file.size, lambda: read_file(ledger.images, file.path))


def _read(ledger: Ledger, file: Entry) -> Coded:
    return _code(ledger, _fetch(ledger, file))


def _code(ledger: Ledger, data: bytes) -> Coded:
    read = read_or_die(data, ledger.options)
    pixels = network_input(read.pixels, ledger.image_size, ledger.mask_text)
    half = shard.encode(shard.halve(pixels)) if ledger.image_size >= shard.HALVED_FROM else None
    return Coded(identify(read.pixels), read.header, shard.encode(pixels), half)


def _reading(file: Entry, read: Callable[[], Coded]) -> Coded | Refused:
    """A fault of the machine says nothing of the file, so it stops the job and leaves no file out."""
    try:
        return read()
    except ReadFailed as error:
        raise ReadFailed(str(error), file.path) from None
    except radiograph.Rejected as rejected:
        if rejected.reason == INTERRUPTED:
            raise ReadFailed("its reader was killed or failed, probably for lack of memory", file.path) from None
        return Refused(rejected.status, rejected.reason, rejected.aliases)
