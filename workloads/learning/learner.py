"""A network with its optimiser, taking one step for each global batch.

Guarantee: the gradient is that of the whole batch, however it is shared among workers and passes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from workloads.learning import hardware
from workloads.learning.batches import Batch
from workloads.learning.checkpoint import Tensors, named, part, snapshot
from workloads.learning.crops import render, warp
from workloads.learning.loss import label_loss, map_loss
from workloads.learning.network import Network, Output
from workloads.learning.optimiser import make_optimiser
from workloads.learning.sampling import Example
from workloads.learning.stage import SOUND_BATCH_NORM, Stage
from workloads.learning.world import T, World


class Learner:
    def __init__(self, stage: Stage, findings: Sequence[str], world: World, steps: int) -> None:
        torch.manual_seed(stage.seed)
        self._stage, self._team = stage, world
        self.network = Network(stage.model, len(findings), None if stage.previous else stage.pretrained)
        if stage.previous:
            self.network.load(stage.previous)
        self.network.to(world.device)
        weights = torch.tensor([stage.loss.weights_of(finding) for finding in findings], device=world.device)
        self._class_weights, self._positive_weights = weights.unbind(1)

        fit = stage.train.images_per_pass
        if fit == "auto":
            fit = hardware.images_that_fit(self.network, stage.side(stage.schedule.epochs), world)
        batch_size = stage.schedule.batch_size
        self._passes = min(-(-batch_size // (world.size * fit)), batch_size // world.size)  # none may be empty
        self.batch_norm = batch_norm_mode(batch_size // (world.size * self._passes), world)
        if self.batch_norm == "shared":
            convert_sync_batchnorm(self.network)  # PyTorch's own would drop the activation that timm fuses in

        self._optimiser = make_optimiser(stage, self.network)
        self._parameters = [each for group in self._optimiser.param_groups for each in group["params"]]
        self._scaler = torch.GradScaler(enabled=hardware.precision(world.device) == torch.float16)
        self._ddp = None
        if world.size > 1:
            self._ddp = DistributedDataParallel(self.network, gradient_as_bucket_view=True)
        self._forward: Callable[[Tensor], Output] = self._ddp or self.network
        self._render = render
        if hardware.compiling_pays(world.device, steps) if stage.train.compile == "auto" else stage.train.compile:
            self._forward, self._render = (
                torch.compile(self._forward, dynamic=False),
                torch.compile(render, dynamic=False),
            )

    def passes(self, batch: Sequence[T]) -> list[Sequence[T]]:
        """This worker's share of a batch, in as many parts as every other worker has."""
        count = self._team.size * self._passes
        return list(
            self._team.share([batch[len(batch) * i // count : len(batch) * (i + 1) // count] for i in range(count)])
        )

    def step(self, batch: Sequence[Example], loaded: Iterator[Batch], side: int, rate: float) -> Tensor:
        """Learn from `batch`, whose `passes` come next in `loaded`. Returns this worker's part of its loss."""
        loss = self.backward(batch, loaded, side)
        for group in self._optimiser.param_groups:
            group["lr"] = rate * group["share"]
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()
        return loss

    def backward(self, batch: Sequence[Example], loaded: Iterator[Batch], side: int) -> Tensor:
        self.training_network()
        known = np.array([[label is not None for label in example.labels] for example in batch]).sum(axis=0)
        counts = torch.from_numpy(known).to(self._team.device, non_blocking=True)
        total = torch.zeros((), device=self._team.device)
        for left in reversed(range(self._passes)):
            with self._ddp.no_sync() if self._ddp and left else nullcontext():
                loss = self._loss(next(loaded), side, counts)
                self._scaler.scale(loss * self._team.size).backward()  # DDP averages what must be summed
            total += loss.detach()
        return total

    def _loss(self, batch: Batch, side: int, known: Tensor) -> Tensor:
        images = self._render(batch.pixels, batch.crops, side)
        with hardware.mixed_precision(self._team.device, one_cell=side <= self.network.stride):
            logits, maps, _ = self._forward(images)
        loss = label_loss(logits, batch.labels, known, self._class_weights, self._positive_weights)
        if weight := self._stage.loss.map_weight:
            masks = warp(batch.masks.float(), batch.crops, 4 * maps.shape[-1])
            loss = loss + weight * map_loss(maps, masks, self._class_weights, self._stage.schedule.batch_size)
        return loss

    def training_network(self) -> Network:
        if self.batch_norm == "frozen":
            for module in self.network.modules():
                module.training = not isinstance(module, _BatchNorm)
        elif not self.network.training:
            self.network.train()
        return self.network

    def agreed(self) -> Network:
        """The network, with the leader's batch norm statistics on every worker."""
        self._team.copy_from_leader(list(self.network.buffers()))
        return self.network

    def state(self) -> Tensors:
        tensors = named("network", self.network.state_dict())
        for i, parameter in enumerate(self._parameters):
            tensors |= named(f"optimiser.{i}", self._optimiser.state.get(parameter, {}))
        if self._scaler.is_enabled():
            tensors["scale"] = torch.tensor(self._scaler.get_scale())
        return snapshot(tensors)

    def restore(self, tensors: Tensors) -> None:
        self.network.load_state_dict(part(tensors, "network"))
        for i, parameter in enumerate(self._parameters):
            # A fused optimiser walks raw memory, so its moments need their parameter's channels-last layout.
            self._optimiser.state[parameter] = {
                name: torch.empty_like(parameter).copy_(saved) if saved.ndim else saved.to(parameter.device, copy=True)
                for name, saved in part(tensors, f"optimiser.{i}").items()
            }
        if "scale" in tensors and self._scaler.is_enabled():
            self._scaler.load_state_dict(self._scaler.state_dict() | {"scale": tensors["scale"].item()})


def batch_norm_mode(images_per_pass: int, world: World) -> str:
    """Statistics of a few images are noise: pool them over the GPUs if that is enough, else keep the stored ones."""
    if images_per_pass >= SOUND_BATCH_NORM:
        return "own"
    if world.device.type == "cuda" and images_per_pass * world.size >= SOUND_BATCH_NORM:
        return "shared"
    return "frozen"
