"""How a batch is cut up among workers and forward passes. Nothing here imports PyTorch.

Guarantee: hardware never changes the method. However little memory there is, batch norm takes its statistics from at
least 8 images of the batch, or the stage is refused.
"""

from dataclasses import dataclass
from typing import Literal

SOUND_BATCH_NORM = 8  # the fewest images whose statistics batch norm may use


@dataclass(frozen=True)
class MicroBatches:
    count: int  # on each worker, for one batch
    largest: int  # images
    batch_norm: Literal["own", "shared", "frozen"] = "own"  # shared: pooled over the workers
    checkpointing: bool = False  # activations are computed again in the backward pass


def plan_micro_batches(
    batch_size: int, workers: int, fit: int, fit_checkpointed: int, has_batch_norm: bool
) -> MicroBatches | None:
    """`fit` images fit in a worker's memory, and `fit_checkpointed` with activation checkpointing."""
    sizes = {count: -(-batch_size // (workers * count)) for count in range(1, batch_size // workers + 1)}

    # A batch that is itself too small is the user's choice of method, and part of the stage's key.
    frozen = has_batch_norm and batch_size < SOUND_BATCH_NORM
    least = SOUND_BATCH_NORM if has_batch_norm and not frozen else 1
    for checkpointing, limit in (False, fit), (True, fit_checkpointed):
        fitting = [count for count, largest in sizes.items() if largest <= limit]
        own = [count for count in fitting if batch_size // (workers * count) >= least]
        if found := own or [count for count in fitting if _least_pooled(batch_size, workers, count) >= least]:
            # Equal sizes need only one compilation and one search for cuDNN's kernels.
            equal = [count for count in found if count <= 2 * found[0] and batch_size % (workers * count) == 0]
            count = found[-1] if checkpointing else (equal or found)[0]
            return MicroBatches(count, sizes[count], "frozen" if frozen else "own" if own else "shared", checkpointing)
    return None


def cut(batch_size: int, workers: int, count: int, rank: int) -> list[slice]:
    """That worker's micro-batches. Those of all workers, in rank order, are the batch."""
    parts = workers * count
    return [
        slice(batch_size * i // parts, batch_size * (i + 1) // parts) for i in range(rank * count, (rank + 1) * count)
    ]


def _least_pooled(batch_size: int, workers: int, count: int) -> int:
    turns = zip(*(cut(batch_size, workers, count, rank) for rank in range(workers)), strict=True)
    return min(sum(part.stop - part.start for part in turn) for turn in turns)
