"""What one trial does: run its stages on Ray Train, and report the objective after each epoch."""

import time
from dataclasses import dataclass, replace
from typing import Any

from ray import tune

from orchestrator.cluster.resources import Workers
from orchestrator.train.job import Job
from orchestrator.train.run import run_job
from workloads.errors import CxrError, Diverged, Stopped
from workloads.evaluation.history import best_of
from workloads.search.objective import Objective
from workloads.search.trial import Status, Trial
from workloads.storage import Location


@dataclass(frozen=True)
class Assignment:
    trial: Trial
    job: Job
    workers: Workers
    search: Location


def run_trial(config: dict[str, Any], objective: Objective) -> None:
    assignment: Assignment = config["assignment"]
    watcher, started = _Watcher(assignment, objective), time.monotonic()
    status: Status
    try:
        run_job(assignment.job, lambda: assignment.workers, watcher.report)
        status, reason = "finished", ""
    except Stopped:
        status, reason = "stopped", ""
    except CxrError as error:
        status, reason = "diverged" if isinstance(error, Diverged) else "failed", str(error)
    watcher.report()
    if status in ("stopped", "diverged"):
        assignment.job.stages[-1].discard()  # first, since nothing comes back to a trial that is noted as ended
    replace(watcher.trial, status=status, reason=reason, seconds=time.monotonic() - started).save(assignment.search)


def as_result(trial: Trial, epoch: int) -> dict[str, Any]:
    """What the scheduler sees. Progress is a share, since the number of epochs may itself be searched."""
    return {"number": trial.number, "percent": 100 * epoch / trial.epochs, "objective": trial.scores[epoch - 1]}


class _Watcher:
    def __init__(self, assignment: Assignment, objective: Objective) -> None:
        self._search, self._stage, self._objective = assignment.search, assignment.job.stages[-1], objective
        self.trial = Trial(assignment.trial.number, assignment.trial.values, epochs=self._stage.schedule.epochs)

    def report(self) -> None:
        epochs = history.epochs if (history := self._stage.history()) else ()
        for epoch in epochs[len(self.trial.scores) :]:
            kept = best_of(epochs[: epoch.number])
            auc = {centre: validation.auc for centre, validation in kept.validation.items()}
            self.trial = replace(
                self.trial,
                scores=[*self.trial.scores, self._objective(self._stage.logits(kept.number)) or 0.0],
                kept_epoch=kept.number,
                auc=auc,
                first_auc=auc if epoch.number == self.trial.first_rung else self.trial.first_auc,
                training_seconds=self.trial.training_seconds + epoch.seconds + epoch.validation_seconds,
            )
            self.trial.save(self._search)
            tune.report(as_result(self.trial, epoch.number))
