"""Two real processes against one."""

import numpy as np
import pytest
import torch

from tests.workloads.learning.made import ALONE, plan
from tests.workloads.learning.two_workers import observe, observe_in_processes
from workloads.learning import hardware
from workloads.learning.learner import Learner, batch_norm_mode
from workloads.learning.world import World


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
    gpus = World(torch.device("cuda"), size=4)
    assert [batch_norm_mode(n, gpus) for n in (1, 2, 8)] == ["frozen", "shared", "own"]
    assert [batch_norm_mode(n, ALONE) for n in (7, 8)] == ["frozen", "own"]


def test_sharing_batch_norm_leaves_the_network_the_same_function(cohort, tmp_path, monkeypatch):
    (stage,) = plan(cohort, tmp_path, curriculum=False, model={"backbone": "test_efficientnet"})
    plain, images = Learner(stage, cohort.findings, ALONE, 1).network, torch.randn(2, 1, 64, 64)
    monkeypatch.setattr("workloads.learning.learner.batch_norm_mode", lambda images, world: "shared")
    shared = Learner(stage, cohort.findings, ALONE, 1).network
    assert any(isinstance(module, torch.nn.SyncBatchNorm) for module in shared.modules())
    assert torch.equal(shared.eval()(images).embeddings, plain.eval()(images).embeddings)


@pytest.mark.parametrize(("workers", "batch", "fit"), [(3, 32, 1), (6, 32, 2), (5, 5, 9), (2, 33, 8)])
def test_the_passes_of_all_workers_are_the_batch_and_none_is_empty(cohort, tmp_path, monkeypatch, workers, batch, fit):
    monkeypatch.setattr("workloads.learning.learner.DistributedDataParallel", lambda network, **options: network)
    (stage,) = plan(cohort, tmp_path, curriculum=False, batch=batch, images_per_pass=fit)
    worlds = (World(ALONE.device, rank, workers) for rank in range(workers))
    passes = [part for world in worlds for part in Learner(stage, cohort.findings, world, 1).passes(range(batch))]
    assert all(passes)
    assert [image for part in passes for image in part] == list(range(batch))


def test_memory_decides_the_images_in_a_pass(cohort, tmp_path):
    stage = plan(cohort, tmp_path)[0]
    network = Learner(stage, cohort.findings, ALONE, 1).network
    fits = [hardware.images_that_fit(network, side, ALONE) for side in (64, 2**20)]
    assert fits == [hardware.CPU_PASS, 1]
