from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score

from tests.workloads.learning.made import ALONE, plan
from workloads.cohort.case import label_matrix
from workloads.errors import CxrError, Diverged, Stopped
from workloads.learning import hardware
from workloads.learning.batches import read_ahead
from workloads.learning.learner import Learner
from workloads.learning.loop import train_stage
from workloads.learning.network import Network, read_tensors
from workloads.learning.sampling import Sampler
from workloads.learning.scoring import score
from workloads.learning.validation import steady_auc


def train(stages, cohort, *listener):
    for stage in stages:
        train_stage(stage, cohort, ALONE, *listener)
    return stages[-1]


def scored(stage, cohort, cases):
    network = Network(stage.model, len(cohort.findings))
    network.load(read_tensors(stage.weights))
    return score(network, cohort, cases, ALONE)


def test_the_curriculum_learns_without_reading_a_test_image(cohort, tmp_path):
    test = [case for case in cohort.cases if case.split == "test"]
    blind = replace(
        cohort, addresses={id: at for id, at in cohort.addresses.items() if id not in {c.image_id for c in test}}
    )
    stage = train(plan(cohort, tmp_path, epochs=10), blind)
    assert roc_auc_score(label_matrix(test), scored(stage, cohort, test).logits) > 0.9
    assert not stage.checkpoint.exists()
    assert all(0 <= epoch.data_wait < 1 and epoch.images / epoch.seconds > 0 for epoch in stage.history().epochs)


def test_the_paper_keeps_the_epoch_with_the_lowest_validation_loss(cohort, tmp_path):
    stage = train(plan(cohort, tmp_path, "paper", epochs=6, rate=0.3, curriculum=False), cohort)
    validation = stage.cases(cohort, "validation")
    labels = label_matrix(validation)

    def loss(logits):
        return sum(log_loss(labels[:, i], torch.from_numpy(logits[:, i]).double().sigmoid()) for i in range(3))

    losses = [loss(stage.logits(number)) for number in range(1, 7)]
    assert stage.history().best_epoch == np.argmin(losses) + 1 < 6
    assert loss(scored(stage, cohort, validation).logits) == pytest.approx(min(losses), rel=0.03)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_stopped_at_every_chance_it_ends_with_the_same_weights(cohort, tmp_path, recipe):
    straight = train(plan(cohort, tmp_path / "straight", recipe, batch=8), cohort)
    stages, stops = plan(cohort, tmp_path / "stopped", recipe, batch=8), 0
    while not stages[-1].weights.exists():
        try:
            train(stages, cohort, lambda progress: True)
        except Stopped:
            stops += 1
    assert stops >= 4
    assert stages[-1].weights.read_bytes() == straight.weights.read_bytes()
    assert [e.loss for e in stages[-1].history().epochs] == [e.loss for e in straight.history().epochs]


def test_a_finished_stage_is_not_trained_again(cohort, tmp_path):
    stages, steps = plan(cohort, tmp_path, epochs=1), []
    train(stages, cohort)
    train(stages, cohort, steps.append)
    assert not steps


def test_a_loss_that_is_no_number_stops_with_the_cause(cohort, tmp_path):
    stages = plan(cohort, tmp_path, "paper", rate=1e30)
    with pytest.raises(Diverged, match=r"Lower train\.patch\.learning_rate from 1e\+30"):
        train(stages, cohort)
    assert not stages[0].weights.exists()


def test_half_a_checkpoint_is_never_loaded(cohort, tmp_path):
    stages = plan(cohort, tmp_path)
    with pytest.raises(Stopped):
        train(stages, cohort, lambda progress: True)
    stages[0].checkpoint.write_bytes(stages[0].checkpoint.read_bytes()[:-1000])
    with pytest.raises(CxrError, match="damaged"):
        train(stages, cohort)
    stages[0].repair()
    assert train(stages, cohort).weights.exists()


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-4] + b"flip"])
def test_damaged_weights_are_trained_again_and_sound_ones_are_not(cohort, tmp_path, damage):
    stage = train(plan(cohort, tmp_path, epochs=1, curriculum=False), cohort)
    weights = stage.weights.read_bytes()
    (stage.folder / ".0123.unfinished").write_bytes(b"what a killed writer left")
    stage.repair()
    assert stage.weights.exists()
    assert not (stage.folder / ".0123.unfinished").exists()
    stage.weights.write_bytes(damage(weights))
    stage.repair()
    assert (stage.weights.exists(), stage.history()) == (False, None)
    assert train([stage], cohort).weights.read_bytes() == weights


def test_weights_that_are_no_numbers_never_finish_a_stage(cohort, tmp_path, monkeypatch):
    step = Learner.step

    def poisoned(learner, *arguments):
        loss = step(learner, *arguments)
        next(each for name, each in learner.network.named_buffers() if "running_var" in name).fill_(torch.inf)
        return loss

    monkeypatch.setattr(Learner, "step", poisoned)
    stages = plan(cohort, tmp_path, epochs=1)
    with pytest.raises(Diverged):
        train(stages, cohort)
    assert not stages[0].weights.exists()
    assert not stages[0].checkpoint.exists()


def test_no_strided_convolution_meets_a_single_cell_in_bf16_on_cpu(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "precision", lambda device: torch.bfloat16)
    convolve, met = torch.nn.Conv2d.forward, set()

    def noting(layer, cells):
        met.add((layer.stride[0] > 1 and cells.shape[-1] == 1, torch.is_autocast_enabled("cpu")))
        return convolve(layer, cells)

    monkeypatch.setattr(torch.nn.Conv2d, "forward", noting)
    for size in 32, 128:
        stage = plan(cohort, tmp_path, batch=2, images_per_pass=2, model={"image_size": size})[0]
        learner, (batch, *_) = Learner(stage, cohort.findings, ALONE, 1), Sampler(stage, cohort).batches(1)
        learner.backward(batch, read_ahead(cohort, learner.passes(batch), ALONE.device), stage.side(1))
    assert met == {(True, False), (False, False), (False, True)}


def test_recognising_the_hospital_earns_nothing():
    centres = np.repeat(["A", "B"], 100)
    labels = (np.arange(200) % 100 < np.repeat([10, 80], 100)).astype(float)[:, None]
    assert steady_auc(centres, labels, (centres == "B").astype(float)[:, None]) == pytest.approx(0.5)


def test_a_cell_with_two_positives_counts_for_little():
    labels = np.column_stack([np.arange(200) < 100, np.arange(200) < 2]).astype(float)
    assert steady_auc(np.repeat("A", 200), labels, labels * [1, -1]) > 0.84


def test_the_weights_say_which_findings_were_drawn_and_that_changes_only_the_other_maps(cohort, tmp_path):
    (stage,) = plan(cohort, tmp_path, curriculum=False, epochs=1)
    train_stage(stage, cohort, ALONE)
    network = Network(stage.model, 3).load(read_tensors(stage.weights)).eval()
    assert network.drawn.tolist() == [1, 1, 0]
    images = torch.randn(8, 1, 64, 64, generator=torch.Generator().manual_seed(0))
    with_guidance, network.drawn = network(images), None
    without = network(images)
    assert torch.equal(with_guidance.logits, without.logits)
    assert torch.equal(with_guidance.maps[:, :2], without.maps[:, :2])
    assert not torch.equal(with_guidance.maps[:, 2], without.maps[:, 2])

    child = Network(stage.model, 3)
    child.take_heads(stage.weights, cohort.findings, ("new", "striped", "dark"))
    assert child.drawn.tolist() == [0, 0, 1]
