"""`import cxr` in a script with no main guard, and what is then done with its runs. Real Ray and MLflow."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import yaml
from mlflow import MlflowClient
from torch.utils.data import DataLoader

import cxr
from orchestrator.clean.erase import erase
from orchestrator.clean.sweep import clean
from orchestrator.origin import commit
from orchestrator.repeat import repeat_run
from tests.command import TINY
from tests.hospital import Site
from tests.models import most_coloured, near_lesion, spot_model, write_planted
from tests.orchestrator.clean.made import holders
from workloads.learning.network import Network, read_tensors
from workloads.phantom import write_phantom
from workloads.storage import Location

SETTINGS = dict(each.split("=") for each in TINY if "{" not in each) | {
    "train.curriculum": False,
    "train.whole.epochs": 1,
}
SCRIPT = """
import json, os, shutil, sys
print("started", file=sys.stderr)
import cxr
assert not {"numpy", "orchestrator"} & set(sys.modules)
import mlflow
mlflow.set_tracking_uri(sys.argv[1])
del os.environ["MLFLOW_TRACKING_URI"]
before = dict(os.environ)

first = cxr.run("QQSOURCE/study.yaml", json.loads(sys.argv[2]))
shutil.move("QQSOURCE", "moved")
os.mkdir("colleague"), os.chdir("colleague")
settings = {"storage": "own", "tracking.uri": first.json["tracking_uri"], "train.checkpoint_seconds": 9}
again = cxr.run(f"runs:/{first.id}", settings, name="again")
assert len(again.metrics) == 2 and dict(os.environ) == before and mlflow.get_tracking_uri() == sys.argv[1]
assert "ray" not in sys.modules
print(json.dumps([first.json, again.json]))
"""


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """A run from a weights file, and its repeat in another folder once the hospitals' files are gone."""
    folder = tmp_path_factory.mktemp("python")
    write_phantom(folder / "QQSOURCE", images=80, rows=96)
    torch.save(timm.create_model("test_resnet").state_dict(), folder / "QQSOURCE/start.pth")
    settings = SETTINGS | {"model.weights": str(folder / "QQSOURCE/start.pth"), "storage": "runs"}
    (folder / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", "sqlite:///users-own.db", json.dumps(settings)]
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "CXR_"))}
    done = subprocess.run(command, cwd=folder, env=plain, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, again = json.loads(done.stdout)
    return SimpleNamespace(folder=folder, log=done.stderr, first=first, again=again)


def test_the_script_runs_once_and_shows_progress(story):
    assert story.log.count("started\n") == 1
    assert story.log.count("Whole images: ") >= 2 and "\x1e" not in story.log


def test_a_repeat_gives_the_same_weights_and_says_what_differs(story):
    first, again = (Path(each["model"], "weights.safetensors") for each in (story.first, story.again))
    assert first.read_bytes() == again.read_bytes() and not first.samefile(again)
    assert "train.checkpoint_seconds is 9.0, and was 120" in story.log
    assert [said.split()[0] for said in story.again["differences"]] == ["train.checkpoint_seconds"]


def test_mlflow_has_how_the_run_came_about_and_no_private_path(story):
    client = MlflowClient(story.first["tracking_uri"])
    run = client.get_run(story.first["run_id"])
    tags, (cohort,) = run.data.tags, run.inputs.dataset_inputs
    study = yaml.safe_load(Path(client.download_artifacts(run.info.run_id, "study.yaml", story.folder)).read_text())
    assert study["train"]["whole"].items() >= {"epochs": 1, "learning_rate": 7e-4, "batch_size": 32}.items()
    assert tags["mlflow.source.name"].startswith("cxr run study.yaml model.backbone=test_resnet")
    assert tags.get("mlflow.source.git.commit", "") == commit()
    assert (story.folder / "runs/weights" / tags["cxr.starting_weights"]).exists()
    assert cohort.dataset.digest == run.data.params["cohort"]
    assert run.info.run_name.startswith("model.backbone=test_resnet")
    assert not [path for path in holders(Location.of(story.folder / "runs"), ["QQSOURCE"]) if "private/" not in path]
    repeat = MlflowClient(story.again["tracking_uri"]).get_run(story.again["run_id"])
    assert (repeat.info.run_name, repeat.data.tags["cxr.repeats"]) == ("again", run.info.run_id)


def test_the_stage_the_run_and_mlflow_share_one_copy_of_the_weights(story):
    files = [file for file in (story.folder / "runs").rglob("weights.*") if story.again["run_id"] not in file.parts]
    assert len(files) == 3 and len({file.stat().st_ino for file in files}) == 1


def test_a_run_gives_data_frames_and_shows_its_verdict(story):
    run = cxr.open_run(story.first["run_id"][:8], story.folder / "runs")
    assert run.metrics.loc["AMC", "auc/macro"] == story.first["metrics"]["AMC"]["auc/macro"]
    assert set(run.predictions.split) == {"validation", "test"} and list(run.history.number) == [1]
    assert run.verdict[0] in repr(run) and "<table" in run._repr_html_()
    assert cxr.runs(story.folder / "runs").id.tolist() == [run.id]


def test_a_cohort_gives_a_dataset_of_what_the_network_sees(story):
    run = cxr.open_run(story.first["folder"])
    data = run.cohort.dataset("test", "AMC")
    images, labels = next(iter(DataLoader(data, len(data))))
    rows = run.predictions.set_index("image_id").loc[[case.image_id for case in data.cases]]
    assert labels[:, 0].tolist() == rows[f"{data.findings[0]}_label"].tolist()
    saved = run.model._saved
    (network := Network(saved.network, len(data.findings))).load(read_tensors(saved.weights))
    probabilities = saved.operating_points.probabilities(network.eval()(images).logits.detach().numpy())
    assert probabilities[:, 0] == pytest.approx(rows[data.findings[0]].to_numpy(), abs=1e-4)
    with pytest.raises(cxr.InputError, match="Did you mean 'validation'"):
        run.cohort.dataset("valid")


@pytest.mark.parametrize("setting", ["model.image_size", "centres.AMC.negative"])
def test_a_repeat_cannot_change_its_cohort(story, setting):
    with pytest.raises(cxr.InputError, match="Run a study file instead"):
        repeat_run(story.first["folder"], [f"{setting}=128"])


def test_a_cleaned_run_still_opens_and_an_erased_patient_leaves_mlflow_too(story, tmp_path):
    storage = Location.of(shutil.copytree(story.folder / "runs", tmp_path / "runs"))
    clean(storage, True, 0)
    run = cxr.open_run(story.first["run_id"], storage.uri)
    theirs = run.predictions.query("split == 'test' and nodule_label == 1").iloc[0]
    words = [theirs.image_id, theirs.patient, "data:image/jpeg"]
    assert len([path for path in holders(storage, words) if path.startswith("mlflow/")]) >= 2
    galleries = {file: file.read_bytes() for file in Path(storage.path).rglob("*hits.png")}
    erase(storage, theirs.patient, None, delete=True)
    assert not [path for path in holders(storage, words) if "/model/code/" not in path]
    assert len(galleries) >= 4 and not any(file.read_bytes() == old for file, old in galleries.items())
    assert cxr.open_run(run.folder).metrics.equals(run.metrics)
    assert list(holders(Location.of(story.folder / "runs/mlflow"), words[:1]))  # the original is another storage


def test_predictions_come_in_the_order_given_and_draw_their_overlay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = cxr.load_model(spot_model(tmp_path / "model").folder.uri)
    write_planted(tmp_path / "-z.dcm"), (tmp_path / "NA").write_text("no image")
    table = model.predict_many([Path("NA"), "-z.dcm"], out="results", accept=True)
    one = model.predict("-z.dcm", accept=True)
    assert list(table) == list(pd.read_csv("results/predictions.csv")) and list(table.path) == ["NA", "-z.dcm"]
    assert table.nodule[1] == pytest.approx(one.probabilities["nodule"], abs=1e-5) and table.reason[0]
    assert near_lesion(*most_coloured(np.asarray(one.overlay("nodule"))))


def test_wrong_input_raises_the_commands_own_message(tmp_path):
    (site := Site(tmp_path))["A"].add(1)
    with pytest.raises(cxr.InputError, match=r"unknown key 'epoch'\. Did you mean 'epochs'\?$"):
        cxr.run(site.write(), {"train.whole.epoch": 8})
