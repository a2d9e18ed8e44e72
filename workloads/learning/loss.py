"""The paper's equation 2, and the supervision of maps by drawn lesions.

Each loss is these images' part of the loss of a whole batch, so the parts of any number of passes and
workers add up to the same loss and the same gradient.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from workloads.errors import InputError
from workloads.learning.own_code import OwnFunction

Elementwise = Callable[[Tensor, Tensor], Tensor]  # logits and labels to losses, each images x findings


def bce(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")


def focal(logits: Tensor, labels: Tensor) -> Tensor:
    """Lin et al. 2017, with gamma 2. The positive weights take the place of its alpha."""
    return bce(logits, labels) * (logits.sigmoid() - labels).square()


def asymmetric(logits: Tensor, labels: Tensor) -> Tensor:
    """Ben-Baruch et al. 2021: gamma 0 for positives and 4 for negatives, whose probability is lowered by 0.05."""
    shifted = (logits.sigmoid() - 0.05).clamp_min(0)
    return torch.lerp(-(shifted**4) * (-shifted).log1p(), functional.softplus(-logits), labels)


def loss_function(setting: str | OwnFunction) -> Elementwise:
    return (
        setting.load()
        if isinstance(setting, OwnFunction)
        else {each.__name__: each for each in (bce, focal, asymmetric)}[setting]
    )


def label_loss(
    logits: Tensor,
    labels: Tensor,
    known: Tensor,
    class_weights: Tensor,
    positive_weights: Tensor,
    function: Elementwise = bce,
) -> Tensor:
    """The sum over findings of a weight times the mean loss of the labels that are not NaN.

    `known` counts each finding's labels in the whole batch.
    """
    truth = labels.nan_to_num()
    if function is bce:  # PyTorch's own weighting, which rounds as stored checkpoints expect
        each = functional.binary_cross_entropy_with_logits(logits, truth, pos_weight=positive_weights, reduction="none")
    else:
        if getattr(each := function(logits, truth), "shape", None) != logits.shape:
            raise InputError("loss.function must return one loss for each image and finding. Use reduction='none'.")
        each = each * (1 + (positive_weights - 1) * truth)
    return (class_weights * (each * ~labels.isnan()).sum(0) / known.clamp_min(1)).sum()


def map_loss(maps: Tensor, masks: Tensor, class_weights: Tensor, batch_size: int) -> Tensor:
    """The cross-entropy between a softmax over each map and its lesions' mask. An empty mask adds nothing."""
    target = functional.adaptive_avg_pool2d(masks, maps.shape[-1]).flatten(2)
    target = target / target.sum(2, keepdim=True).clamp_min(1e-6)
    return -(class_weights * (target * maps.flatten(2).log_softmax(2)).sum(2)).sum() / batch_size
