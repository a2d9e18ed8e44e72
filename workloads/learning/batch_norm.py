"""Batch norm where a worker's micro-batch is too small for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed, nn

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)


def has_batch_norm(network: nn.Module) -> bool:
    """One that learns."""
    return any(isinstance(module, BATCH_NORMS) and module.training for module in network.train().modules())


def freeze_statistics(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, BATCH_NORMS):
            module.eval()


@contextmanager
def statistics_kept(network: nn.Module) -> Iterator[None]:
    """For a trial step, and for a backward pass that repeats the forward one: neither may count as a batch."""
    buffers = [(buffer, buffer.clone()) for buffer in network.buffers()]
    try:
        yield
    finally:
        for buffer, saved in buffers:
            buffer.copy_(saved)


def share_statistics(network: nn.Module) -> None:
    """Replace each batch norm with one that pools over the workers. The state dict keeps its names."""
    for name, child in network.named_children():
        if isinstance(child, BATCH_NORMS):
            setattr(network, name, SharedBatchNorm(child))
        else:
            share_statistics(child)


class SharedBatchNorm(nn.Module):
    """Unlike `SyncBatchNorm`, it also runs on CPU, and never makes the processor wait for the GPU."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, plain: nn.BatchNorm1d | nn.BatchNorm2d) -> None:
        super().__init__()
        self.weight, self.bias, self.eps, self.momentum = plain.weight, plain.bias, plain.eps, plain.momentum or 0.1
        for name, buffer in plain.named_buffers(recurse=False):
            self.register_buffer(name, buffer)
        for name, child in plain.named_children():  # timm puts the dropout and the activation inside
            self.add_module(name, child)

    def forward(self, values: Tensor) -> Tensor:
        mean, variance = self._pooled(values) if self.training else (self.running_mean, self.running_var)
        scale = (variance + self.eps).rsqrt() * (1 if self.weight is None else self.weight)
        shift = (0 if self.bias is None else self.bias) - mean * scale
        shape = (-1, *[1] * (values.ndim - 2))
        values = torch.addcmul(shift.view(shape), values, scale.view(shape)).to(values.dtype)
        for child in self.children():
            values = child(values)
        return values

    def _pooled(self, values: Tensor) -> tuple[Tensor, Tensor]:
        others, kind = (0, *range(2, values.ndim)), self.running_mean.dtype
        sums = values.sum(others, dtype=kind)
        squares = torch.linalg.vector_norm(values, dim=others, dtype=kind).square()
        count = torch.full_like(sums, values.numel() // len(sums))
        sums, squares, count = _SumOverWorkers.apply(torch.stack([sums, squares, count]))
        mean = sums / count
        variance = (squares / count - mean.square()).clamp_min(0)
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum)
            self.num_batches_tracked += 1
        return mean, variance


class _SumOverWorkers(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        distributed.all_reduce(values := values.clone())
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _SumOverWorkers.forward(context, gradient)
