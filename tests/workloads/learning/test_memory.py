"""Hardware never changes the method."""

from itertools import chain

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.workloads.learning.made import ALONE, plan
from workloads.errors import HardwareError
from workloads.learning import memory
from workloads.learning.learner import Learner
from workloads.learning.loop import train_stage
from workloads.learning.micro_batches import MicroBatches, cut, plan_micro_batches


@settings(derandomize=True, max_examples=400)
@given(st.integers(8, 300), st.integers(1, 8), st.integers(0, 40), st.integers(0, 40))
def test_batch_norm_always_sees_eight_images_and_every_image_is_used_once(batch, workers, fit, more):
    if (found := plan_micro_batches(batch, workers, fit, fit + more, True)) is None:
        assert fit + more < 15
        return
    cuts = [[range(batch)[part] for part in cut(batch, workers, found.count, rank)] for rank in range(workers)]
    assert list(chain(*chain(*cuts))) == list(range(batch))
    assert 0 < min(map(len, chain(*cuts))) <= max(map(len, chain(*cuts))) == found.largest
    assert found.largest <= (fit + more if found.checkpointing else fit)
    pool = {"own": min, "shared": sum}[found.batch_norm]
    assert all(pool(map(len, turn)) >= 8 for turn in zip(*cuts, strict=True))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((32, 1, 12, 24, True), MicroBatches(4, 8)),  # and not 11, 11 and 10
        ((32, 4, 2, 4, True), MicroBatches(4, 2, "shared")),
        ((32, 1, 5, 10, True), MicroBatches(4, 8, checkpointing=True)),
        ((32, 1, 2, 4, True), None),
        ((32, 1, 2, 4, False), MicroBatches(16, 2)),
        ((4, 1, 2, 4, True), MicroBatches(2, 2, "frozen")),
    ],
)
def test_the_cheapest_sound_way_is_chosen(given, expected):
    assert plan_micro_batches(*given) == expected


@pytest.mark.parametrize("backbone", ["test_resnet", "test_efficientnet"])
def test_micro_batches_of_two_train_the_same_weights_under_the_same_key(cohort, tmp_path, backbone):
    (usual,), (small,) = (
        plan(cohort, tmp_path / str(n), epochs=1, curriculum=False, images_per_pass=n, model={"backbone": backbone})
        for n in (8, 2)
    )
    for stage in usual, small:
        train_stage(stage, cohort, ALONE)
    assert small.folder.name == usual.folder.name
    assert small.weights.read_bytes() == usual.weights.read_bytes()


def test_activation_checkpointing_keeps_less(cohort, tmp_path):
    def kept(images_per_pass):
        (stage,) = plan(cohort, tmp_path, curriculum=False, images_per_pass=images_per_pass)
        learner, sizes = Learner(stage, cohort.findings, ALONE, 1), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            learner.rehearse(8, 64)
        return sum(sizes)

    assert kept(2) < 0.7 * kept(8)


def test_what_the_second_stage_cannot_hold_is_refused_before_the_first(cohort, tmp_path, monkeypatch):
    patch, _ = plan(cohort, tmp_path)
    each = memory.activation_bytes(Learner(patch, cohort.findings, ALONE, 1).network, 64, ALONE.device)
    monkeypatch.setattr(memory, "total_memory", lambda world: 3 * each / memory.USABLE_MEMORY)
    with pytest.raises(HardwareError, match=r"at 64 px does not fit.*batch norm needs 8.*model\.image_size"):
        train_stage(patch, cohort, ALONE)
    assert not patch.folder.files()


def test_a_step_that_runs_out_of_memory_is_made_smaller_before_training(cohort, tmp_path, monkeypatch):
    (stage,) = plan(cohort, tmp_path, batch=64, curriculum=False, images_per_pass=64)
    network, tried, runs_out = Learner(stage, cohort.findings, ALONE, 1).network, [], memory.runs_out

    def trial(images, side):
        tried.append((images, side))
        if images > 20:
            raise torch.OutOfMemoryError

    monkeypatch.setattr(memory, "runs_out", lambda network, step, device: runs_out(network, step, torch.device("cuda")))
    assert memory.fit_to_memory(stage, network, ALONE, trial) == MicroBatches(4, 16)
    assert tried == [(64, 64), (32, 64), (16, 64)]
