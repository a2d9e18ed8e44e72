"""Two real processes against one."""

import numpy as np
import pytest
import torch

from tests.workloads.learning.made import ALONE, plan
from tests.workloads.learning.two_workers import observe, observe_in_processes
from workloads.learning.batch_norm import has_batch_norm, share_statistics
from workloads.learning.network import Network


@pytest.fixture(scope="module")
def observed(cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    return observe(cohort, folder / "one", ALONE), observe_in_processes(cohort, folder / "two")


@pytest.mark.parametrize("case", ["batch norm", "frozen", "shared and uneven"])
def test_two_workers_give_one_workers_gradients(observed, case):
    one, two = observed
    for worker in two:
        assert (worker[case] - one[case]).norm() < 0.01 * one[case].norm()


def test_two_workers_share_one_workers_sample_order(observed):
    one, (first, second) = observed
    assert [a + b for a, b in zip(first["order"], second["order"], strict=True)] == one["order"]


def test_an_odd_sized_split_is_scored_exactly_once(observed, cohort):
    one, (leader, other) = observed
    assert other["scored"] is None
    assert leader["scored"] == [case.image_id for case in cohort.cases if case.split == "test"]
    assert len(leader["scored"]) % 2
    assert np.allclose(leader["logits"], one["logits"], atol=1e-5)


def test_two_workers_follow_one_workers_loss_curve(observed):
    one, (leader, _) = observed
    assert leader["losses"] == pytest.approx(one["losses"], rel=0.02)


def test_shared_statistics_are_those_of_the_whole_batch(observed):
    one, two = observed
    for worker in two:
        assert torch.allclose(worker["shared and uneven, statistics"], one["shared and uneven, statistics"], atol=1e-4)


def test_compiling_under_ddp_with_accumulation_changes_no_gradient(observed):
    for worker in observed[1]:
        assert worker["graphs"] >= 2
        assert (worker["compiled"] - worker["batch norm"]).norm() < 0.01 * worker["batch norm"].norm()


def test_sharing_batch_norm_leaves_the_network_the_same_function(cohort, tmp_path):
    (stage,) = plan(cohort, tmp_path, curriculum=False, model={"backbone": "test_efficientnet"})
    network, images = Network(stage.model, 3), torch.randn(8, 1, 64, 64)
    network(images)
    names, expected = list(network.state_dict()), network.eval()(images).embeddings
    share_statistics(network)
    assert not has_batch_norm(network)
    assert list(network.state_dict()) == names
    assert torch.allclose(network.eval()(images).embeddings, expected, atol=1e-5)
