from types import SimpleNamespace

import pytest

from orchestrator import clock as clock_module
from orchestrator.clock import Clock
from orchestrator.cluster.resources import Workers
from orchestrator.train import watch
from orchestrator.train.job import SCORING, Job, WorkerMetrics
from workloads.storage import Location

TWO = Workers(2, 4, gpu=True)


@pytest.fixture
def job(tmp_path):
    folder, history = Location.of(tmp_path), SimpleNamespace(stage="whole", epochs=[])
    stage = SimpleNamespace(folder=folder, history=lambda: history)
    return Job("chest", folder, (stage,))


@pytest.fixture(autouse=True)
def shown(monkeypatch):
    shown = {}
    monkeypatch.setattr(watch, "export", lambda name, value, **labels: shown.update({name: value}))
    return shown


def test_restarts_are_counted_but_growth_is_not_and_an_ended_job_cannot_look_stalled(job, shown):
    watching, restarts = watch.Watch(job, TWO, Clock(watch.STARTING)), []
    for step, (group, workers) in enumerate([("a", 2), ("a", 2), ("", 0), ("b", 1), ("c", 2), ("d", 2)]):
        watching.note(WorkerMetrics(group, workers, "Patches", step, 10, data_wait=0.5, checkpoint_time=7))
        restarts.append(shown["restarts"])
    assert restarts == [0, 0, 0, 1, 1, 2]
    assert shown["done_ratio"] == 0.5
    assert shown["checkpoint_time_seconds"] == 7
    watching.close()
    assert shown["progress_time_seconds"] == shown["data_wait_ratio"] == 0


def test_the_log_says_once_that_there_is_no_room_and_once_that_there_is_too_little(job, monkeypatch):
    said = []
    monkeypatch.setattr(watch.log, "warning", lambda text, *values: said.append(text % values))
    watching = watch.Watch(job, TWO, Clock(watch.STARTING))
    for metrics in WorkerMetrics(), WorkerMetrics(), WorkerMetrics("a", 1), WorkerMetrics("a", 1, images_per_second=5):
        watching.note(metrics)
    assert len(said) == 2
    assert "no node has a GPU and 4 cores free" in said[0]
    assert "Only 1 of 2 GPU workers" in said[1]


def test_every_second_is_charged_once_and_an_earlier_launch_s_epochs_are_not(job, monkeypatch):
    now = SimpleNamespace(seconds=0)
    monkeypatch.setattr(clock_module, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    epochs = job.stages[0].history().epochs
    epochs.append(SimpleNamespace(seconds=400, data_wait=0.25, validation_seconds=30, loss=1, validation={}))
    watching = watch.Watch(job, TWO, clock := Clock(watch.STARTING))
    scoring = WorkerMetrics("a", 2, SCORING, 0, 9)
    for now.seconds, metrics in (7, WorkerMetrics()), (1207, WorkerMetrics("a", 2)), (2087, scoring):
        watching.note(metrics)
    epochs *= 3
    now.seconds += 0.2
    watching.close()
    assert str(clock) == (
        "Took 35 min: waiting for room 20 min; training steps 10 min; waiting for data 200 s; validation 60 s; "
        "loading, checkpoints and restarts 20 s; starting workers 7 s."
    )


def test_a_first_report_that_comes_late_does_not_count_as_starting(job, monkeypatch):
    now = SimpleNamespace(seconds=0)
    for module in clock_module, watch:
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now.seconds, time=lambda: 0))
    watching = watch.Watch(job, TWO, clock := Clock(watch.STARTING))
    for now.seconds, uptime in (20, 0), (21, 9), (30, 18):
        watching.note(WorkerMetrics("a", 2, uptime=uptime))
    assert clock.seconds() == {watch.BETWEEN_STEPS: 18, watch.STARTING: 12}
