"""Decode files on Ray Data. A row is a file, and a block is a group of files that becomes one shard."""

import logging
import os
import warnings
from collections.abc import Generator, Mapping, Sequence

import pyarrow as pa

from orchestrator.cluster import runtime
from workloads.cohort.decode import FileGroup, decode_group, divide
from workloads.cohort.isolation import ReadFailed
from workloads.cohort.ledger import Ledger
from workloads.errors import CxrError, describe_os_error
from workloads.storage import Entry

# A path is bytes, since a file's name need not be UTF-8.
FILES = pa.schema({"centre": pa.string(), "path": pa.binary(), "size": pa.int64(), "modified_ns": pa.int64()})
DECODED = pa.schema({"centre": pa.string(), "path": pa.binary(), "status": pa.string(), "error": pa.string()})
RETRIES = 4

Decoded = Generator[tuple[str, dict[str, str]], None, None]
"""For each group as it is stored: its centre, and each file's status by path."""


def decode_files(work: Sequence[FileGroup]) -> Decoded:
    """A decoder that crashes takes its worker with it. Those groups are read again, with each file isolated."""
    runtime.connect()
    done = set[tuple[str, str]]()
    for centre, statuses in _run_dataset(work, isolate=False):
        done.update((centre, path) for path in statuses)
        yield centre, statuses
    lost = [FileGroup(g.ledger, tuple(f for f in g.files if (g.ledger.centre, f.path) not in done)) for g in work]
    if any(group.files for group in lost):
        yield from _run_dataset(lost, isolate=True)


def _run_dataset(work: Sequence[FileGroup], isolate: bool) -> Decoded:
    import ray.data
    from ray.exceptions import RayError

    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # max_retries has no successor yet
    groups = divide(work, max(int(ray.cluster_resources().get("CPU", 1)), 1))
    files = ray.data.from_blocks([_as_block(group) for group in groups])
    files.context.max_errored_blocks = 0 if isolate else -1
    decoded = files.map_batches(
        decode_block,
        fn_args=({group.ledger.centre: group.ledger for group in work}, isolate),
        batch_size=None,
        batch_format="pyarrow",
        max_retries=RETRIES if isolate else 0,
    )
    try:
        for block in decoded.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            rows = pa.table(block).to_pylist()
            if error := rows[0]["error"]:
                raise ReadFailed(error, os.fsdecode(rows[0]["path"])) if rows[0]["path"] else CxrError(error)
            yield rows[0]["centre"], {os.fsdecode(row["path"]): row["status"] for row in rows}
    except RayError as error:
        raise CxrError(
            f"Decoding failed again and again ({type(error).__name__}), probably for lack of memory. "
            "The same command goes on from here."
        ) from error


def _as_block(group: FileGroup) -> pa.Table:
    rows = [(group.ledger.centre, os.fsencode(file.path), file.size, file.modified_ns) for file in group.files]
    return pa.table(list(map(list, zip(*rows, strict=True))), schema=FILES)


def decode_block(block: pa.Table, ledgers: Mapping[str, Ledger], isolate: bool) -> pa.Table:
    """A fault that stops the job is returned as a row, since Ray would log a traceback that names the file."""
    centre = block["centre"][0].as_py()
    files = tuple(Entry(os.fsdecode(row["path"]), row["size"], row["modified_ns"]) for row in block.to_pylist())
    rows: list[dict[str, object]]
    try:
        records = decode_group(FileGroup(ledgers[centre], files), isolate)
        rows = [{"path": os.fsencode(record.file.path), "status": record.status} for record in records]
    except ReadFailed as error:
        rows = [{"path": os.fsencode(error.path), "error": str(error)}]
    except CxrError as error:
        rows = [{"error": str(error)}]
    except OSError as error:
        rows = [{"error": describe_os_error(error)}]
    return pa.Table.from_pylist([row | {"centre": centre} for row in rows], DECODED)
