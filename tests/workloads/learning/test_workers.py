"""Two real processes against one."""

import numpy as np
import pytest
import torch

from tests.workloads.learning.made import ALONE, plan
from tests.workloads.learning.two_workers import observe, observe_in_processes
from workloads.learning import hardware
from workloads.learning.learner import Learner, batch_norm_mode
from workloads.learning.team import Team


@pytest.fixture(scope="module")
def observed(cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    return observe(cohort, folder / "one", ALONE), observe_in_processes(cohort, folder / "two")


@pytest.mark.parametrize("case", ["batch norm", "frozen and uneven"])
def test_two_workers_give_one_workers_gradients(observed, case):
    one, two = observed
    for worker in two:
        assert (worker[case] - one[case]).norm() < 0.01 * one[case].norm()


def test_two_workers_share_one_workers_sample_order(observed):
    one, (first, second) = observed
    assert [a + b for a, b in zip(first["order"], second["order"], strict=True)] == one["order"]


def test_an_odd_sized_split_is_scored_exactly_once(observed, cohort):
    one, (leader, _) = observed
    assert leader["scored"] == [case.image_id for case in cohort.cases if case.split == "test"]
    assert len(leader["scored"]) % 2
    assert np.allclose(leader["logits"], one["logits"], atol=1e-5)


def test_two_workers_follow_one_workers_loss_curve(observed):
    one, (leader, _) = observed
    assert leader["losses"] == pytest.approx(one["losses"], rel=0.02)


def test_batch_norm_never_uses_the_statistics_of_a_few_images():
    gpus = Team(torch.device("cuda"), size=4)
    assert [batch_norm_mode(n, gpus) for n in (1, 2, 8)] == ["frozen", "shared", "own"]
    assert [batch_norm_mode(n, ALONE) for n in (7, 8)] == ["frozen", "own"]


def test_memory_decides_the_images_in_a_pass(cohort, tmp_path):
    stage = plan(cohort, tmp_path)[0]
    network = Learner(stage, cohort.findings, ALONE, 1).network
    fits = [hardware.images_that_fit(network, side, ALONE) for side in (64, 2**20)]
    assert fits == [hardware.CPU_PASS, 1]
