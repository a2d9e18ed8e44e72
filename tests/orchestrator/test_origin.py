"""What a run records of itself, its name, and the study that is made of that again."""

import subprocess
from dataclasses import replace

import pytest

from orchestrator import origin, repeat
from orchestrator.naming import name_by_changes, remember_first
from orchestrator.planning import plan_training, public_tree
from orchestrator.tracking.address import embedded_uri
from orchestrator.tracking.follow import Follower
from orchestrator.tracking.record import RunRecorder
from tests.command import CXR
from tests.hospital import TINY_NETWORK, Site
from workloads.errors import Damaged

DOTTED = "n. 1"


@pytest.fixture(scope="module")
def ingested(tmp_path_factory):
    (site := Site(tmp_path_factory.mktemp("origin")))["A"].add_many(range(20))
    return site, site.ingest().cohort


def test_the_recorded_command_has_no_folder_address_or_sheet(monkeypatch):
    monkeypatch.setattr(origin, "_words", [])
    secret = ("centres.A.labels=QQ.csv", "storage=QQ", "tracking.uri=https://me:QQ@host", "model.weights=/QQ/w.pth")
    origin.note_command(
        ["compare", "s3://QQ/a=b/study.yaml", *secret, "--vary=centres.A.images=QQ,b", "seed=1", "--json"]
    )
    assert "QQ" not in origin.command()
    assert origin.command().startswith("cxr compare study.yaml centres.A.labels=...") and "seed=1" in origin.command()


def test_a_name_says_what_changed_from_the_defaults_and_later_from_the_first_run(ingested):
    site, cohort = ingested

    def name(*settings):
        return name_by_changes(site.study(*settings), cohort)

    assert name("seed=1") == "seed=1 model.image_size=32"
    remember_first(site.study("loss.class_weights.nodule=2"), cohort)
    assert name("loss.class_weights.nodule=2", "train.workers=2") is None
    assert name("train.whole.epochs=8") == "train.whole.epochs=8 loss.class_weights.nodule=unset"
    assert name("loss.class_weights.nodule=2", "recipe=paper").startswith("recipe=paper")
    assert "model.pooling" not in name("recipe=paper")


@pytest.mark.parametrize("by_release_0_1", [False, True])
def test_a_runs_study_is_made_again_from_what_it_recorded(ingested, by_release_0_1):
    site, cohort = ingested
    settings = (f"findings=[{DOTTED}, '007']", f"loss.class_weights={{{DOTTED}: 2}}", "name='8'", "train.centres=A")
    settings += (f"evaluation.thresholds={{{DOTTED}: {{sensitivity: 0.9}}}}", "recipe=paper", "train.mirror=true")
    study = site.study(*TINY_NETWORK, *settings)
    run = plan_training(study, cohort, None, []).run
    again = repeat._study(replace(run, origin={}) if by_release_0_1 else run, ["seed=4"])
    assert public_tree(again) == public_tree(study) | {"seed": 4}


def test_a_failed_runs_reason_is_in_mlflow_without_folders_until_it_is_resumed(ingested):
    site, cohort = ingested
    run = plan_training(site.study(*TINY_NETWORK), cohort, None, []).run.begin()

    def follower():
        return Follower(embedded_uri(run.storage), lambda uri: RunRecorder(uri, run, ["A"], [], False), run.folder)

    with pytest.raises(Damaged), run.noting_failure(), (first := follower()).following():
        raise Damaged("/home/QQ/runs/weights.safetensors is damaged.")
    client, said = first._record.parent.client, ".../weights.safetensors is damaged."
    assert client.get_run(run.id).data.tags["cxr.failure"] == run.failure()["reason"] == said
    run.begin(), follower().close("KILLED")
    assert "damaged" not in str(client.get_run(run.id).data.tags) and not run.failure()


def test_the_command_gives_its_version_and_completes_settings(monkeypatch):
    assert subprocess.check_output([CXR, "--version"], text=True).startswith("cxr 0.")
    for name, value in {
        "_CXR_COMPLETE": "complete_bash",
        "COMP_CWORD": "3",
        "COMP_WORDS": "cxr run s train.wh",
    }.items():
        monkeypatch.setenv(name, value)
    assert "train.whole.epochs=" in subprocess.check_output([CXR], text=True).split()
