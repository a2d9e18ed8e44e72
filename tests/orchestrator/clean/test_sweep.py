import errno
import json
import os
import shutil
import threading
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from orchestrator.activity import cleaning, keep_for, working
from orchestrator.clean import sweep
from orchestrator.clean.sweep import clean
from orchestrator.cli.storage import app
from orchestrator.lease import lease
from orchestrator.listing import list_runs
from orchestrator.resume import kept_cohorts
from orchestrator.runs import Run
from orchestrator.tracking.address import embedded_uri
from orchestrator.tracking.experiment import Experiment
from tests.orchestrator.clean.made import (
    WEIGHT_BYTES,
    contents,
    diverged_in,
    killed_after,
    run_in,
    site_with,
    stage_in,
)
from tests.s3 import bucket  # noqa: F401
from workloads.errors import Damaged, InputError
from workloads.storage import Location

WINNER, LOSER, STOPPED = (f"whole-{digit * 16}" for digit in "abc")


def afternoon(folder, *settings):
    site = site_with(folder)
    old = site.ingest(*settings, "model.image_size=48").cohort
    finished = run_in(site, *settings)
    full = run_in(site, *settings, "seed=1", error=OSError(errno.ENOSPC, "No space left on device", "/a/b/file"))
    diverged, killed = diverged_in(site, *settings, "seed=2"), run_in(site, *settings, "seed=3", finished=False)
    storage = finished.storage
    stage_in(storage, LOSER), stage_in(storage, STOPPED, finished=False)
    keep_for(storage / "searches" / ("d" * 16), [stage_in(storage, WINNER)])
    (storage / "searches" / ("d" * 16) / "outcome.json").write_json({})
    return SimpleNamespace(**locals())


@pytest.fixture
def made(tmp_path):
    return afternoon(tmp_path)


def needed(made):
    """Written out by hand."""
    whole = [made.finished.cohort, made.finished.stages[1], f"stages/{WINNER}", "private", "pixels/size=32", "searches"]
    for run in made.finished, made.full, made.killed:
        whole += [f"runs/{run.folder.name}", *(run.stages if run != made.finished else ())]
    whole += [f"{made.finished.stages[0]}/history.json", "scores", "launches"]
    return {path: data for path, data in contents(made.storage).items() if path.startswith(tuple(whole))}


def on_disk(storage):
    return sum({file.stat().st_ino: file.stat().st_size for file in map(Path, paths(storage))}.values())


def paths(storage):
    return [(storage / path).path for path in contents(storage)]


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    return json.loads(result.stdout) if "--json" in words else result.stdout


def test_it_lists_without_changing_anything_and_then_frees_exactly_that(made):
    before, size, expected = contents(made.storage), on_disk(made.storage), needed(made)
    listed = command("clean", made.storage, "--json")
    assert "Add --yes" in command("clean", made.storage)
    assert contents(made.storage) == before
    done = command("clean", made.storage, "--yes", "--json")
    assert contents(made.storage) == expected
    assert listed["freed_bytes"] == done["freed_bytes"] == size - on_disk(made.storage) > 5 * WEIGHT_BYTES
    assert not made.diverged.folder.exists()
    assert command("clean", made.storage, "--json")["items"] == []


def test_on_s3_the_same_is_left(tmp_path, bucket):  # noqa: F811
    made = afternoon(tmp_path, f"storage={bucket / 'storage'}")
    expected = needed(made)
    with lease(made.killed.folder, "this run"):
        assert sorted(run.state for run in list_runs(made.storage)) == ["failed", "failed", "finished", "running"]
        clean(made.storage, True, 7)
    assert contents(made.storage) == expected and not made.diverged.folder.exists()


def test_idle_work_is_abandoned_unless_it_is_running(made):
    with lease(made.killed.folder, "this run"):
        clean(made.storage, True, 0)
    assert {run.folder for run in list_runs(made.storage)} == {made.finished.folder, made.killed.folder}
    assert all((made.storage / stage).files() for stage in made.killed.stages)
    clean(made.storage, True, 0)
    assert not list(Path(made.storage.path).glob("stages/*/checkpoint*")) + (made.storage / "scores").files()
    assert made.finished.results().centres


def test_killed_at_any_point_it_loses_nothing_and_the_next_one_finishes(made, tmp_path, monkeypatch):
    expected = needed(made)
    for after in count():
        storage = Location.of(shutil.copytree(made.storage.path, tmp_path / str(after)))
        os.utime((storage / made.finished.cohort / "manifest.json").path)  # it is still the latest
        with killed_after(after, monkeypatch) as struck:
            clean(storage, True, 7)
        assert contents(storage).items() >= expected.items()
        for marked in Path(storage.path).glob("stages/*/weights.safetensors"):
            assert (marked.parent / "validation/1.npy").exists()
        clean(storage, True, 7)
        assert contents(storage) == expected, after
        if not struck:
            break
    assert after > 15


def test_what_it_does_not_know_stays(made, tmp_path):
    foreign = [
        *("notes.txt", "stages/mine/weights.safetensors", f"stages/{LOSER}/notes.txt", "weights/mine.pth"),
        *(f"runs/{made.diverged.folder.name}/why.txt", "runs/mine/report.html", "pixels/size=48/centre=A/a.parquet"),
    ]
    for path in foreign:
        (made.storage / path).write_bytes(b"mine")
    shared = stage_in(Location.of(tmp_path / "other"), f"whole-{'e' * 16}")
    Path(made.storage.path, "stages", shared.name).symlink_to(shared.path)
    renamed = Path(made.finished.folder.path).rename(Path(made.storage.path, "runs/best"))
    clean(made.storage, True, 0)
    assert all((made.storage / path).exists() for path in foreign)
    assert len(shared.files()) == 3
    assert Run.open(Location.of(renamed)).open_cohort().has_pictures
    assert not (made.storage / "stages" / LOSER / "weights.safetensors").exists()


@pytest.mark.parametrize("text", [b"{", b'{"format_version": 2}', None])
def test_a_run_that_cannot_be_read_stops_it(made, text):
    file = made.finished.folder / "run.json"
    file.write_bytes(text) if text else file.delete()
    before = contents(made.storage)
    with pytest.raises(Damaged, match="Nothing was deleted"):
        clean(made.storage, True, 0)
    assert contents(made.storage) == before


def test_a_job_that_may_need_anything_holds_it_back_and_a_later_one_waits_for_it(made):
    with working(made.storage) as begun:
        assert clean(made.storage, True, 0).busy
        assert made.diverged.folder.exists()
        begun()
        assert not clean(made.storage, False, 0).busy
    started = threading.Event()

    def job():
        with working(made.storage):
            started.set()

    with cleaning(made.storage):
        (thread := threading.Thread(target=job)).start()
        assert not started.wait(0.3)
    thread.join()
    assert started.is_set()


def test_an_interrupted_search_keeps_its_cohort_and_all_stages(made):
    with pytest.raises(KeyboardInterrupt), kept_cohorts([made.site.study()], "search", lambda _: made.old):
        raise KeyboardInterrupt
    clean(made.storage, True, 7)
    assert (made.storage / "stages" / STOPPED / "checkpoint.safetensors").exists()
    assert made.old.is_published and made.old.has_pictures


def test_the_latest_ingest_and_an_interrupted_one_stay_while_they_are_recent(tmp_path):
    site = site_with(tmp_path)
    shutil.rmtree(site.ingest("model.image_size=48").cohort.location.path)
    storage = site.ingest().cohort.location.parent.parent
    assert clean(storage, True, 7).removals == []
    assert site.ingest().decoded == site.ingest("model.image_size=48").decoded == 0
    clean(storage, True, 0)
    assert not (storage / "pixels").files()
    assert site.ingest().decoded == 20


def test_weights_are_stored_once_and_a_storage_with_copies_gets_there(made, tmp_path):
    names = made.finished.model / "weights.safetensors", made.storage / made.finished.stages[1] / "weights.safetensors"
    assert Path(names[0].path).samefile(names[1].path)
    copy = Location.of(shutil.copytree(made.storage.path, tmp_path / "copy"))
    merged = [size for each, size in clean(copy, True, 7).removals if each.kind == sweep.COPIES]
    assert merged == [WEIGHT_BYTES]
    assert replace(made.finished, folder=copy / "runs" / made.finished.folder.name).results()


def test_it_starts_on_a_full_disk(made, monkeypatch):
    with working(made.storage):
        reserve, create = made.storage / "launches/reserve", Location.create

    def create_if_room(file, data):
        if reserve.exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        return create(file, data)

    monkeypatch.setattr(Location, "create", create_if_room)
    assert clean(made.storage, True, 7).removals


def test_a_named_run_goes_with_its_artifacts_unless_it_is_registered(made):
    experiment = Experiment.open(uri := embedded_uri(made.storage), "study")
    entry, client = experiment.entry(made.finished.token, "title"), experiment.client
    made.finished.mlflow_id_file.write_json({"run_id": entry.id, "tracking_uri": uri})
    entry.log_files(made.finished.folder, ["report.html"])
    client.create_registered_model("chest")
    client.create_model_version("chest", f"runs:/{entry.id}/model", entry.id)
    with pytest.raises(InputError, match="registered as models:/chest/1"):
        command("clean", made.storage, "--run", entry.id[:8], "--yes")
    client.delete_model_version("chest", "1")
    command("clean", made.storage, "--run", entry.id[:8], "--yes")
    assert not made.finished.folder.exists() and not (made.storage / "mlflow/artifacts").files()
    assert not (made.storage / made.finished.stages[1]).exists()
    assert client.get_run(entry.id).info.lifecycle_stage == "deleted"


def test_a_run_that_another_starts_from_goes_only_with_it(made):
    child = replace(made.killed, settings={"model.start_from": f"runs/{made.finished.folder.name}"}).save()
    with pytest.raises(InputError, match="Name both"):
        clean(made.storage, True, 7, [made.finished])
    clean(made.storage, True, 7, [made.finished, child])
    assert [run.folder for run in list_runs(made.storage)] == [made.full.folder]


def test_runs_are_listed_with_state_progress_result_and_size(made):
    (made.storage / made.killed.stages[1] / "progress.json").write_json({"seconds_left": 1200})
    with lease(made.killed.folder, "this run"):
        listed = {run["id"]: run for run in command("runs", made.storage, "--json")["runs"]}
        shown = command("runs", made.storage)
    states = [listed[run.folder.name]["state"] for run in (made.finished, made.full, made.diverged, made.killed)]
    assert states == ["finished", "failed", "failed", "running"]
    assert listed[made.finished.id]["bytes"] == sum(file.size for file in made.finished.folder.files())
    assert listed[made.killed.id]["bytes"] > 2 * WEIGHT_BYTES
    for said in "A 0.750", "whole 1/15, 20 min left", "Cannot write .../file: the disk is full":
        assert said in shown
    assert "unfinished" in command("runs", made.storage)
    with pytest.raises(InputError, match="no storage"):
        command("runs", made.site["A"].images)
