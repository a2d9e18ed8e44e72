"""Decode batches of files on Ray Data."""

import logging
import pickle
from collections.abc import Callable, Iterator, Sequence

from orchestrator import runtime
from workloads.cohort.decode import Batch, Outcomes, divide, read_apart, read_here, store
from workloads.cohort.ledger import Record
from workloads.errors import CxrError

log = logging.getLogger(__name__)

Decoded = Iterator[tuple[Batch, list[Record]]]


def decode_on_ray(work: Sequence[Batch]) -> Decoded:
    """Yield each batch as it is stored. One whose worker dies is done again, with its decoder set apart."""
    runtime.connect()
    import ray

    waiting = dict(enumerate(divide(work, max(int(ray.cluster_resources().get("CPU", 1)), 1))))
    for attempt, read in enumerate((read_here, read_apart, read_apart)):
        if attempt:
            log.warning("A worker died. Decoding %d batches again, with more care.", len(waiting))
        for number, outcome in _map(read, waiting):
            if isinstance(outcome, Exception):
                raise CxrError(
                    f"Could not store decoded images: {outcome}. Finished batches are kept: "
                    "mend that, and run the same command again."
                ) from outcome
            yield waiting.pop(number), outcome
        if not waiting:
            return
    raise CxrError(
        "Ray's workers keep dying. Check that every node has cxr-curriculum and free memory, "
        "and run the same command again: finished batches are kept."
    )


def _map(
    read: Callable[[Batch], Outcomes], batches: dict[int, Batch]
) -> Iterator[tuple[int, list[Record] | Exception]]:
    import ray.data

    # Rows are pickles, which spares Ray from guessing Arrow types and keeps paths out of its logs.
    def task(row: dict[str, bytes]) -> dict[str, bytes]:
        number, batch = pickle.loads(row["work"])
        try:
            return {"done": pickle.dumps((number, store(batch.ledger, read(batch))))}
        except Exception as error:
            return {"done": pickle.dumps((number, error))}

    rows = [{"work": pickle.dumps(item)} for item in batches.items()]
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    # Ray would otherwise retry a batch that kills its worker for ever.
    dataset.context.max_errored_blocks = -1
    for row in dataset.map(task, max_retries=0).iter_rows():
        yield pickle.loads(row["done"])
