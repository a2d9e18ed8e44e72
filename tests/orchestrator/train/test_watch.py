from types import SimpleNamespace

import pytest

from orchestrator.train import watch
from orchestrator.train.job import Job
from orchestrator.train.run import _clear_up
from workloads.storage import UNFINISHED, Location


@pytest.fixture
def job(tmp_path):
    folder = Location.of(tmp_path)
    stage = SimpleNamespace(
        folder=folder, checkpoint=folder / "state", weights=folder / "weights", history=lambda: None
    )
    return Job("chest", folder, (stage,))


def test_restarts_are_counted_but_growth_is_not_and_an_ended_job_cannot_look_stalled(job, monkeypatch):
    shown = {}
    monkeypatch.setattr(watch, "export", lambda name, value, **labels: shown.update({name: value}))
    monkeypatch.setattr(watch, "SECONDS_BETWEEN_LOOKS", -1)
    watching, restarts = watch.Watch(job), []
    job.stages[0].checkpoint.write_bytes(b"")
    for step, (group, workers) in enumerate([("a", 2), ("a", 2), ("b", 1), ("c", 2), ("d", 2)]):
        speed = {"images_per_second": 9.0, "data_wait": 0.5}
        job.progress.write_json({"group": group, "workers": workers, "tasks": {"Patches": [step, 8, ""]}} | speed)
        watching.look()
        restarts.append(shown["restarts"])
    assert restarts == [0, 0, 1, 1, 2]
    assert shown["done_ratio"] == 0.5
    assert shown["checkpoint_time_seconds"] == job.saved_at > 0
    watching.close()
    assert shown["progress_time_seconds"] == shown["data_wait_ratio"] == 0


def test_a_new_launch_keeps_the_checkpoint_and_drops_what_a_killed_one_left(job):
    for file in job.stages[0].checkpoint, job.stop, job.progress, job.folder / f".0123{UNFINISHED}":
        file.write_bytes(b"x")
    _clear_up(job)
    assert [file.path for file in job.folder.files()] == ["state"]
