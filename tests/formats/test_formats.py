"""What each released format stored opens, whole, in this release. `make.py` wrote the folders."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from orchestrator.migration import adopt_stage
from tests.formats.make import described, open_cohort, stage_of
from tests.workloads.learning.made import ALONE
from workloads.cohort import store
from workloads.learning import checkpoint, model
from workloads.learning.learner import Learner
from workloads.learning.loop import train_stage
from workloads.prediction import load_model

FOLDERS = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def storage(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "storage")


@pytest.fixture
def expected(storage):
    return json.loads((storage / "expected.json").read_text())


def test_every_format_up_to_the_newest_is_kept():
    newest = max(module.FORMAT_VERSION for module in (store, checkpoint, model))
    assert {int(folder.name) for folder in FOLDERS} == set(range(1, newest + 1))


def test_a_cohort_keeps_every_picture_label_and_lesion(storage, expected):
    for case, stored in zip(described(open_cohort(storage)), expected["cases"], strict=True):
        assert {name: case[name] for name in stored} == stored


def test_a_model_gives_the_probabilities_that_it_gave(storage, expected):
    cohort, predictor = open_cohort(storage), load_model(storage / "model")
    cases = {case.image_id: case for case in cohort.cases}
    for image_id, probabilities in expected["probabilities"].items():
        found = predictor.predict_pixels(cohort.pixels(cases[image_id])).probabilities
        assert found == pytest.approx(probabilities, abs=1e-4)
    assert {case.image_id for case in cohort.cases if case.split != "test"} <= predictor.model.seen()


def test_the_same_settings_find_a_checkpoint_and_go_on_from_it(storage, expected):
    cohort, stage = open_cohort(storage), stage_of(storage, expected["settings"])
    adopt_stage(stage)
    state = checkpoint.load_state(stage)
    learner = Learner(stage, cohort.findings, ALONE, 1)
    learner.restore(state.learner)
    torch.testing.assert_close(learner.state(), state.learner, rtol=0, atol=0)

    train_stage(stage, cohort, ALONE)
    first, second = stage.history().epochs
    assert (first,) == state.history.epochs
    assert 0 < state.totals.steps * stage.schedule.batch_size < second.images == first.images
    assert stage.weights.exists()
