"""The two optimisers, and their learning rates as plain functions of the step, which a resume need not save."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from workloads.learning.stage import Stage

SGD_MOMENTUM = 0.9
SGD_DECAY = 5e-5  # Keras's decay of the rate, which is not weight decay
WEIGHT_DECAY = 0.05
WARM_UP = 0.1  # of a stage's steps


def make_optimiser(stage: Stage, parameters: Sequence[nn.Parameter]) -> torch.optim.Optimizer:
    if stage.train.optimiser == "sgd":
        optimiser = torch.optim.SGD(parameters, momentum=SGD_MOMENTUM, fused=True)
        # Fused SGD leaves its momentum uninitialised when fp16 scaling makes it skip the first step.
        optimiser.state.update({each: {"momentum_buffer": torch.zeros_like(each)} for each in parameters})
        return optimiser
    return torch.optim.AdamW(parameters, weight_decay=WEIGHT_DECAY, fused=True)


def learning_rate(stage: Stage, step: int, steps: int) -> float:
    """The rate at `step`, counted from 0, of a stage's `steps`."""
    rate = stage.schedule.learning_rate
    if stage.train.optimiser == "sgd":
        return rate / (1 + SGD_DECAY * step)
    rising = (step + 1) / (WARM_UP * steps)
    falling = (1 + math.cos(math.pi * max(step / steps - WARM_UP, 0) / (1 - WARM_UP))) / 2
    return rate * min(rising, falling)
