"""What can be shown of a GPU without one. PyTorch's `meta` device has shapes and no values, so it refuses both a
tensor on the wrong device and any read that would make the processor wait."""

from dataclasses import replace
from importlib import import_module

import pytest
import torch

from tests.workloads.learning.made import plan
from workloads.errors import HardwareError
from workloads.learning import hardware
from workloads.learning.batches import read_ahead
from workloads.learning.learner import Learner, _sides_to_compile
from workloads.learning.sampling import Sampler
from workloads.learning.scoring import infer
from workloads.learning.world import World

META, GPU = World(torch.device("meta")), World(torch.device("cuda"))


@pytest.fixture
def on_meta(monkeypatch):
    """Autocast and the fused optimisers have kernels for `meta`, but do not list it."""
    autocast = torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda device, *more, **options: autocast("cpu", *more, **options))
    for optimiser in "adam", "sgd":
        monkeypatch.setattr(import_module(f"torch.optim.{optimiser}"), "_device_dtype_check_for_fused", lambda *_: None)


@pytest.mark.parametrize("settings", [{}, {"images_per_pass": 2}, {"model": {"backbone": "test_vit"}}])
def test_a_step_and_scoring_stay_on_the_device_and_never_wait_for_it(cohort, tmp_path, on_meta, settings):
    for stage in plan(cohort, tmp_path, **settings):
        stage = replace(stage, previous=None)
        learner, (batch, *_) = Learner(stage, cohort.findings, META, 1), Sampler(stage, cohort).batches(1)
        loss = learner.step(batch, read_ahead(cohort, learner.passes(batch), META.device), stage.side(1), 1e-3)
        assert loss.is_meta
    (loaded,) = read_ahead(cohort, [batch], META.device)
    assert all(each.is_meta for each in infer(learner.network, loaded.pixels))
    with pytest.raises(RuntimeError, match="meta"):
        loss.item()


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU works")
@pytest.mark.parametrize(
    ("cuda", "capability", "fix"),
    [(None, None, "--num-gpus=0"), ("13.0", None, "driver 580"), ("13.0", (7, 0), "V100 is sm_70.*starts at sm_75")],
)
def test_a_gpu_that_cannot_be_used_is_named_with_its_fix(monkeypatch, cuda, capability, fix):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    answers = {"is_available": bool(capability), "get_device_capability": capability, "get_device_name": "V100"}
    for name, answer in (answers | {"get_arch_list": ["sm_75", "sm_90a", "compute_120"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    with pytest.raises(HardwareError, match=fix):
        hardware.require_cuda()


def test_only_the_sizes_that_repay_it_are_compiled(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "can_compile", lambda device: True)
    (stage,) = plan(cohort, tmp_path, epochs=15, batch=32, curriculum=False, model={"image_size": 1024})
    assert [_sides_to_compile(stage, steps, GPU) for steps in (500, 1200, 3000)] == [set(), {1024}, {512, 768, 1024}]


def test_a_compiler_that_fails_leaves_training_uncompiled(cohort, tmp_path, monkeypatch):
    def broken(graph, inputs):
        raise FileNotFoundError("Python.h")

    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **options: compile_(function, backend=broken, **options))
    monkeypatch.setattr(hardware, "can_compile", hardware.can_compile.__wrapped__)
    (stage,) = plan(cohort, tmp_path, curriculum=False, compile=True)
    assert _sides_to_compile(stage, 1, World(torch.device("cpu"))) == set()
