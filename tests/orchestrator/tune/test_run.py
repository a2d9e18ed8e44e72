"""Searches through the command, on real Ray and MLflow."""

import json
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient

from tests.command import TINY, cxr, signalled
from workloads.phantom import write_phantom

# The study's own weights leave two findings unlearnt. Of the rates, one learns nothing and one diverges.
PLANTED = "loss.class_weights={consolidation: 0, pleural_effusion: 0}"
SETTINGS = (*TINY, "train.whole.epochs=12", "train.patch.learning_rate=1e-5", PLANTED)
SETTINGS += ("split={train: 0.5, validation: 0.4, test: 0.1}", "tune.branches=false")
FINDINGS = ("consolidation", "pleural_effusion")
SPACE = (
    "tune.space={"
    + ", ".join(f"loss.class_weights.{finding}: [1]" for finding in FINDINGS)
    + ", train.whole.learning_rate: [3e-3, 1e-9, 1e30]}"
)


def saved_trials(storage):
    return [json.loads(file.read_text()) for file in sorted(storage.glob("searches/*/trials/*.json"))]


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """Finished with one trial, paused in a second, extended to five, killed once one was stopped, and resumed."""
    folder = tmp_path_factory.mktemp("search")
    storage = folder / "runs"
    command = ("tune", write_phantom(folder / "phantom", images=240, rows=96), f"storage={storage}", *SETTINGS, SPACE)
    cxr(*command, "tune.trials=1")
    paused = cxr(*command, "tune.trials=2", "tune.minutes=0.0001")
    paused["checkpoints"] = len(list(storage.glob("stages/*/checkpoint*")))
    signalled(
        (*command, "tune.trials=5"),
        lambda: any(trial["status"] == "stopped" for trial in saved_trials(storage)),
        signal.SIGKILL,
    )
    before = saved_trials(storage)
    result = cxr(*command, "tune.trials=5")
    by_rate = {
        trial["values"]["train.whole.learning_rate"]: trial for trial in result["trials"][1:] if not trial["raises"]
    }
    return SimpleNamespace(
        command=command, storage=storage, before=before, paused=paused, result=result, by_rate=by_rate
    )


def test_a_resumed_search_repeats_no_finished_trial(search):
    after = saved_trials(search.storage)
    assert len(after) == 5
    for trial in search.before:
        assert after[trial["number"]]["values"] == trial["values"]
        assert trial["status"] in ("running", "paused") or after[trial["number"]] == trial
    assert cxr(*search.command, "tune.trials=5") == search.result


def test_the_time_limit_pauses_a_trial_and_the_next_launch_resumes_it(search):
    assert [trial["status"] for trial in search.paused["trials"]] == ["finished", "paused"]
    assert search.paused["checkpoints"] == 1
    assert "1 of 2 trials are paused" in search.paused["verdict"][0]
    assert search.result["trials"][1]["status"] != "paused"


def test_the_first_trial_runs_to_the_end_and_its_planted_weight_is_recovered_from(search):
    first = search.result["trials"][0]
    assert (first["status"], len(first["scores"])) == ("finished", 12)
    assert search.result["best_trial"] == search.by_rate[3e-3]["number"]
    assert search.result["gain"] > search.result["gain_low"] > 0
    assert "beat your settings. On 3 fresh seeds" in search.result["verdict"][0]


def test_hopeless_trials_end_early_and_free_their_checkpoints(search):
    assert search.by_rate[1e30]["status"] == "diverged"
    assert search.by_rate[1e-9]["status"] == "stopped"
    assert len(search.by_rate[1e-9]["scores"]) < 12
    assert not list(search.storage.glob("stages/*/checkpoint*"))
    finished = sum("finished" in file.read_text() for file in search.storage.glob("searches/*/*/*.json"))
    assert len(list(search.storage.glob("stages/whole-*/weights*"))) == finished


def test_trials_share_one_patch_stage_for_each_seed_and_score_no_test_image(search):
    assert len(list(search.storage.glob("stages/patch-*"))) == 4
    assert not list(search.storage.glob("scores/*"))


def test_mlflow_has_each_trial_once_and_closed(search):
    client = MlflowClient(search.result["tracking_uri"])
    parent = client.get_run(search.result["run_id"])
    trials = client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    assert sorted(run.info.status for run in (parent, *trials)) == ["FAILED", *["FINISHED"] * 4, "KILLED"]
    assert all("validation_auc/nodule/SNUBH" in run.data.metrics for run in trials if run.info.status == "FINISHED")
    assert [each.path for each in client.list_artifacts(parent.info.run_id)] == ["search.html"]
    assert "optimistic" in Path(search.result["report"]).read_text()


def test_the_best_study_file_runs_as_it_is_and_trains_nothing(search):
    trained = {file: file.stat().st_mtime_ns for file in search.storage.glob("stages/*/weights*")}
    assert cxr("run", search.result["best"])["metrics"]["AMC"]["auc/macro"] > 0.5
    assert {file: file.stat().st_mtime_ns for file in search.storage.glob("stages/*/weights*")} == trained


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("tune.space.train.whole.learning_rat=[1]", "Did you mean 'learning_rate'"),
        ("tune.space.split.seed=[1, 2]", "cannot be searched"),
        ("tune.space.model.image_size={low: 64, high: 128}", "list of values"),
        ("tune.space.train.images_per_pass={low: 4, high: 16}", "list of values"),
        ("tune.space.model.weights=[none, absent.pth]", "absent.pth"),
        ("tune.space.loss.trunk.positive_weights=[auto]", "cannot be searched"),
        ("loss.trunk={}", "loss.trunk=null"),
        ("train.workers=4000", "train.workers"),
    ],
)
def test_a_search_that_cannot_work_is_refused(search, setting, message):
    assert message in cxr(*search.command, setting, status=2)
