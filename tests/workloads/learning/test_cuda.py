"""What only a GPU can show. `python -m benchmarks.gpu` runs these, with nothing but `workloads` and PyTorch."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from tests.workloads.learning.made import ALONE, plan
from tests.workloads.learning.two_workers import observe, observe_in_processes
from workloads.cohort.case import label_matrix
from workloads.errors import Stopped
from workloads.learning import hardware
from workloads.learning.learner import Learner
from workloads.learning.loop import train_stage
from workloads.learning.network import Network, read_tensors
from workloads.learning.scoring import score
from workloads.learning.world import World

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]
GPU = World(torch.device("cuda", 0))


def scores_on(world, stage, cohort):
    network, test = Network(stage.model, 3), [case for case in cohort.cases if case.split == "test"]
    network.load(read_tensors(stage.weights))
    return label_matrix(test), score(network.to(world.device), cohort, test, world).logits


@pytest.mark.parametrize(("dtype", "compiled"), [(torch.bfloat16, False), (torch.float16, False), (None, True)])
def test_it_learns_resumes_and_scores_as_the_processor_does(cohort, tmp_path, monkeypatch, dtype, compiled):
    if dtype:
        monkeypatch.setattr(hardware, "precision", lambda device: dtype)
    (stage,) = plan(cohort, tmp_path, epochs=15, curriculum=False, compile=compiled)
    with pytest.raises(Stopped):
        train_stage(stage, cohort, GPU, lambda progress: progress.step > 20)
    train_stage(stage, cohort, GPU)
    labels, logits = scores_on(GPU, stage, cohort)
    assert roc_auc_score(labels, logits) > 0.9
    assert np.allclose(logits, scores_on(ALONE, stage, cohort)[1], atol=1e-3)


def test_as_many_images_as_are_said_to_fit_do_fit(cohort, tmp_path):
    (stage,) = plan(cohort, tmp_path, curriculum=False, batch=4096, model={"backbone": "resnet50", "image_size": 1024})
    assert Learner(stage, cohort.findings, GPU, 1).micro_batches.largest < 4096
    assert torch.cuda.max_memory_allocated() > 0.25 * torch.cuda.get_device_properties(0).total_memory


def test_the_gpu_passes_the_check_and_compiles():
    hardware.require_cuda()
    assert hardware.can_compile(GPU.device)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="one CUDA device")
def test_two_gpus_give_one_gpus_gradients(cohort, tmp_path):
    one, (leader, _) = observe(cohort, tmp_path / "one", GPU), observe_in_processes(cohort, tmp_path / "two", "cuda")
    assert (leader["batch norm"] - one["batch norm"]).norm() < 0.02 * one["batch norm"].norm()
    assert leader["scored"] == one["scored"]
