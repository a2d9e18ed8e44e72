"""The workers' reports, turned into log lines, the time of each phase, and gauges."""

import logging
import time
from contextlib import suppress
from functools import partial

from orchestrator.clock import Clock
from orchestrator.cluster.gauges import export
from orchestrator.cluster.resources import Workers
from orchestrator.train.job import SCORING, Job, WorkerMetrics
from workloads.evaluation.history import Epoch

log = logging.getLogger(__name__)

WHILE_RUNNING = ("progress_time_seconds", "checkpoint_time_seconds", "workers", "images_per_second", "data_wait_ratio")
SECONDS_BETWEEN_NOTES = 10
STARTING, WAITING = "starting workers", "waiting for room"
BETWEEN_STEPS = "loading, checkpoints and restarts"  # what is left of the stages once their epochs are taken out


class Watch:
    """The driver exports everything, so that no series breaks off with a lost worker."""

    def __init__(self, job: Job, workers: Workers, clock: Clock) -> None:
        self._job, self._wanted, self._clock = job, workers, clock
        self._export = partial(export, study=job.study, run=job.name)
        self._last: WorkerMetrics | None = None  # that came from workers
        self._waiting, self._restarts, self._earlier_epochs = False, 0, len(self._epochs())
        self._noted_at = self._group_began = time.monotonic()
        self._export("restarts", 0)
        self._export("progress_time_seconds", time.time())

    def note(self, metrics: WorkerMetrics) -> None:
        self._export("workers", metrics.workers)
        self._export("images_per_second", metrics.images_per_second)
        self._export("data_wait_ratio", metrics.data_wait)
        if not (metrics.workers or self._waiting):
            log.warning("Waiting for room: no node has %s free. `ray status` shows why.", self._wanted.share)
        self._waiting = not metrics.workers
        self._clock.turn_to(WAITING if self._waiting else "scoring" if metrics.task == SCORING else BETWEEN_STEPS)
        if self._waiting:
            return
        before, self._last = self._last, metrics
        if not before or metrics.group != before.group:
            self._group_began = time.monotonic()
        elif (late := metrics.uptime - (time.monotonic() - self._group_began)) > 0:  # its first report was slow to come
            self._clock.move(late, STARTING, BETWEEN_STEPS)
            self._group_began -= late
        self._export("progress_time_seconds", time.time())
        if metrics.task:
            self._export("done_ratio", metrics.done / metrics.total, task=metrics.task)
        if metrics.seconds_left is not None and time.monotonic() - self._noted_at >= SECONDS_BETWEEN_NOTES:
            self._noted_at = time.monotonic()
            with suppress(OSError):  # only for `cxr runs` to show
                (self._job.stages[-1].folder / "progress.json").write_json({"seconds_left": metrics.seconds_left})
        if metrics.checkpoint_time:
            self._export("checkpoint_time_seconds", metrics.checkpoint_time)
        if not before or metrics.group != before.group:
            self._note_new_group(metrics.workers, before)
        elif metrics.saved_epochs != before.saved_epochs:
            with suppress(OSError):  # a storage that is busy is no reason to end the workers
                self._export_last_epochs()

    def close(self) -> None:
        with suppress(OSError):
            self._export_last_epochs()
            for epoch in self._epochs()[self._earlier_epochs :]:
                self._clock.move(epoch.validation_seconds, BETWEEN_STEPS, "validation")
                self._clock.move(epoch.seconds * epoch.data_wait, BETWEEN_STEPS, "waiting for data")
                self._clock.move(epoch.seconds * (1 - epoch.data_wait), BETWEEN_STEPS, "training steps")
        for name in WHILE_RUNNING:
            self._export(name, 0)

    def _epochs(self) -> list[Epoch]:
        return [epoch for stage in self._job.stages if (history := stage.history()) for epoch in history.epochs]

    def _note_new_group(self, workers: int, before: WorkerMetrics | None) -> None:
        if before:
            log.warning("Going on from the last checkpoint. Workers: %d.", workers)
            self._restarts += workers <= before.workers
            self._export("restarts", self._restarts)
        if workers < self._wanted.count:
            log.warning("Only %d of %s have room. More join as room comes free.", workers, self._wanted)

    def _export_last_epochs(self) -> None:
        for history in filter(None, (stage.history() for stage in self._job.stages)):
            for epoch in history.epochs[-1:]:
                self._export("loss", epoch.loss, stage=history.stage)
                for centre, validation in epoch.validation.items():
                    self._export("validation_loss", validation.loss, stage=history.stage, centre=centre)
                    for finding, area in validation.auc.items():
                        self._export("validation_auc", area, stage=history.stage, centre=centre, finding=finding)
