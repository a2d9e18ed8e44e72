"""Ray Tune's searcher and scheduler, both fed from the trials in the storage.

Tune's own restore unpickles, forgets ASHA's rungs and cannot extend a search, so each launch is a new Tune run.
"""

import logging
import time
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from orchestrator.cluster.gauges import export_trials
from orchestrator.cluster.resources import Workers
from orchestrator.tune.search import Search
from orchestrator.tune.trial import Assignment
from workloads.search.trial import FIRST_RUNG, Trial, load_trials, unfinished
from workloads.storage import Location

log = logging.getLogger(__name__)

KEPT_AT_A_RUNG = 4  # one in this many goes on


class Proposer(Searcher):
    """It alone writes the trials to the storage."""

    def __init__(self, search: Search, waiting: list[Trial], workers: Workers, deadline: float) -> None:
        super().__init__("objective", "max")
        self._search, self._waiting, self._workers, self._deadline = search, waiting, workers, deadline
        self._running: dict[str, Trial] = {}
        self._stages: dict[str, Location] = {}
        self._has_begun = self._is_stalled = False  # stalled: until a running trial ends

    def suggest(self, trial_id: str) -> Any:
        """Tune asks again and again while this answers None."""
        search = self._search
        if time.time() > self._deadline and self._has_begun:
            return Searcher.FINISHED
        if self._is_stalled:
            return None
        if not (trial := self._waiting.pop(0) if self._waiting else search.next_trial()):
            self._is_stalled = True
            return None if self._running else Searcher.FINISHED
        # Tune keeps a stopped trial's actor, and so its lease, for the next trial. One that waited for it would hang.
        job = search.job(trial)
        if any(self._stages[key] == job.stages[-1].folder for key, each in self._running.items() if each.competes):
            self._waiting.insert(0, trial)
            self._is_stalled = True
            return None
        self._has_begun, self._stages[trial_id] = True, job.stages[-1].folder
        self._note(trial_id, replace(trial, status="running"))
        return {"assignment": Assignment(trial, job, self._workers, search.objective, search.folder, self._deadline)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._note(trial_id, result["trial"])

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if error or not result:
            trial = replace(self._running[trial_id], status="failed", reason="Its process died.")
        elif (trial := result["trial"]).status == "running":
            trial = replace(trial, status="stopped")
        self._note(trial_id, trial)
        del self._running[trial_id]
        self._is_stalled = False
        how = f"after {len(trial.scores)} of {trial.epochs} epochs"
        how = how if trial.trunk is None else f"as a branch of trial {trial.trunk}"
        log.info("%s %s: %s", trial, trial.status, trial.reason or f"{trial.score or 0:.4f} {how}")

    def save(self, checkpoint_path: str) -> None:
        """The storage already holds all of it."""

    def _note(self, trial_id: str, trial: Trial) -> None:
        earlier, self._running[trial_id] = self._running.get(trial_id), trial
        trial.save(self._search.folder)
        if not earlier or earlier.status != trial.status:
            export_trials(self._search.study.name, load_trials(self._search.folder))


class Halving(ASHAScheduler):
    """ASHA that remembers earlier launches, and judges no trial at a rung before the study's own has reached it.

    Plain ASHA lets the first to arrive pass, and among few trials that one would often run to the end.
    """

    def __init__(self, trials: list[Trial]) -> None:
        super().__init__("percent", "objective", "max", 99, FIRST_RUNG, KEPT_AT_A_RUNG, stop_last_trials=False)
        self._epochs_told, self._own_percent = Counter[str](), 100.0
        # The epochs of earlier launches are not judged again.
        self._passed = Counter({trial.number: len(trial.scores) for trial in unfinished(trials)})
        for trial in trials:
            if trial.status in ("finished", "stopped"):
                earlier: Any = SimpleNamespace(trial_id=f"earlier-{trial.number}")
                self.on_trial_add(None, earlier)  # type: ignore[arg-type]
                self.on_trial_result(None, earlier, {"trial": trial})
        if not trials or trials[0].status not in ("finished", "diverged"):
            self._own_percent = 0

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        ours, behind = result["trial"], False
        if not ours.competes:
            return self.CONTINUE
        if not ours.number:
            self._own_percent = 100 * len(ours.scores) / ours.epochs
        for epoch in range(self._epochs_told[trial.trial_id] + 1, len(ours.scores) + 1):
            if (percent := 100 * epoch / ours.epochs) <= self._own_percent:
                self._epochs_told[trial.trial_id] = epoch
                told = {"percent": percent, "objective": ours.scores[epoch - 1]}  # the epochs may be searched too
                verdict = super().on_trial_result(tune_controller, trial, told)
                behind |= verdict == self.STOP and epoch > self._passed[ours.number]
        return self.STOP if behind and ours.number and len(ours.scores) < ours.epochs else self.CONTINUE

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        if result["trial"].competes and not result["trial"].number:
            self._own_percent = 100
