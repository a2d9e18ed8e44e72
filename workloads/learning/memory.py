"""The micro-batches that fit in a worker's memory."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from workloads.errors import HardwareError
from workloads.learning import hardware
from workloads.learning.batch_norm import has_batch_norm
from workloads.learning.micro_batches import MicroBatches, plan_micro_batches
from workloads.learning.network import Network
from workloads.learning.stage import Stage
from workloads.learning.world import World

CPU_MICRO_BATCH = 16  # more images at once only miss the cache
USABLE_MEMORY = 0.6  # the rest is for weights, optimiser, gradients in flight and workspaces
CHECKPOINTED_SHARE = 0.5  # of a ResNet's activations, at the peak of a step with activation checkpointing


def fit_to_memory(stage: Stage, network: Network, world: World, trial: Callable[[int, int], object]) -> MicroBatches:
    """By total memory, so that a resumed run agrees. On a GPU, a `trial` of the largest step decides."""
    side, batch_size = stage.side(stage.schedule.epochs), stage.schedule.batch_size
    each = activation_bytes(network, side, world.device)
    usable = -world.max(-USABLE_MEMORY * total_memory(world))
    fit, fit_checkpointed = int(usable / each), int(usable / each / CHECKPOINTED_SHARE)
    if stage.train.images_per_pass != "auto":
        fit = stage.train.images_per_pass
    elif world.device.type != "cuda":
        fit = min(fit, CPU_MICRO_BATCH)
    while plan := plan_micro_batches(batch_size, world.size, fit, fit_checkpointed, has_batch_norm(network)):
        network.set_checkpointing(plan.checkpointing)
        if not world.any(runs_out(network, lambda: trial(plan.largest, side), world.device)):
            return plan
        fit = min(fit, plan.largest - 1)
        fit_checkpointed = plan.largest - 1 if plan.checkpointing else fit_checkpointed
    raise HardwareError(
        f"{stage.model.backbone} at {side} px does not fit in a worker's {total_memory(world) / 1e9:.0f} GB: an image "
        f"takes about {each / 1e9:.1f} GB{', and batch norm needs 8 at once' * has_batch_norm(network)}. Lower "
        "model.image_size, choose a smaller model.backbone, or use more memory or, by train.workers, more GPUs."
    )


def runs_out(network: Network, step: Callable[[], object], device: torch.device) -> bool:
    """On CPU the system would end the process, so there is nothing to try."""
    if device.type != "cuda":
        return False
    try:
        _optimisers_share = [torch.empty_like(each) for each in network.parameters() for _ in range(3)]
        step()
    except torch.OutOfMemoryError:
        return True
    finally:
        network.zero_grad()
    return False


def activation_bytes(network: Network, side: int, device: torch.device) -> float:
    """What one image makes autograd keep, scaled up from a small picture so that measuring cannot run out."""
    probe = network.description.side(128)

    def kept(images: int) -> int:
        storages = {}

        def note(tensor: Tensor) -> Tensor:
            storages[id(tensor.untyped_storage())] = tensor.untyped_storage()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor), hardware.mixed_precision(device):
            network.eval()(torch.zeros(images, 1, probe, probe, device=device))
        return sum(storage.nbytes() for storage in storages.values())

    network.set_checkpointing(False)
    return max(kept(2) - kept(1), 1) * (network.description.side(side) / probe) ** 2


def total_memory(world: World) -> float:
    """In bytes, for this worker."""
    if world.device.type == "cuda":
        return torch.cuda.get_device_properties(world.device).total_memory
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # no container, or "max"
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory / world.neighbours
