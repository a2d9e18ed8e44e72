"""Decode batches of files on Ray Data."""

import logging
import pickle
from collections.abc import Iterator, Sequence

from orchestrator.cluster import runtime
from workloads.cohort.decode import Batch, decode_batch, divide
from workloads.cohort.ledger import Record
from workloads.errors import CxrError

Decoded = Iterator[tuple[Batch, list[Record]]]


def decode_on_ray(work: Sequence[Batch]) -> Decoded:
    """Yield each batch as it is stored. Ray runs a batch again if its worker dies."""
    runtime.connect()
    import ray.data

    # Rows are pickles, which spares Ray from guessing Arrow types and keeps paths out of its logs.
    # The function is nested so that it travels by value, and a worker imports only the decoder.
    def task(row: dict[str, bytes]) -> dict[str, bytes]:
        number, batch = pickle.loads(row["work"])
        try:
            return {"done": pickle.dumps((number, decode_batch(batch)))}
        except (CxrError, OSError, MemoryError) as error:
            return {"done": pickle.dumps((number, error))}

    batches = list(divide(work, max(int(ray.cluster_resources().get("CPU", 1)), 1)))
    rows = [{"work": pickle.dumps(numbered)} for numbered in enumerate(batches)]
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    for row in ray.data.from_items(rows, override_num_blocks=len(rows)).map(task).iter_rows():
        number, outcome = pickle.loads(row["done"])
        if isinstance(outcome, Exception):
            raise CxrError(
                f"Decoding stopped: {str(outcome) or 'out of memory'}. Nothing is lost: "
                "mend that, and the same command goes on from here."
            ) from outcome
        yield batches[number], outcome
