"""The two optimisers, and their learning rates as plain functions of the step, which a resume need not save."""

import math
from itertools import pairwise

import torch

from workloads.learning.network import Network
from workloads.learning.recipe import WARM_UP
from workloads.learning.stage import Stage

SGD_MOMENTUM = 0.9
SGD_DECAY = 5e-5  # Keras's decay of the rate, which is not weight decay
WEIGHT_DECAY = 0.05
# AdamW's rate for each quarter of the backbone, from the input on: ImageNet's early layers need the least change.
RATE_SHARES = (0.35, 0.5, 0.7, 1.0)


def make_optimiser(stage: Stage, network: Network) -> torch.optim.Optimizer:
    """Each parameter group has the `share` of the stage's rate at which it learns."""
    parameters = [each for each in network.parameters() if each.requires_grad]
    if stage.train.optimiser == "sgd":
        optimiser = torch.optim.SGD([{"params": parameters, "share": 1.0}], momentum=SGD_MOMENTUM, fused=True)
        # Fused SGD leaves its momentum uninitialised when fp16 scaling makes it skip the first step.
        optimiser.state.update({each: {"momentum_buffer": torch.zeros_like(each)} for each in parameters})
        return optimiser
    quarter = len(list(network.backbone.parameters())) // len(RATE_SHARES)
    bounds = pairwise([*(i * quarter for i in range(len(RATE_SHARES))), len(parameters)])  # the head comes last
    groups = [{"params": parameters[a:b], "share": share} for (a, b), share in zip(bounds, RATE_SHARES, strict=True)]
    return torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)


def learning_rate(stage: Stage, step: int, steps: int) -> float:
    """The rate at `step`, counted from 0, of a stage's `steps`."""
    rate, warm_up = stage.schedule.learning_rate, stage.schedule.warm_up or WARM_UP
    if stage.train.optimiser == "sgd":
        return rate / (1 + SGD_DECAY * step)
    rising = (step + 1) / (warm_up * steps)
    falling = (1 + math.cos(math.pi * max(step / steps - warm_up, 0) / (1 - warm_up))) / 2
    return rate * min(rising, falling)
