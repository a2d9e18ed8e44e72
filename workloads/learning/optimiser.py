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
        return torch.optim.SGD(parameters, momentum=SGD_MOMENTUM, fused=True)
    return torch.optim.AdamW(parameters, weight_decay=WEIGHT_DECAY, fused=True)


def learning_rate(stage: Stage, step: int, steps: int) -> float:
    """The rate at `step`, counted from 0, of a stage's `steps`."""
    rate = stage.schedule.learning_rate
    if stage.train.optimiser == "sgd":
        return rate / (1 + SGD_DECAY * step)
    rising = (step + 1) / (WARM_UP * steps)
    falling = (1 + math.cos(math.pi * max(step / steps - WARM_UP, 0) / (1 - WARM_UP))) / 2
    return rate * min(rising, falling)
