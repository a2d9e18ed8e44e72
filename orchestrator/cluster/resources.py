"""How many workers a job gets, and what each one holds."""

import math
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.cluster import runtime
from workloads.errors import InputError
from workloads.learning.micro_batches import SOUND_BATCH_NORM
from workloads.learning.recipe import ModelSettings, TrainSettings

CORES_FOR_A_GPU = 4  # enough to decode ahead of the fastest card
PIXELS_THAT_FILL_A_GPU = 8 * 512**2  # with fewer in a step, it waits for the processor to launch kernels
PIXELS_THAT_HIDE_THE_NETWORK = 8 * 1024**2  # their backward pass lasts about as long as sending the gradients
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


@dataclass(frozen=True)
class Load:
    """What the workers of one job share at each step."""

    batch_size: int  # of the whole-image stage, as is the side
    side: int
    smallest_batch: int  # of any stage; each worker needs an image of it

    @staticmethod
    def of(model: ModelSettings, train: TrainSettings) -> "Load":
        whole = train.whole.batch_size
        return Load(whole, model.image_size, min(whole, train.patch.batch_size) if train.curriculum else whole)

    def helpful_gpus(self, nodes: Sequence[Node]) -> int:
        """Each must keep enough images for batch norm and to stay busy, and more if gradients cross the network."""
        inside, across = (
            max(int(self.batch_size / max(SOUND_BATCH_NORM, pixels / self.side**2)), 1)
            for pixels in (PIXELS_THAT_FILL_A_GPU, PIXELS_THAT_HIDE_THE_NETWORK)
        )
        gpus = [node.gpus for node in nodes]
        return min(max(min(inside, max(gpus)), min(across, sum(gpus))), self.smallest_batch)


def cluster_nodes() -> list[Node]:
    """The nodes that a job can count on: an autoscaling group at its limit, and the others as they are."""
    import ray

    if runtime.is_embedded():
        return [_this_machine(live_nodes()[0].memory if ray.is_initialized() else math.inf)]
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


def this_machine_has_gpu() -> bool:
    """Without NVIDIA's driver there is no need for the slow import of PyTorch."""
    return bool(shutil.which("nvidia-smi") and _this_machine(math.inf).gpus)


def _this_machine(memory: float) -> Node:
    """With the GPUs that PyTorch can use. Ray would also count AMD's and Apple's."""
    import torch

    return Node(runtime.cores(), torch.cuda.device_count(), memory)


def _nodes(resources: Iterable[Mapping[str, float]]) -> list[Node]:
    return [Node(int(each.get("CPU", 0)), int(each.get("GPU", 0)), each.get("memory", 0)) for each in resources]


def plan_workers(wanted: int | Literal["auto"], nodes: Sequence[Node], load: Load) -> Workers:
    """One worker for each GPU that helps, where there are any. Otherwise the cores are shared out generously."""
    count = load.helpful_gpus(nodes) or 1 if wanted == "auto" else wanted
    if count > load.smallest_batch:
        raise InputError(
            f"train.workers: {count} workers cannot share a batch of {load.smallest_batch}. Raise batch_size."
        )
    return fit_workers(count, nodes)


def plan_side_by_side(
    wanted: int | Literal["auto"], nodes: Sequence[Node], load: Load, jobs: int
) -> tuple[Workers, int]:
    """Each job's workers, and how many jobs run at once. Jobs side by side beat DDP, so `auto` shares out the GPUs."""
    each = min(sum(node.gpus for node in nodes) // jobs, load.helpful_gpus(nodes)) or 1
    one = plan_workers(each if wanted == "auto" else wanted, nodes, load)  # refuses a job that could never start
    concurrent = max(min(jobs, room_for(replace(one, cpus=1), nodes)), 1)
    return replace(fit_workers(one.count * concurrent, nodes), count=one.count), concurrent


def room_for(workers: Workers, nodes: Sequence[Node]) -> int:
    """How many jobs with such workers fit at once."""
    each = (min(workers.room([node]), node.memory / BYTES_FOR_A_WORKER) for node in nodes)
    return sum(map(int, each)) // workers.count


def spare_gpus(workers: Workers, nodes: Sequence[Node], load: Load) -> str:
    """Why `auto` left some, if it did."""
    if (gpus := sum(node.gpus for node in nodes)) <= workers.count:
        return ""
    return (
        f"train.workers=auto takes {workers.count} of the {gpus} GPUs, since more would not make a batch of "
        f"{load.batch_size} at {load.side} px faster. A larger train.whole.batch_size uses more, and so do "
        "`cxr compare` and `cxr tune`."
    )


def fit_workers(count: int, nodes: Sequence[Node]) -> Workers:
    """So many workers, each with as many cores as fit."""
    gpus = sum(node.gpus for node in nodes)
    for cpus in range(CORES_FOR_A_GPU if gpus else max(node.cpus for node in nodes), 0, -1):
        if (workers := Workers(count, cpus, gpu=gpus > 0)).room(nodes) >= count:
            return workers
    have = f"{gpus} GPUs and " * (gpus > 0) + f"{sum(node.cpus for node in nodes)} cores"
    raise InputError(f"train.workers: {count} workers do not fit in {have}. Ask for fewer, or add nodes.")
