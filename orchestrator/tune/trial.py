"""One trial on Ray Tune: its stages, with the objective reported after each epoch."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from ray import tune

from orchestrator.clock import Clock
from orchestrator.cluster.resources import Workers
from orchestrator.lease import try_lease
from orchestrator.train.job import TASKS, Job
from orchestrator.train.run import run_job
from workloads.errors import CxrError, Diverged, describe_os_error, is_disk_full
from workloads.evaluation.history import best_of
from workloads.search.objective import Objective
from workloads.search.trial import Trial, load_trial
from workloads.storage import Location


@dataclass(frozen=True)
class Assignment:
    trial: Trial
    job: Job
    workers: Workers
    objective: Objective
    search: Location
    deadline: float  # by `time.time`


class TrialRunner(tune.Trainable):
    """A class and not a function, because Tune lets only a class clean up after it stops a trial.

    A trial with one worker trains in this actor, which Tune then reuses. A larger one drives a fit of Ray Train.
    """

    def setup(self, config: dict[str, Any]) -> None:
        self._assignment: Assignment = config["assignment"]
        self._epochs = _run(self._assignment)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        trial = next(self._epochs)
        return {"objective": trial.score or 0.0, "trial": trial, "done": trial.status != "running"}

    def cleanup(self) -> None:
        self._epochs.close()  # the workers end, and give up their places
        given = self._assignment
        if not given.trial.repeat and load_trial(given.search, given.trial.number).is_abandoned:
            free_storage(given.job)


def free_storage(job: Job) -> None:
    """Delete the checkpoint of a trial that will never go on, unless a run is using it."""
    with try_lease((stage := job.stages[-1]).folder) as held:
        if held:
            stage.discard()


def _run(assignment: Assignment) -> Generator[Trial, None, None]:
    """The trial after each epoch, and last as it ended."""
    stage, started = assignment.job.stages[-1], time.monotonic()
    fresh: dict[str, Any] = {"status": "running", "scores": [], "training_seconds": 0.0, "reason": ""}
    trial, workers = replace(assignment.trial, epochs=stage.schedule.epochs, **fresh), assignment.workers

    def new_epochs() -> Iterator[Trial]:
        nonlocal trial
        epochs = history.epochs if (history := stage.history()) else ()
        for epoch in epochs[len(trial.scores) :]:
            kept = best_of(epochs[: epoch.number])
            auc = {centre: validation.auc for centre, validation in kept.validation.items()}
            trial = replace(
                trial,
                scores=[*trial.scores, assignment.objective(stage.logits(kept.number)) or 0.0],
                kept_epoch=kept.number,
                auc=auc,
                first_auc=auc if epoch.number == trial.first_rung else trial.first_auc,
                seconds=time.monotonic() - started,
                training_seconds=trial.training_seconds + epoch.seconds + epoch.validation_seconds,
            )
            yield trial

    paused = False
    try:
        with closing(run_job(assignment.job, lambda: workers, Clock("trial"), here=workers.count == 1)) as reports:
            for metrics in reports:
                if metrics.task == TASKS[stage.name] and metrics.saved_epochs > len(trial.scores):
                    yield from new_epochs()
                # Closing the job saves a checkpoint. The first trial goes on, since the rest are measured against it.
                if (
                    paused := bool((trial.number or trial.repeat) and metrics.task)
                    and time.time() > assignment.deadline
                ):
                    break
        if not paused:
            yield from new_epochs()
        if len(trial.scores) < trial.epochs and not paused:
            raise CxrError(f"{stage.history_file} is damaged. Delete {stage.folder} to train that stage again.")
        if not paused:
            trial.logits_file(assignment.search).write_bytes(stage.logits_file(trial.kept_epoch).read_bytes())
        trial = replace(trial, status="paused" if paused else "finished")
    except CxrError as error:
        trial = replace(trial, status="diverged" if isinstance(error, Diverged) else "failed", reason=str(error))
    except OSError as error:
        if not is_disk_full(error):
            raise  # and Tune tries again
        trial = replace(trial, status="failed", reason=describe_os_error(error))
    yield replace(trial, seconds=time.monotonic() - started)
