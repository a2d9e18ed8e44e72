"""One task of an ingest: read a batch of files, store their pictures as a shard, and tell the ledger."""

import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np
import xxhash

from workloads.cohort import radiograph, shard
from workloads.cohort.isolation import Child, Died, file_bytes, read_or_die
from workloads.cohort.ledger import Ledger, Picture, Record, Verdict
from workloads.cohort.radiograph.verdicts import Aliases
from workloads.cohort.store import Address
from workloads.errors import CxrError
from workloads.fingerprint import fingerprint
from workloads.storage import UNFINISHED, Entry

MAX_BATCH_FILES = 512
MAX_BATCH_PIXELS = 64 * 1024**2  # a task holds its coded pictures in memory, at about a byte a pixel
MAX_BATCH_BYTES = 2**29  # of source files, which bounds the work that a kill can undo
MAX_ATTEMPTS = 5
READ_AHEAD = 3


@dataclass(frozen=True)
class Batch:
    ledger: Ledger
    files: tuple[Entry, ...]
    name: str = field(default_factory=lambda: uuid.uuid4().hex)


class Coded(NamedTuple):
    image_id: str
    header: radiograph.Header
    cell: bytes


class Refused(NamedTuple):
    verdict: Verdict
    reason: str
    aliases: Aliases


Outcomes = Mapping[Entry, Coded | Refused]


def divide(work: Sequence[Batch], workers: int) -> Iterator[Batch]:
    """Cut the work into large batches that shrink towards the end, so that the workers finish together."""
    remaining = sum(len(whole.files) for whole in work)
    for whole in work:
        largest = min(MAX_BATCH_FILES, MAX_BATCH_PIXELS // whole.ledger.image_size**2)
        start = 0
        while files := whole.files[start : start + max(min(largest, remaining // (2 * workers)), 2)]:
            files = within(files, MAX_BATCH_BYTES)
            yield Batch(whole.ledger, files)
            start += len(files)
            remaining -= len(files)


def within(files: tuple[Entry, ...], limit: int, least: int = 1) -> tuple[Entry, ...]:
    """The first files, up to `limit` bytes."""
    return files[: max(least, sum(total <= limit for total in accumulate(file.size for file in files)))]


def decode_batch(batch: Batch) -> list[Record]:
    """A decoder that crashes or hangs takes this process with it. The next attempt sees that, and takes care."""
    tally = batch.ledger.parts / f"{batch.name}{UNFINISHED}"
    attempts = tally.read_json() if tally.exists() else 0
    if attempts >= MAX_ATTEMPTS:
        raise CxrError(f"{attempts} workers died on one batch, probably for lack of memory")
    tally.write_json(attempts + 1)
    return _store(batch.ledger, read_apart(batch)) if attempts else _decode_here(batch)


def decode_in(child: Child, batch: Batch) -> list[Record]:
    """As `decode_batch`, where no Ray stands by to make the next attempt."""
    try:
        return child.call_once(_decode_here, batch)
    except Died:
        return _store(batch.ledger, _read_singly(child, batch))


def read_apart(batch: Batch) -> Outcomes:
    with closing(Child()) as child:
        return _read_singly(child, batch)


def as_records(outcomes: Outcomes, addresses: Mapping[str, Address]) -> list[Record]:
    return [
        Record(file, "kept", picture=Picture(each.image_id, each.header, addresses[each.image_id]))
        if isinstance(each, Coded)
        else Record(file, each.verdict, each.reason, aliases=each.aliases)
        for file, each in outcomes.items()
    ]


def _store(ledger: Ledger, outcomes: Outcomes) -> list[Record]:
    cells = {each.image_id: each.cell for each in outcomes.values() if isinstance(each, Coded)}
    # Named by content, so writing a shard again cannot change a published cohort.
    name = fingerprint([(image_id, xxhash.xxh3_64_hexdigest(cell)) for image_id, cell in cells.items()])
    path = f"{ledger.shards}/{name}.parquet"
    if cells:
        shard.write_shard(ledger.storage / path, cells)
    records = as_records(outcomes, {image_id: Address(path, row) for row, image_id in enumerate(cells)})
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


def _decode_here(batch: Batch) -> list[Record]:
    """Fetch a few files ahead, so that a network's latency hides behind the decoding."""
    ledger, outcomes = batch.ledger, {}
    with ThreadPoolExecutor(READ_AHEAD) as pool:
        fetches = (pool.submit(file_bytes, ledger.images / file.path, file.size) for file in batch.files)
        ahead = deque(islice(fetches, READ_AHEAD))
        for file in batch.files:
            outcomes[file] = _outcome(lambda: _code(ledger, ahead.popleft().result()))
            ahead.extend(islice(fetches, 1))
    return _store(ledger, outcomes)


def _read_singly(child: Child, batch: Batch) -> Outcomes:
    return {file: _outcome(partial(child.call, _read, batch.ledger, file)) for file in batch.files}


def _read(ledger: Ledger, file: Entry) -> Coded:
    return _code(ledger, file_bytes(ledger.images / file.path, file.size))


def _code(ledger: Ledger, data: bytes) -> Coded:
    read = read_or_die(data, ledger.polarity)
    cell = shard.encode(radiograph.resize(read.pixels, ledger.image_size))
    return Coded(identify(read.pixels), read.header, cell)


def _outcome(read: Callable[[], Coded]) -> Coded | Refused:
    try:
        return read()
    except radiograph.Rejected as rejected:
        return Refused(rejected.verdict, rejected.reason, rejected.aliases)
