"""A running job as its driver sees it in the storage, turned into log lines, bars, times and gauges."""

import logging
import time
from contextlib import suppress
from functools import partial

from orchestrator.clock import Clock
from orchestrator.cluster.gauges import export
from orchestrator.cluster.resources import Workers
from orchestrator.console import Advance
from orchestrator.train.job import SCORING, Bulletin, Job
from workloads.evaluation.history import Epoch

log = logging.getLogger(__name__)

WHILE_RUNNING = ("progress_time_seconds", "checkpoint_time_seconds", "workers", "images_per_second", "data_wait_ratio")
STARTING, WAITING = "starting workers", "waiting for room"
BETWEEN_STEPS = "loading, checkpoints and restarts"  # what is left of the stages once their epochs are taken out


class Watch:
    """The driver exports everything, so that no series breaks off with a lost worker."""

    def __init__(self, job: Job, workers: Workers, clock: Clock, show: Advance | None = None) -> None:
        self._job, self._wanted, self._clock, self._show = job, workers, clock, show
        self._export = partial(export, study=job.study, run=job.folder.name)
        self._posted: Bulletin | None = None
        self._group: Bulletin | None = None  # the last that workers posted
        self._restarts, self._saved_at, self._earlier_epochs = 0, 0.0, len(self._epochs())
        self._export("restarts", 0)
        self._export("progress_time_seconds", time.time())

    @property
    def is_waiting(self) -> bool:
        return self._posted is not None and not self._posted.workers

    def look(self) -> None:
        with suppress(OSError):  # nothing is posted yet, or the storage is busy
            if (posted := self._job.bulletin()) != self._posted:
                self._posted = posted
                self._note_progress(posted)
                self._note_checkpoint(self._job.saved_at)

    def close(self) -> None:
        with suppress(OSError):
            self._note_checkpoint(self._job.saved_at)
            for epoch in self._epochs()[self._earlier_epochs :]:
                self._clock.move(epoch.validation_seconds, BETWEEN_STEPS, "validation")
                self._clock.move(epoch.seconds * epoch.data_wait, BETWEEN_STEPS, "waiting for data")
                self._clock.move(epoch.seconds * (1 - epoch.data_wait), BETWEEN_STEPS, "training steps")
        for name in WHILE_RUNNING:
            self._export(name, 0)

    def _epochs(self) -> list[Epoch]:
        return [epoch for stage in self._job.stages if (history := stage.history()) for epoch in history.epochs]

    def _note_progress(self, posted: Bulletin) -> None:
        self._export("workers", posted.workers)
        self._export("images_per_second", posted.images_per_second)
        self._export("data_wait_ratio", posted.data_wait)
        if self.is_waiting:
            log.warning("Waiting for room: no node has %s free. `ray status` shows why.", self._wanted.share)
            self._clock.turn_to(WAITING)
            return
        self._clock.turn_to("scoring" if SCORING in posted.tasks else BETWEEN_STEPS)
        self._note_group(posted)
        self._export("progress_time_seconds", time.time())
        for task, (done, total, note) in posted.tasks.items():
            self._export("done_ratio", done / total, task=task)
            if self._show:
                self._show(task, done, total, note)

    def _note_group(self, posted: Bulletin) -> None:
        before, self._group = self._group, posted
        if before and posted.group == before.group:
            return
        if before:
            log.warning("Going on from the last checkpoint. Workers: %d.", posted.workers)
            self._restarts += posted.workers <= before.workers
            self._export("restarts", self._restarts)
        if posted.workers < self._wanted.count:
            log.warning("Only %d of %s have room. More join as room comes free.", posted.workers, self._wanted)

    def _note_checkpoint(self, saved_at: float) -> None:
        if saved_at == self._saved_at:
            return
        self._export("checkpoint_time_seconds", saved_at)
        for history in filter(None, (stage.history() for stage in self._job.stages)):
            for epoch in history.epochs[-1:]:
                self._export("loss", epoch.loss, stage=history.stage)
                for centre, validation in epoch.validation.items():
                    self._export("validation_loss", validation.loss, stage=history.stage, centre=centre)
                    for finding, area in validation.auc.items():
                        self._export("validation_auc", area, stage=history.stage, centre=centre, finding=finding)
        self._saved_at = saved_at
