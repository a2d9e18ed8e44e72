"""Whole runs through the command, on real Ray and MLflow."""

import json
import os
import re
import shutil
import signal
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
import yaml
from mlflow import MlflowClient
from sklearn.metrics import roc_auc_score

from tests.command import CXR, TINY, cxr, signalled, wait_until
from tests.s3 import free_ports
from workloads.cohort.store import Cohort
from workloads.learning.model import SavedModel
from workloads.phantom import write_phantom
from workloads.storage import Location

ODD = '서울 <b>"50%"'
SETTINGS = (*TINY, "train.workers=2", "train.whole.epochs=12", "train.checkpoint_seconds=0")

pytestmark = pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="two workers need two cores")


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """One traced run on two workers, which most tests here look at."""
    folder = tmp_path_factory.mktemp("pipeline")
    study = write_phantom(folder / "QQSOURCE", images=121, rows=96)
    tree = yaml.safe_load(study.read_text())
    tree["centres"][ODD] = tree["centres"].pop("SNUBH")
    study.write_text(yaml.safe_dump(tree))
    (home := folder / "home").mkdir()
    (home / "timm.py").write_text("raise SystemExit('a file in the working folder hid a library')")
    trace = []
    if shutil.which("strace"):
        trace = [
            "strace",
            "-f",
            "--seccomp-bpf",
            "-qq",
            "-e",
            "trace=connect,bind,listen",
            "-e",
            "signal=none",
            "-yy",
            "-o",
            folder / "trace",
        ]
    storage = folder / "runs"
    environment = os.environ | {"HOME": str(home)}
    result = cxr("run", study, f"storage={storage}", *SETTINGS, prefix=trace, env=environment, cwd=home)
    return SimpleNamespace(
        study=study, folder=folder, storage=storage, client=MlflowClient(result["tracking_uri"]), result=result
    )


def children(client, run_id):
    experiment = client.get_run(run_id).info.experiment_id
    return {
        run.data.tags["centre"]: run
        for run in client.search_runs([experiment], f"tags.mlflow.parentRunId = '{run_id}'")
    }


def artifacts(client, run_id, path=None):
    listed = client.list_artifacts(run_id, path)
    return [name for each in listed for name in (artifacts(client, run_id, each.path) if each.is_dir else [each.path])]


def test_a_run_connects_to_nothing_but_loopback(first):
    if not (first.folder / "trace").exists():
        pytest.skip("strace is not installed")
    calls = (first.folder / "trace").read_text().splitlines()
    contacted = {
        found
        for call in calls
        if "connect(" in call
        for found in re.findall(r'(?:inet_addr\(|AF_INET6, )"(.+?)"', call)
    }
    listening = {found for call in calls for found in re.findall(r"listen\(\d+<TCP(?:v6)?:\[\[?(.+?)\]?:\d+\]", call)}
    assert contacted
    assert listening
    assert contacted | listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert {each.name for each in (first.folder / "home").iterdir()} <= {"timm.py", ".cache", ".config"}  # fonts


def test_every_test_image_is_scored_once_and_the_metrics_follow_from_the_predictions(first):
    rows = pq.read_table(first.result["predictions"]).to_pandas()
    cohort = Cohort.open(Location.of(next((first.storage / "cohorts").glob("*-*"))))
    assert sorted(rows.image_id) == [case.image_id for case in cohort.cases if case.split != "train"]
    assert rows.groupby("patient").split.nunique().max() == 1
    for centre, test in rows[rows.split == "test"].groupby("centre"):
        assert first.result["metrics"][centre]["auc/nodule"] == pytest.approx(
            roc_auc_score(test.nodule_label, test.nodule)
        )


def test_each_centre_has_a_child_run_with_the_same_keys_and_pictures(first):
    found = children(first.client, first.result["run_id"])
    assert set(found) == {"AMC", ODD}
    amc, other = found["AMC"], found[ODD]
    assert set(amc.data.metrics) == set(other.data.metrics) >= {"auc/macro", "hit_rate/all", "sensitivity/nodule"}
    assert artifacts(first.client, amc.info.run_id) == artifacts(first.client, other.info.run_id) != []
    assert other.data.metrics["auc/macro"] == first.result["metrics"][ODD]["auc/macro"]
    parent = first.client.get_run(first.result["run_id"])
    assert {run.info.status for run in (amc, other, parent)} == {"FINISHED"}
    assert parent.data.metrics["whole/workers"] == 2
    assert {"patch/loss", "whole/images_per_second", "whole/data_wait"} <= set(parent.data.metrics)
    for phase in "starting_workers", "training_steps", "loading_checkpoints_and_restarts", "evaluation_and_report":
        assert parent.data.metrics[f"seconds/{phase}"] > 0
    assert "report.html" in artifacts(first.client, parent.info.run_id)


def test_no_source_path_or_patient_leaves_the_private_folder(first):
    files = [file for file in first.storage.rglob("*") if file.is_file() and "private" not in file.parts]
    assert len(files) > 30
    assert not [file for file in files if re.search(rb"QQSOURCE|PHANTOM\^\d", file.read_bytes())]


def test_the_same_command_again_changes_nothing(first):
    assert cxr("run", first.study, f"storage={first.storage}", *SETTINGS) == first.result
    assert len(first.client.get_metric_history(first.result["run_id"], "whole/loss")) == 12


def test_killed_twice_and_with_an_image_cut_short_it_ends_with_the_same_weights_in_one_mlflow_run(first, tmp_path):
    study = shutil.copytree(first.study.parent, tmp_path / "export") / first.study.name
    command = ("run", study, f"storage={tmp_path}", *SETTINGS)

    def past(epochs):
        return lambda: any(
            len(json.loads(f.read_text())["epochs"]) >= epochs for f in tmp_path.glob("stages/whole-*/history.json")
        )

    assert signalled(command, past(1), signal.SIGTERM) == 130
    began = json.loads(next(tmp_path.glob("runs/*/mlflow.json")).read_text())
    client = MlflowClient(began["tracking_uri"])
    assert client.get_run(began["run_id"]).info.status == "KILLED"
    assert signalled(command, past(9), signal.SIGKILL) == -signal.SIGKILL
    image = min(study.parent.glob("amc/images/**/*.dcm"))
    image.write_bytes(image.read_bytes()[:-900])
    result = cxr(*command)
    assert "1 of the cohort's images are gone or changed at AMC" in result["warnings"][0]
    assert result["run_id"] == began["run_id"]
    assert [point.step for point in client.get_metric_history(result["run_id"], "whole/loss")] == list(range(1, 13))
    assert len(children(client, result["run_id"])) == 2
    weights = (Path(each["model"], "weights.safetensors").read_bytes() for each in (result, first.result))
    assert next(weights) == next(weights)
    assert result["metrics"] == first.result["metrics"]


def test_a_diverged_run_says_why_and_is_not_retried(first):
    log = cxr(
        "run",
        first.study,
        f"storage={first.storage}",
        *TINY,
        "name=diverging",
        "recipe=paper",
        "train.patch.learning_rate=1e30",
        status=1,
    )
    assert "Lower train.patch.learning_rate" in log
    assert "workers failed" not in log
    runs = first.client.search_runs([first.client.get_experiment_by_name("diverging").experiment_id])
    assert {run.info.status for run in runs} == {"FAILED"}


def test_missing_weights_are_an_error(first):
    log = cxr("run", first.study, f"storage={first.storage}", *TINY, "model.weights=absent.pth", status=2)
    assert "absent.pth" in log
    offline = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(first.folder / "empty"),
        "HF_HUB_CACHE": str(first.folder / "empty"),
    }
    log = cxr("run", first.study, f"storage={first.storage}", "model.image_size=64", status=1, env=offline)
    assert "set model.weights to that file" in log


def test_evaluating_on_its_own_cohort_repeats_the_run_and_on_seen_patients_is_refused(first):
    arguments = ("evaluate", first.result["model"], first.study, f"storage={first.storage}", "evaluation.resamples=200")
    again = cxr(*arguments)
    for centre, metrics in first.result["metrics"].items():
        for key in "auc/macro", "sensitivity/abnormal", "specificity/nodule", "hit_rate/all":
            assert again["metrics"][centre][key] == pytest.approx(metrics[key])
    assert "trained or validated on" in cxr(*arguments, "--all-images", status=2)


def test_varying_a_setting_reuses_finished_runs_and_compares_them(first):
    study = (first.study, f"storage={first.storage}", *SETTINGS)
    varied = cxr("compare", *study, "--vary", "train.centres=all,AMC", "--seeds", "1")
    assert varied["reference"] == "train.centres=all"
    macro = {each["centre"]: each for each in varied["contrasts"] if each["outcome"] == "macro"}
    assert macro["AMC"]["reference"]["value"] == pytest.approx(first.result["metrics"]["AMC"]["auc/macro"])
    assert "comparison.html" in artifacts(first.client, varied["run_id"])

    alone = cxr("run", *study, "train.centres=AMC")
    given = cxr("compare", first.result["run_id"], alone["folder"], "--storage", first.storage)
    assert [each["difference"]["value"] for each in given["contrasts"]] == [
        each["difference"]["value"] for each in varied["contrasts"]
    ]


def test_per_centre_thresholds_need_no_training_and_travel_with_the_model(first):
    rules = "evaluation.per_centre=true", "evaluation.thresholds.nodule=0.3"
    result = cxr("run", first.study, f"storage={first.storage}", *SETTINGS, *rules)
    assert "training steps" not in json.loads((Path(result["folder"]) / "seconds.json").read_text())
    points = SavedModel.open(Location.of(result["model"])).operating_points
    for centre, metrics in result["metrics"].items():
        assert metrics["auc/macro"] == pytest.approx(first.result["metrics"][centre]["auc/macro"])
        assert metrics["threshold/nodule"] == 0.3
        assert metrics["threshold/abnormal"] == points.centres[centre].abnormal.threshold != points.abnormal.threshold
    assert {tuple(gap["centres"]) for gap in result["gaps"]} == {("AMC", ODD)}


def test_the_ui_serves_the_report_on_loopback(first):
    (port,) = free_ports(1)
    address = f"http://127.0.0.1:{port}/get-artifact?path=report.html&run_uuid={first.result['run_id']}"
    pages = []

    def fetched():
        with suppress(OSError), urllib.request.urlopen(address) as page:
            pages.append(page.read())
        return pages

    with subprocess.Popen([CXR, "ui", first.storage, "--port", str(port)], start_new_session=True) as server:
        try:
            wait_until(fetched, 120)
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    assert pages == [Path(first.result["report"]).read_bytes()]
