"""Ray Tune's searcher and scheduler, both fed from the trials in the storage.

Tune's own restore unpickles, forgets ASHA's rungs and cannot extend a search, so each launch is a new Tune run.
"""

import logging
import time
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from orchestrator.cluster.gauges import export_trials
from orchestrator.cluster.resources import Workers
from orchestrator.tune.search import Search
from orchestrator.tune.trial import Assignment, as_result
from workloads.search.trial import FIRST_RUNG, Trial, load_trials, unfinished

log = logging.getLogger(__name__)

KEPT_AT_A_RUNG = 4  # one in this many goes on


class Proposer(Searcher):
    """It alone writes the trials to the storage."""

    def __init__(self, search: Search, workers: Workers, deadline: float) -> None:
        super().__init__("objective", "max")
        self._search, self._workers, self._deadline = search, workers, deadline
        self._waiting = unfinished(load_trials(search.folder))
        self._numbers: dict[str, int] = {}

    def suggest(self, trial_id: str) -> Any:
        search = self._search
        if time.monotonic() > self._deadline and self._numbers:
            return Searcher.FINISHED
        if self._waiting:
            trial = replace(self._waiting.pop(0), status="running")
        else:
            trials = load_trials(search.folder)
            if (values := search.space.propose(trials, search.study.seed)) is None:
                return Searcher.FINISHED
            trial = Trial(len(trials), values)
        trial.save(search.folder)
        self._numbers[trial_id] = trial.number
        export_trials(search.study.name, load_trials(search.folder))
        job = search.job(trial.values)
        return {"assignment": Assignment(trial, job, self._workers, search.objective, search.folder, self._deadline)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        result["trial"].save(self._search.folder)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        trial = load_trials(self._search.folder)[self._numbers[trial_id]]
        if error or not result:
            trial = replace(trial, status="failed", reason="Its process died.")
        elif (trial := result["trial"]).status == "running":
            trial = replace(trial, status="stopped")
        trial.save(self._search.folder)
        export_trials(self._search.study.name, load_trials(self._search.folder))
        ending = trial.reason or f"{trial.score or 0:.4f} after {len(trial.scores)} of {trial.epochs} epochs"
        log.info("Trial %d %s: %s", trial.number, trial.status, ending)

    def save(self, checkpoint_path: str) -> None:
        """The storage already holds all of it."""


class Halving(ASHAScheduler):
    """ASHA that remembers earlier launches, and never stops the first trial, which the rest are measured against."""

    def __init__(self, trials: list[Trial]) -> None:
        super().__init__("percent", "objective", "max", 99, FIRST_RUNG, KEPT_AT_A_RUNG, stop_last_trials=False)
        for trial in trials:
            if trial.status in ("finished", "stopped"):
                earlier: Any = SimpleNamespace(trial_id=f"earlier-{trial.number}")
                self.on_trial_add(None, earlier)  # type: ignore[arg-type]
                for epoch in range(1, len(trial.scores) + 1):
                    super().on_trial_result(None, earlier, as_result(trial, epoch))  # type: ignore[arg-type]

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        behind = super().on_trial_result(tune_controller, trial, result) == self.STOP
        may_stop = result["trial"].number and result["percent"] < 100
        return self.STOP if may_stop and behind else self.CONTINUE
