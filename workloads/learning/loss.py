"""The paper's equation 2, and the supervision of maps by drawn lesions.

Each loss is these images' part of the loss of a whole batch, so the parts of any number of passes and
workers add up to the same loss and the same gradient.
"""

from torch import Tensor
from torch.nn import functional


def label_loss(
    logits: Tensor, labels: Tensor, known: Tensor, class_weights: Tensor, positive_weights: Tensor
) -> Tensor:
    """The sum over findings of a weight times the mean binary cross-entropy of the labels that are not NaN.

    `known` counts each finding's labels in the whole batch.
    """
    each = functional.binary_cross_entropy_with_logits(
        logits, labels.nan_to_num(), pos_weight=positive_weights, reduction="none"
    )
    return (class_weights * (each * ~labels.isnan()).sum(0) / known.clamp_min(1)).sum()


def map_loss(maps: Tensor, masks: Tensor, class_weights: Tensor, batch_size: int) -> Tensor:
    """The cross-entropy between a softmax over each map and its lesions' mask. An empty mask adds nothing."""
    target = functional.adaptive_avg_pool2d(masks, maps.shape[-1]).flatten(2)
    target = target / target.sum(2, keepdim=True).clamp_min(1e-6)
    return -(class_weights * (target * maps.flatten(2).log_softmax(2)).sum(2)).sum() / batch_size
