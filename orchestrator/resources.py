"""How many workers a job gets, and what each one holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from workloads.errors import InputError

CORES_FOR_A_GPU = 4  # enough to decode ahead of the fastest card


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Workers:
    count: int
    cpus: int  # each
    gpu: bool

    def room(self, nodes: Sequence[Node]) -> int:
        """How many workers like these the nodes can hold."""
        return sum(min(node.cpus // self.cpus, node.gpus) if self.gpu else node.cpus // self.cpus for node in nodes)


def cluster_nodes() -> list[Node]:
    import ray

    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(int(each.get("CPU", 0)), int(each.get("GPU", 0))) for each in resources]


def plan_workers(wanted: int | Literal["auto"], nodes: Sequence[Node], batch_size: int) -> Workers:
    """One worker for each GPU where there are any. Otherwise the cores are shared out as generously as fits."""
    gpus = sum(node.gpus for node in nodes)
    count = min(gpus, batch_size) or 1 if wanted == "auto" else wanted
    if count > batch_size:
        raise InputError(f"train.workers: {count} workers cannot share a batch of {batch_size}. Raise batch_size.")
    for cpus in range(CORES_FOR_A_GPU if gpus else max(node.cpus for node in nodes), 0, -1):
        if (workers := Workers(count, cpus, gpu=gpus > 0)).room(nodes) >= count:
            return workers
    have = f"{gpus} GPUs and " * (gpus > 0) + f"{sum(node.cpus for node in nodes)} cores"
    raise InputError(f"train.workers: {count} workers do not fit in {have}. Ask for fewer, or add nodes.")


def plan_trials(
    wanted: int | Literal["auto"], nodes: Sequence[Node], batch_size: int, trials: int
) -> tuple[Workers, int]:
    """Each trial's workers, and how many trials run at once. Trials side by side beat DDP, so `auto` is one worker."""
    count = 1 if wanted == "auto" else wanted
    one = plan_workers(count, nodes, batch_size)  # refuses a trial that could never start
    concurrent = min(trials, replace(one, cpus=1).room(nodes) // count)
    return replace(plan_workers(count * concurrent, nodes, count * concurrent), count=count), concurrent
