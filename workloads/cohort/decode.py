"""One task of an ingest: read a batch of files, store their pictures as a shard, and tell the ledger."""

import faulthandler
import multiprocessing
import os
import threading
import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from itertools import accumulate, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from workloads.cohort import radiograph, shard
from workloads.cohort.ledger import UNREADABLE, Ledger, Picture, Record, Verdict
from workloads.cohort.radiograph.verdicts import quarantine_failures
from workloads.cohort.store import Address
from workloads.errors import CxrError
from workloads.fingerprint import fingerprint
from workloads.storage import UNFINISHED, Entry

MAX_BATCH_FILES = 512
MAX_BATCH_PIXELS = 64 * 1024**2  # a task holds its coded pictures in memory, at about a byte a pixel
MAX_BATCH_BYTES = 2**29  # of source files, which bounds the work that a kill can undo
MAX_SECONDS_A_FILE = 300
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
    outcomes = read_apart(batch) if attempts else _read_here(batch)
    return _store(batch.ledger, outcomes)


def read_apart(batch: Batch) -> Outcomes:
    """Read in a child process. A file is quarantined only if it also kills a child that has read no other."""
    outcomes: dict[Entry, Coded | Refused] = {}
    while waiting := batch.files[len(outcomes) :]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            child.submit(_stay_with_parent).result()  # a child that cannot start is no verdict on a file
            try:
                for file in waiting:
                    outcomes[file] = child.submit(_read, batch.ledger, file).result()
            except BrokenProcessPool:
                if waiting[0] not in outcomes:
                    outcomes[waiting[0]] = Refused("quarantined", radiograph.CRASHED)
    return outcomes


def as_records(outcomes: Outcomes, addresses: Mapping[str, Address]) -> list[Record]:
    return [
        Record(file, "kept", picture=Picture(each.image_id, each.header, addresses[each.image_id]))
        if isinstance(each, Coded)
        else Record(file, *each)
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


def _read_here(batch: Batch) -> Outcomes:
    """Fetch a few files ahead, so that a network's latency hides behind the decoding."""
    with ThreadPoolExecutor(READ_AHEAD) as pool:
        fetches = (pool.submit(_fetch, batch.ledger, file) for file in batch.files)
        ahead = deque(islice(fetches, READ_AHEAD))
        outcomes = {}
        for file in batch.files:
            outcomes[file] = _decode(batch.ledger, ahead.popleft().result())
            ahead.extend(islice(fetches, 1))
    return outcomes


def _read(ledger: Ledger, file: Entry) -> Coded | Refused:
    return _decode(ledger, _fetch(ledger, file))


def _fetch(ledger: Ledger, file: Entry) -> bytes | Refused:
    if file.size > radiograph.MAX_FILE_BYTES:
        return Refused("quarantined", radiograph.FILE_TOO_LARGE)
    try:
        return (ledger.images / file.path).read_bytes()
    except OSError:
        return Refused("quarantined", UNREADABLE)


def _decode(ledger: Ledger, data: bytes | Refused) -> Coded | Refused:
    if isinstance(data, Refused):
        return data
    with Path(os.devnull).open("w") as nowhere:
        # The only watchdog that can end a decoder which holds the interpreter's lock.
        faulthandler.dump_traceback_later(MAX_SECONDS_A_FILE, exit=True, file=nowhere)
        try:
            with quarantine_failures(radiograph.CRASHED):
                read = radiograph.read_radiograph(data, ledger.polarity)
        except radiograph.Rejected as rejected:
            return Refused(rejected.verdict, rejected.reason)
        finally:
            faulthandler.cancel_dump_traceback_later()
    cell = shard.encode(radiograph.resize(read.pixels, ledger.image_size))
    return Coded(identify(read.pixels), read.header, cell)


def _stay_with_parent() -> None:
    """A pool's child would otherwise wait for ever for a parent that was killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
