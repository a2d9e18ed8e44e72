"""A search whose weights are tried as branches, through the command."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.command import TINY, cxr
from workloads.phantom import write_phantom

# Weights this close to the study's own cannot matter, so nothing may win.
SETTINGS = (*TINY, "tune.trials=6", "tune.space.loss.class_weights.nodule={low: 1, high: 1.01}")


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    study = write_phantom(tmp_path_factory.mktemp("branches"), images=121, rows=96)
    return SimpleNamespace(study=study, storage=study.parent / "runs", result=cxr("tune", study, *SETTINGS))


def stages(search):
    return {file: file.stat().st_mtime_ns for file in search.storage.glob("stages/*/weights*")}


def test_after_a_few_whole_trials_the_rest_branch_from_the_best(search):
    whole, branches = search.result["trials"][:2], search.result["trials"][2:]
    best = max((each for each in whole if each["status"] == "finished"), key=lambda each: each["score"])
    assert [each["trunk"] for each in (*whole, *branches)] == [None, None, *[best["number"]] * 4]
    assert [each["raises"] for each in branches] == [None, "nodule", None, None]
    assert {each["status"] for each in branches} == {"finished"}
    assert "What raising a weight buys" in Path(search.result["report"]).read_text()


def test_a_study_with_a_trunk_reproduces_a_branch_without_training(search):
    branch, trained = search.result["trials"][-1], stages(search)
    ((key, weight),) = branch["values"].items()
    trunk = search.result["trials"][branch["trunk"]]["values"][key]
    done = cxr("run", search.study, *TINY, f"{key}={weight}", f"loss.trunk.class_weights.nodule={trunk}")
    assert stages(search) == trained
    histories = json.loads(Path(done["folder"], "histories.json").read_text())
    assert [history["stage"] for history in histories] == ["patch", "whole", "branch"]
    assert {centre: each["auc"] for centre, each in histories[-1]["epochs"][0]["validation"].items()} == branch["auc"]


def test_when_nothing_wins_it_says_so_and_its_two_files_still_compare(search):
    assert search.result["verdict"][0].startswith("No setting beat yours.")
    assert (search.result["best_trial"], search.result["gain"]) == (0, 0)
    compared = cxr("compare", search.result["own"], search.result["best"], "--seeds", "1")
    assert "nothing differs" in compared["verdict"][1]
    assert {each["difference"]["value"] for each in compared["contrasts"]} == {0}


def test_a_clean_leaves_all_that_the_verdict_needs(search):
    assert cxr("clean", search.storage, "--yes")["freed_bytes"]
    left = stages(search)
    assert cxr("tune", search.study, *SETTINGS) == search.result
    assert stages(search) == left
