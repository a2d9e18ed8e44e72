"""A transformer over folds with a loss of one's own, and then a frozen fine-tune of it at another hospital."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml

from orchestrator.runs import Run
from tests.command import TINY, cxr
from workloads.learning.model import SavedModel
from workloads.phantom import write_phantom
from workloads.prediction import load_model
from workloads.prediction.export import to_onnx
from workloads.storage import Location

pytestmark = pytest.mark.slow
LOSS = "def loss(logits, labels):\n    return (logits.sigmoid() - labels) ** 2\n"


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipe")
    study = write_phantom(folder / "QQSOURCE", images=120, rows=96)
    (code := folder / "QQSOURCE/mine.py").write_text(LOSS)
    settings = "model.backbone=test_vit", "model.image_size=70", "split.folds=2", "train.centres=AMC", "pictures=false"
    result = cxr("run", study, *TINY, *settings, f"loss.function={code}:loss")
    code.unlink()
    return SimpleNamespace(study=study, run=Run.open(Location(result["folder"])))


def test_the_ensemble_is_one_model_that_predicts_and_exports_as_it_was_judged(parent):
    run, predictor = parent.run, load_model(parent.run.model.uri)
    cohort, table = run.open_cohort(), pd.read_parquet(run.predictions.uri).query("split == 'test'")
    cases = {case.image_id: case for case in cohort.cases}
    found = [predictor.predict_pixels(cohort.pixels(cases[each])).probabilities["nodule"] for each in table.image_id]
    assert np.allclose(found, table.nodule, atol=1e-4)
    assert to_onnx(predictor.model)[1] < 1e-4
    assert "ensemble of 2" in Path(run.model.uri, "README.md").read_text()
    assert "QQSOURCE" not in json.dumps([run.settings, run.origin["study"]])


def test_thresholds_rest_on_every_pooled_image(parent):
    point = SavedModel.open(parent.run.model).operating_points.points[0]
    pooled = [case for case in parent.run.open_cohort().cases if case.centre == "AMC" and case.split != "test"]
    assert point.positives + point.negatives == len(pooled)


def test_a_child_at_another_hospital_remembers_its_parent_s_patients(parent):
    tree = yaml.safe_load(parent.study.read_text())
    tree = {"findings": tree["findings"], "centres": {"SNUBH": tree["centres"]["SNUBH"]}, "pictures": False}
    (study := parent.study.with_name("child.yaml")).write_text(yaml.safe_dump(tree))
    start = f"model.start_from={parent.run.folder}"
    child = Run.open(Location(cxr("run", study, start, "model.freeze=true", "evaluation.resamples=200")["folder"]))
    model, before = SavedModel.open(child.model), SavedModel.open(parent.run.model)
    assert (model.network.backbone, model.network.image_size) == ("test_vit", 70)
    assert model.seen() > before.seen()
    assert before.fingerprint() in model.lineage[0]
    assert child.settings["model.start_from"] == f"runs/{parent.run.folder.name}"
    assert cxr("run", f"runs:/{child.id}", f"storage={child.storage}")["folder"] == child.folder.uri
    other_split = "model.backbone=test_vit", "model.image_size=70", "split.seed=1", "pictures=false"
    assert "test patients" in cxr("run", parent.study, start, *other_split, status=2)
