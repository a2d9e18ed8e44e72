"""The workers of one job, as one of them sees it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    """With more than one worker, torch.distributed must have been initialised."""

    device: torch.device
    rank: int = 0
    size: int = 1
    neighbours: int = 1  # workers on this machine, which share its memory
    spans_nodes: bool = False

    @property
    def leads(self) -> bool:
        """Only the leader writes."""
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This worker's run of the items. The runs of all workers, in rank order, are the items."""
        return items[len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size]

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def max(self, value: float) -> float:
        if self.size == 1:
            return value
        distributed.all_reduce(values := torch.tensor(value, device=self.device), distributed.ReduceOp.MAX)
        return values.item()

    def collect(self, part: T) -> list[T]:
        """On the leader, every worker's part in rank order. The others get none."""
        parts = [part] * self.size if self.leads else []
        if self.size > 1:
            distributed.gather_object(part, parts or None)
        return parts

    def gather(self, part: T) -> list[T]:
        """Every worker's part, in rank order."""
        parts = [part] * self.size
        if self.size > 1:
            distributed.all_gather_object(parts, part)
        return parts

    def copy_from_leader(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor, 0)

    def any(self, vote: bool) -> bool:
        return vote if self.size == 1 else bool(self.sum(torch.tensor(float(vote), device=self.device)))

    def on_leader(self, work: Callable[[], object]) -> None:
        """Return once the leader has done it. They all meet each second, so no slow upload times a collective out."""
        with ThreadPoolExecutor(1) as pool:
            doing = pool.submit(work if self.leads else lambda: None)
            while self.any(bool(wait([doing], timeout=1).not_done)):
                pass
            doing.result()
