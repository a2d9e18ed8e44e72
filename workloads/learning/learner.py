"""A network with its optimiser, taking one step for each global batch.

Guarantee: the gradient is that of the whole batch, however it is shared among workers and passes.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

from workloads.errors import InputError
from workloads.learning import hardware
from workloads.learning.batch_norm import freeze_statistics, share_statistics, statistics_kept
from workloads.learning.batches import Batch, blank_batch
from workloads.learning.checkpoint import Tensors, named, part, snapshot
from workloads.learning.crops import warp
from workloads.learning.loss import label_loss, loss_function, map_loss
from workloads.learning.memory import fit_to_memory
from workloads.learning.micro_batches import cut
from workloads.learning.network import Network, Output, read_tensors
from workloads.learning.optimiser import TRANSFORMER_GRADIENT_NORM, make_optimiser, trains_a_transformer
from workloads.learning.sampling import Example
from workloads.learning.stage import Stage
from workloads.learning.world import T, World


class Learner:
    def __init__(self, stage: Stage, findings: Sequence[str], world: World, steps_an_epoch: int) -> None:
        torch.manual_seed(stage.seed)
        self._stage, self._world = stage, world
        self.network = Network(stage.model, len(findings), None if stage.previous else stage.pretrained)
        if stage.previous:
            self.network.load(read_tensors(stage.previous))
        elif stage.pretrained and stage.parent_findings:
            self.network.take_heads(stage.pretrained, stage.parent_findings, findings)
        self.network.to(world.device)
        weights = torch.tensor([stage.loss.weights_of(finding) for finding in findings], device=world.device)
        self._class_weights, self._positive_weights = weights.unbind(1)

        self._loss_function = loss_function(stage.loss.function)
        self._augment = stage.train.augmentation and stage.train.augmentation.load()
        self.unflatten: Callable[[Tensor], list[Tensor]] | None = None  # set where batches hold cached features
        self._forward: Callable[[Tensor | list[Tensor]], Output] = self.network
        self._compiled_sides: set[int] = set()
        self._scaler = torch.GradScaler(enabled=hardware.precision(world.device) == torch.float16)
        if stage.name == "patch":  # so that what cannot fit is refused now, and not hours from now
            fit_to_memory(replace(stage, name="whole"), self.network, world, self.rehearse)
        self.micro_batches = fit_to_memory(stage, self.network, world, self.rehearse)
        if self.micro_batches.batch_norm == "shared":
            share_statistics(self.network)

        self._optimiser = make_optimiser(stage, self.network)
        self._parameters = [each for group in self._optimiser.param_groups for each in group["params"]]
        if world.size > 1 and not self.network.description.is_pyramid:
            self._set_aside_unused()
        self._ddp = _data_parallel(self.network, world) if world.size > 1 else None
        self._forward = self._ddp or self.network
        self._compiled_sides = _sides_to_compile(stage, steps_an_epoch, world)
        if self._compiled_sides:
            self._compiled = (
                torch.compile(self.network.render, dynamic=False),
                torch.compile(self._forward, dynamic=False),
            )

    def passes(self, batch: Sequence[T]) -> list[Sequence[T]]:
        """This worker's micro-batches of a batch. Every worker has equally many."""
        return [batch[each] for each in cut(len(batch), self._world.size, self.micro_batches.count, self._world.rank)]

    def step(self, batch: Sequence[Example], loaded: Iterator[Batch], side: int, rate: float) -> Tensor:
        """Learn from `batch`, whose `passes` come next in `loaded`. Returns this worker's part of its loss."""
        loss = self.backward(batch, loaded, side)
        self.update(rate)
        self._optimiser.zero_grad()
        return loss

    def update(self, rate: float) -> None:
        for group in self._optimiser.param_groups:
            group["lr"] = rate * group["share"]
        if trains_a_transformer(self.network):
            self._scaler.unscale_(self._optimiser)
            torch.nn.utils.clip_grad_norm_(self._parameters, TRANSFORMER_GRADIENT_NORM)
        self._scaler.step(self._optimiser)
        self._scaler.update()

    def backward(self, batch: Sequence[Example], loaded: Iterator[Batch], side: int) -> Tensor:
        self.training_network()
        known = np.array([[label is not None for label in example.labels] for example in batch]).sum(axis=0)
        counts = torch.from_numpy(known).to(self._world.device, non_blocking=True)
        total = torch.zeros((), device=self._world.device)
        for left in reversed(range(self.micro_batches.count)):
            with self._ddp.no_sync() if self._ddp and left else nullcontext():
                loss = self._loss(next(loaded), side, counts)
                with statistics_kept(self.network) if self.micro_batches.checkpointing else nullcontext():
                    self._scaler.scale(loss * self._world.size).backward()  # DDP averages what must be summed
            total += loss.detach()
        return total

    def rehearse(self, images: int, side: int) -> None:
        """A forward and a backward pass on made-up images, which leave only gradients behind."""
        batch = blank_batch(images, len(self._class_weights), side, self._world.device)
        with statistics_kept(self.network.train(images > 1)):
            self._scaler.scale(self._loss(batch, side, torch.ones_like(self._class_weights))).backward()

    def _loss(self, batch: Batch, side: int, known: Tensor) -> Tensor:
        render, forward = self._compiled if side in self._compiled_sides else (self.network.render, self._forward)
        given = self.unflatten(batch.pixels) if self.unflatten else render(batch.pixels, batch.crops, side)
        masks = None
        if self._augment:
            given, masks = self._augmented(given, warp(batch.masks.float(), batch.crops, given[0].shape[-1]))
        with hardware.mixed_precision(self._world.device, one_cell=side <= self.network.description.stride):
            logits, maps, _ = forward(given)
        loss = label_loss(logits, batch.labels, known, self._class_weights, self._positive_weights, self._loss_function)
        if weight := self._stage.loss.map_weight:
            masks = warp(batch.masks.float(), batch.crops, 4 * maps.shape[-1]) if masks is None else masks
            loss = loss + weight * map_loss(maps, masks, self._class_weights, self._stage.schedule.batch_size)
        return loss

    def _augmented(self, *given: Any) -> tuple[Tensor, Tensor]:
        changed = self._augment and self._augment(*given)
        if not isinstance(changed, tuple) or [getattr(each, "shape", 0) for each in changed] != [
            g.shape for g in given
        ]:
            raise InputError("train.augmentation must return `images, masks`, each in the shape that it was given.")
        return changed

    def _set_aside_unused(self) -> None:
        """DDP would wait for the gradients of layers that only the backbone's own classifier used."""
        self.rehearse(2, min(self._stage.side(1), 64))
        for parameter in self._parameters:
            parameter.requires_grad_(parameter.grad is not None)
        self.network.zero_grad()

    def training_network(self) -> Network:
        self.network.train()
        if self.micro_batches.batch_norm == "frozen":
            freeze_statistics(self.network)
        return self.network

    def agreed(self) -> Network:
        """The network, with the leader's batch norm statistics on every worker."""
        self._world.copy_from_leader(list(self.network.buffers()))
        return self.network

    def learnt(self) -> Tensors:
        """The network's tensors that training can change."""
        frozen = ("backbone.",) if self._stage.model.freeze else ()
        return {name: each for name, each in self.network.state_dict().items() if not name.startswith(frozen)}

    def state(self) -> Tensors:
        tensors = named("network", self.learnt())
        for i, parameter in enumerate(self._parameters):
            tensors |= named(f"optimiser.{i}", self._optimiser.state.get(parameter, {}))
        if self._scaler.is_enabled():
            tensors["scale"] = torch.tensor(self._scaler.get_scale())
        return snapshot(tensors)

    def restore(self, tensors: Tensors) -> None:
        self.network.load_state_dict(self.network.state_dict() | part(tensors, "network"))
        for i, parameter in enumerate(self._parameters):
            # A fused optimiser walks raw memory, so its moments need their parameter's channels-last layout.
            self._optimiser.state[parameter] = {
                name: torch.empty_like(parameter).copy_(saved) if saved.ndim else saved.to(parameter.device, copy=True)
                for name, saved in part(tensors, f"optimiser.{i}").items()
            }
        if "scale" in tensors and self._scaler.is_enabled():
            self._scaler.load_state_dict(self._scaler.state_dict() | {"scale": tensors["scale"].item()})


def _data_parallel(network: Network, world: World) -> DistributedDataParallel:
    ddp = DistributedDataParallel(network, gradient_as_bucket_view=True)
    # Between nodes, gradients travel in the half precision that they were computed in. fp16's scaler sees an overflow.
    if world.spans_nodes and world.device.type == "cuda":
        is_fp16 = hardware.precision(world.device) == torch.float16
        ddp.register_comm_hook(None, default_hooks.fp16_compress_hook if is_fp16 else default_hooks.bf16_compress_hook)
    return ddp


def _sides_to_compile(stage: Stage, steps_an_epoch: int, world: World) -> set[int]:
    """Each image size is compiled apart, so each must repay that by itself."""
    epochs = Counter(stage.side(epoch + 1) for epoch in range(stage.schedule.epochs))
    images = steps_an_epoch * stage.schedule.batch_size / world.size
    pays = {side for side, count in epochs.items() if hardware.compiling_pays(world.device, count * images * side**2)}
    sides = pays if stage.train.compile == "auto" else set(epochs) if stage.train.compile else set()
    return sides if sides and not world.any(not hardware.can_compile(world.device)) else set()
