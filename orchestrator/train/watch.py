"""A running job as its driver sees it in the storage, turned into gauges."""

import logging
import time
from contextlib import suppress
from functools import partial
from typing import Any

from orchestrator.cluster.gauges import export
from orchestrator.train.job import Job

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LOOKS = 1.0
WHILE_RUNNING = ("progress_time_seconds", "checkpoint_time_seconds", "workers", "images_per_second", "data_wait_ratio")


class Watch:
    """The driver exports everything, so that no series breaks off with a lost worker."""

    def __init__(self, job: Job) -> None:
        self._job, self._export = job, partial(export, study=job.study, run=job.folder.name)
        self._posted: dict[str, Any] = {}
        self._restarts, self._saved_at, self._next_look = 0, 0.0, 0.0
        self._export("restarts", 0)
        self._export("progress_time_seconds", time.time())

    def look(self) -> None:
        if time.monotonic() > self._next_look:
            self._next_look = time.monotonic() + SECONDS_BETWEEN_LOOKS
            with suppress(OSError):  # nothing is posted yet, or the storage is busy
                self._note_progress(self._job.progress.read_json())
                self._note_checkpoint(self._job.saved_at)

    def close(self) -> None:
        with suppress(OSError):
            self._note_checkpoint(self._job.saved_at)
        for name in WHILE_RUNNING:
            self._export(name, 0)

    def _note_progress(self, posted: dict[str, Any]) -> None:
        before, self._posted = self._posted, posted
        if posted == before:
            return
        if before and posted["group"] != before["group"]:
            log.warning("Going on from the last checkpoint. Workers: %d.", posted["workers"])
            self._restarts += posted["workers"] <= before["workers"]
        self._export("restarts", self._restarts)
        self._export("workers", posted["workers"])
        self._export("images_per_second", posted["images_per_second"])
        self._export("data_wait_ratio", posted["data_wait"])
        self._export("progress_time_seconds", time.time())
        for task, (done, total, _) in posted["tasks"].items():
            self._export("done_ratio", done / total, task=task)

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
