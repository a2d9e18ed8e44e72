"""The two optimisers, and their learning rates as plain functions of the step, which a resume need not save."""

import math
from collections import defaultdict

import torch

from workloads.learning.defaults import is_transformer
from workloads.learning.network import Network
from workloads.learning.recipe import WARM_UP
from workloads.learning.stage import Stage

SGD_MOMENTUM = 0.9
SGD_DECAY = 5e-5  # Keras's decay of the rate, which is not weight decay
WEIGHT_DECAY = 0.05
TRANSFORMER_HEAD_SHARE = 16  # a new head must learn much faster than a pretrained transformer may change
TRANSFORMER_GRADIENT_NORM = 5.0


def make_optimiser(stage: Stage, network: Network) -> torch.optim.Optimizer:
    """Each parameter group has the `share` of the stage's rate at which it learns."""
    parameters = [each for each in network.parameters() if each.requires_grad]
    if stage.train.optimiser == "sgd":
        optimiser = torch.optim.SGD([{"params": parameters, "share": 1.0}], momentum=SGD_MOMENTUM, fused=True)
        # Fused SGD leaves its momentum uninitialised when fp16 scaling makes it skip the first step.
        optimiser.state.update({each: {"momentum_buffer": torch.zeros_like(each)} for each in parameters})
        return optimiser
    shares = dict(zip(network.backbone.parameters(), network.description.rate_shares(network.backbone), strict=True))
    groups = defaultdict(list)
    for each in parameters:
        if trains_a_transformer(network):
            groups[shares.get(each, TRANSFORMER_HEAD_SHARE), WEIGHT_DECAY * (each.squeeze().ndim > 1)].append(each)
        else:
            groups[shares.get(each, 1.0), WEIGHT_DECAY].append(each)
    described = [{"params": own, "share": share, "weight_decay": decay} for (share, decay), own in groups.items()]
    return torch.optim.AdamW(described, fused=True)


def trains_a_transformer(network: Network) -> bool:
    return is_transformer(network.settings.backbone) and not network.settings.freeze


def learning_rate(stage: Stage, step: int, steps: int) -> float:
    """The rate at `step`, counted from 0, of a stage's `steps`."""
    rate, warm_up = stage.schedule.learning_rate, stage.schedule.warm_up or WARM_UP
    if stage.train.optimiser == "sgd":
        return rate / (1 + SGD_DECAY * step)
    rising = (step + 1) / (warm_up * steps)
    falling = (1 + math.cos(math.pi * max(step / steps - warm_up, 0) / (1 - warm_up))) / 2
    return rate * min(rising, falling)
