"""A storage that release 0.1 itself writes, taken from git's history, opens whole."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient

from orchestrator.runs import Run
from tests.command import TINY, cxr, wait_until
from workloads.phantom import write_phantom
from workloads.prediction import load_model
from workloads.storage import Location

RELEASE = "81436e1"
LONG = (*TINY, "train.whole.epochs=40", "train.centres=AMC")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """One run that it finished, and one that was killed."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("this copy has no git history")
    (code := folder / "code").mkdir()
    subprocess.run(["tar", "x", "orchestrator", "workloads"], input=archive.stdout, cwd=code, check=True)
    study = write_phantom(folder / "phantom", images=121, rows=96)
    storage = study.parent / "runs"
    command, there = [sys.executable, "-m", "orchestrator", "run", study], {"cwd": code}
    there["env"] = os.environ | {"PYTHONPATH": str(code)}
    finished = json.loads(subprocess.check_output([*command, *TINY, "--json"], **there))
    searched = json.loads(
        subprocess.check_output([*command[:3], "tune", study, *TINY, "tune.trials=1", "--json"], **there)
    )
    with subprocess.Popen([*command, *LONG], **there) as killed:
        wait_until(lambda: killed.poll() is not None or len(list(storage.glob("stages/whole-*/history.json"))) == 2)
        killed.send_signal(signal.SIGKILL)
    (checkpoint,) = storage.glob("stages/whole-*/checkpoint.safetensors")
    (note,) = (file for file in storage.glob("runs/*/mlflow.json") if file.parent != Path(finished["folder"]))
    before = json.loads(checkpoint.with_name("history.json").read_text())["epochs"]
    began = json.loads(note.read_text())
    return SimpleNamespace(**locals(), resumed=cxr("run", study, *LONG))


def test_its_unfinished_run_goes_on_from_its_checkpoint_in_the_same_mlflow_run(released):
    assert released.resumed["run_id"] == released.began["run_id"]
    client = MlflowClient(released.resumed["tracking_uri"])
    assert [point.step for point in client.get_metric_history(released.began["run_id"], "whole/loss")] == [
        *range(1, 41)
    ]
    _, whole = json.loads(Path(released.resumed["folder"], "histories.json").read_text())
    assert whole["epochs"][: len(released.before)] == released.before  # their times too
    assert len(list(released.storage.glob("cohorts/*/manifest.json"))) == 1
    assert not any("keeps the cohort" in warning for warning in released.resumed["warnings"])


def test_its_finished_training_is_reused(released):
    trained = {file.read_bytes() for file in released.storage.glob("stages/*/history.json")}
    again = cxr("run", released.study, *TINY)
    assert {file.read_bytes() for file in released.storage.glob("stages/*/history.json")} == trained
    for centre, metrics in released.finished["metrics"].items():
        assert again["metrics"][centre]["auc/macro"] == pytest.approx(metrics["auc/macro"])


def test_its_search_is_found_again(released):
    assert cxr("tune", released.study, *TINY, "tune.trials=1")["run_id"] == released.searched["run_id"]


def test_its_model_predicts_the_same(released):
    cohort = Run.open(Location(released.finished["folder"])).open_cohort()
    model, cases = load_model(released.finished["model"]), {case.image_id: case for case in cohort.cases}
    for row in pq.read_table(released.finished["predictions"]).to_pylist():
        found = model.predict_pixels(cohort.pixels(cases[row["image_id"]])).probabilities
        assert found == pytest.approx({name: row[name] for name in found}, abs=1e-4)


def test_its_runs_compare_with_new_ones_even_after_space_was_freed(released, tmp_path):
    storage = shutil.copytree(released.storage, tmp_path / "runs")
    for name in "cohorts", "pixels":
        shutil.rmtree(storage / name)
    cxr("ingest", released.study, *TINY, f"storage={storage}")
    runs = (storage / "runs" / Path(each["folder"]).name for each in (released.finished, released.resumed))
    macro = {each["centre"]: each for each in cxr("compare", *runs)["contrasts"] if each["outcome"] == "macro"}
    assert macro["AMC"]["reference"]["value"] == pytest.approx(released.finished["metrics"]["AMC"]["auc/macro"])


def test_a_clean_frees_its_copies_and_leaves_its_runs_and_its_search_whole(released, tmp_path):
    storage = shutil.copytree(released.storage, tmp_path / "runs")
    for file in storage.glob("searches/*/kept.json"):  # as if this release had not opened the search
        file.unlink()
    kinds = {each["kind"] for each in cxr("clean", storage, "--yes", "--idle-days", "0")["items"]}
    assert kinds >= {"patch stages of finished runs", "second copies of weights"}
    assert {run["state"] for run in cxr("runs", storage)["runs"]} == {"finished"}
    runs = [storage / "runs" / Path(each["folder"]).name for each in (released.finished, released.resumed)]
    assert cxr("compare", *runs)["contrasts"]
    weights = (Path(each, "model/weights.safetensors") for each in (runs[0], released.finished["folder"]))
    assert next(weights).read_bytes() == next(weights).read_bytes()
