"""A search in MLflow: one run, with a child for each trial."""

import uuid

from orchestrator.planning import public_settings
from orchestrator.study import Study
from orchestrator.tracking.experiment import Entry, Experiment
from workloads.search.trial import Trial, load_trials, public_values
from workloads.storage import Location

STATUS = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "stopped": "KILLED",
    "paused": "SCHEDULED",
    "diverged": "FAILED",
    "failed": "FAILED",
}


class SearchRecorder:
    def __init__(self, uri: str, study: Study, objective: str, folder: Location) -> None:
        if not (described := folder / "search.json").exists():
            described.write_json({"format_version": 1, "study": study.name, "token": uuid.uuid4().hex})
        self._token = described.read_json()["token"]
        self._experiment, self._folder = Experiment.open(uri, study.name), folder
        self._parent = self._experiment.entry(self._token, f"search-{folder.name[:6]}", tags={"cxr.kind": "search"})
        self._parent.describe(public_settings(study) | {"tune.objective": objective})
        self._parent.set_status("RUNNING")
        self._logged: dict[int, tuple[Entry, Trial]] = {}
        self.id = self._parent.id

    def update(self, finished: bool) -> None:
        trials = load_trials(self._folder)
        for trial in trials:
            if trial.number not in self._logged or self._logged[trial.number][1] != trial:
                self._log_trial(trial)
        if finished:
            for each in load_trials(self._folder, "repeats"):
                if each.status == "finished":
                    point = each.repeat, each.repeat, {"objective_on_fresh_seed": each.scores[-1]}
                    self._logged[each.number][0].log_steps([point])
            found = (self._folder / "outcome.json").read_json()
            self._parent.note(found.pop("verdict"))
            # The step is the number of trials, so an extended search adds a point and a repeated one adds none.
            self._parent.log_steps([(len(trials), len(trials), {k: v for k, v in found.items() if v is not None})])
            self._parent.log_files(self._folder, ["search.html"])
            self._close_children("KILLED")  # those that the time limit kept from resuming
            self._parent.set_status("FINISHED")

    def set_status(self, status: str) -> None:
        self._close_children(status)
        self._parent.set_status(status)

    def _close_children(self, status: str) -> None:
        for child, trial in self._logged.values():
            if trial.status == "running":
                child.set_status(status)

    def _log_trial(self, trial: Trial) -> None:
        child = self._experiment.entry(f"{self._token}-{trial.number}", f"trial-{trial.number}", self._parent)
        tags = {"trial": str(trial.number), "outcome": trial.status}
        child.describe(public_values(trial), tags | ({} if trial.trunk is None else {"branch_of": str(trial.trunk)}))
        child.log_steps((epoch, epoch, {"objective": score}) for epoch, score in enumerate(trial.scores, 1))
        if trial.status in ("finished", "stopped"):
            areas = {
                f"validation_auc/{f}/{centre}": area for centre, each in trial.auc.items() for f, area in each.items()
            }
            child.log_once(areas | {"kept_epoch": trial.kept_epoch, "seconds": trial.seconds})
        if child.run.info.status != STATUS[trial.status]:
            child.set_status(STATUS[trial.status])
        self._logged[trial.number] = child, trial
