"""Decode batches of files, on Ray Data or in this machine's own processes. Both yield each batch as it is stored."""

import logging
import pickle
from collections.abc import Generator, Sequence

from orchestrator.cluster import runtime
from workloads.cohort.decode import Batch, decode_batch, decode_in, divide
from workloads.cohort.isolation import Child, share_out
from workloads.cohort.ledger import Record
from workloads.errors import CxrError, InputError

MANY = 5000  # files; for fewer, starting a Ray would be a large share of the work
MACHINES_FAULTS = (CxrError, OSError, MemoryError)

Decoded = Generator[tuple[Batch, list[Record]], None, None]


def decode_files(work: Sequence[Batch]) -> Decoded:
    few = sum(len(batch.files) for batch in work) < MANY
    decode = decode_in_children if few and runtime.is_embedded() else decode_on_ray
    try:
        yield from decode(work)
    except InputError:
        raise
    except MACHINES_FAULTS as error:
        raise CxrError(
            f"Decoding stopped: {str(error) or 'out of memory'}. Nothing is lost: "
            "mend that, and the same command goes on from here."
        ) from error


def decode_in_children(work: Sequence[Batch]) -> Decoded:
    children = [Child() for _ in range(runtime.cores())]
    batches = divide(work, len(children))
    try:
        yield from share_out(children, lambda child, batch: (batch, decode_in(child, batch)), batches)
    finally:
        for child in children:
            child.close()


def decode_on_ray(work: Sequence[Batch]) -> Decoded:
    """Ray runs a batch again if its worker dies."""
    runtime.connect()
    import ray.data

    # Rows are pickles, which spares Ray from guessing Arrow types and keeps paths out of its logs.
    # The function is nested so that it travels by value, and a worker imports only the decoder.
    def task(row: dict[str, bytes]) -> dict[str, bytes]:
        number, batch = pickle.loads(row["work"])
        try:
            return {"done": pickle.dumps((number, decode_batch(batch)))}
        except MACHINES_FAULTS as error:
            return {"done": pickle.dumps((number, error))}

    batches = list(divide(work, max(int(ray.cluster_resources().get("CPU", 1)), 1)))
    rows = [{"work": pickle.dumps(numbered)} for numbered in enumerate(batches)]
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    for row in ray.data.from_items(rows, override_num_blocks=len(rows)).map(task).iter_rows():
        number, outcome = pickle.loads(row["done"])
        if isinstance(outcome, Exception):
            raise outcome
        yield batches[number], outcome
