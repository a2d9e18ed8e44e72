"""How many workers a job gets, and what each one holds."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.cluster import runtime
from workloads.errors import InputError

CORES_FOR_A_GPU = 4  # enough to decode ahead of the fastest card
BYTES_FOR_A_WORKER = 2e9  # PyTorch, a small network, and the processes that Ray starts around them
# Ray tells a job nothing of its autoscaler's limits. These hold a group's most nodes, and each one's cores and GPUs.
GPU_GROUP, CPU_GROUP = "CXR_GPU_GROUP", "CXR_CPU_GROUP"


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: float = math.inf  # in bytes; unknown until the node is up


@dataclass(frozen=True)
class Workers:
    count: int
    cpus: int  # each
    gpu: bool

    def __str__(self) -> str:
        return f"{self.count} {'GPU' if self.gpu else 'CPU'} worker{'s' * (self.count > 1)}"

    @property
    def share(self) -> str:
        return "a GPU and " * self.gpu + f"{self.cpus} core{'s' * (self.cpus > 1)}"

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": 1} if self.gpu else {"CPU": self.cpus}

    def room(self, nodes: Sequence[Node]) -> int:
        """How many workers like these the nodes can hold."""
        return sum(min(node.cpus // self.cpus, node.gpus) if self.gpu else node.cpus // self.cpus for node in nodes)


def cluster_nodes() -> list[Node]:
    """The nodes that a job can count on: an autoscaling group at its limit, and the others as they are."""
    import ray

    if runtime.is_embedded():
        return live_nodes() if ray.is_initialized() else [_this_machine()]
    return at_limits(live_nodes(), declared_nodes())


def at_limits(live: Sequence[Node], declared: Sequence[Node]) -> list[Node]:
    kinds = {bool(node.gpus) for node in declared}
    return [*declared, *(node for node in live if bool(node.gpus) not in kinds)]


def declared_nodes() -> list[Node]:
    nodes = []
    for name, example in (GPU_GROUP, "4,16,2"), (CPU_GROUP, "8,16"):
        if text := os.environ.get(name):
            if not re.fullmatch(",".join([r"\d{1,5}"] * len(example.split(","))), text):
                raise InputError(f"{name}={text} should be whole numbers of nodes, cores and any GPUs, as {example}.")
            count, cpus, *gpus = map(int, text.split(","))
            nodes += [Node(cpus, sum(gpus))] * count
    return nodes


def limits_are_unknown() -> bool:
    """KubeRay and the cluster launcher, which can add nodes, label each with its group."""
    import ray

    if runtime.is_embedded() or GPU_GROUP in os.environ:
        return False
    return any(node["Labels"].get("ray.io/node-group") for node in ray.nodes())


def live_nodes() -> list[Node]:
    import ray

    return _nodes(node["Resources"] for node in ray.nodes() if node["Alive"])


def _this_machine() -> Node:
    """As Ray will see it once started."""
    import torch

    return Node(runtime.cores(), torch.cuda.device_count())


def _nodes(resources: Iterable[Mapping[str, float]]) -> list[Node]:
    return [Node(int(each.get("CPU", 0)), int(each.get("GPU", 0)), each.get("memory", 0)) for each in resources]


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
    room = sum(int(min(replace(one, cpus=1).room([node]), node.memory / BYTES_FOR_A_WORKER)) for node in nodes)
    concurrent = max(min(trials, room // count), 1)
    return replace(plan_workers(count * concurrent, nodes, count * concurrent), count=count), concurrent
