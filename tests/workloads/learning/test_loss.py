from math import log, nan

import pytest
import torch

from workloads.learning.loss import label_loss, map_loss

PROBABILITIES = torch.tensor([[0.8, 0.3], [0.4, 0.9], [0.1, 0.5]])
ONES = torch.ones(2)


def loss(labels, class_weights=ONES, positive_weights=ONES):
    labels = torch.tensor(labels)
    return label_loss(PROBABILITIES.logit(), labels, (~labels.isnan()).sum(0), class_weights, positive_weights).item()


def test_the_loss_is_equation_2():
    first, second = -(log(0.8) + log(0.6) + log(0.1)) / 3, -(log(0.7) + log(0.9) + log(0.5)) / 3
    assert loss([[1.0, 0], [0, 1], [1, 0]], torch.tensor([2, 0.5])) == pytest.approx(2 * first + 0.5 * second)


def test_a_positive_weight_scales_only_positives():
    first, second = -(3 * log(0.8) + log(0.6) + log(0.9)) / 3, -(log(0.7) + log(0.1) + log(0.5)) / 3
    assert loss([[1.0, 0], [0, 0], [0, 0]], positive_weights=torch.tensor([3.0, 9])) == pytest.approx(first + second)


def test_unknown_labels_are_left_out():
    assert loss([[1, nan], [nan, nan], [0, nan]]) == pytest.approx(-(log(0.8) + log(0.9)) / 2)


def test_map_supervision_is_a_cross_entropy_and_ignores_undrawn_findings():
    maps = torch.tensor([[0.1, 0.2], [0.3, 0.4]]).log().expand(1, 2, 2, 2)
    masks = torch.zeros(1, 2, 4, 4)
    masks[0, 0, 2:] = 1
    assert map_loss(maps, masks, ONES, batch_size=4).item() == pytest.approx(-(log(0.3) + log(0.4)) / 2 / 4)
