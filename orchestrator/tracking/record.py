"""A run in MLflow: the training run itself, and a child for each centre with the same keys and file names."""

from collections.abc import Iterator, Mapping, Sequence

from orchestrator.runs import Results, Run
from orchestrator.tracking.address import without_password
from orchestrator.tracking.experiment import Entry, Experiment, comparison_page, table_page
from orchestrator.tracking.model import log_model
from orchestrator.tracking.origin import log_origin
from workloads.cohort.private import as_csv
from workloads.evaluation.history import Epoch, History, Validation
from workloads.evaluation.metrics import Metrics
from workloads.fingerprint import fingerprint
from workloads.storage import file_name

HEADLINE = ("auc/macro", "hit_rate/all")  # each centre's, on the training run too
# A centre's keys that begin like these are metrics. MLflow's Compare page shows few at a time, so the rest is a table.
COMPARED = ("auc/", "sensitivity/", "specificity/", "hit_rate/all")
CENTRE_CURVES = ("validation_loss", "validation_auc/macro")
TABLE = "metrics.csv"
FILES = ("report.", "predictions.", "figures/", "tables/")
MOST_COLUMNS, MOST_COMPARED = 5, 10  # centres in the table of runs, and behind the link that compares them
MOST_WARNINGS = 3  # lines in the description, which should not hide the verdict

Steps = Iterator[tuple[int, float, dict[str, float]]]


class RunRecorder:
    def __init__(self, uri: str, run: Run, centres: Sequence[str], synthetic: Sequence[str], unchanged: bool) -> None:
        """`unchanged`: this launch found the run finished."""
        experiment = Experiment.open(uri, run.study)
        self._run, self._logged = run, 0
        self.parent = experiment.entry(run.token, run.title)
        self.parent.describe(run.settings, {"cxr.folder": str(run.folder)})
        log_origin(self.parent, run)
        experiment.save_view(f"{key}/{centre}" for key in HEADLINE for centre in centres[:MOST_COLUMNS])
        run.mlflow_id_file.write_json({"run_id": self.parent.id, "tracking_uri": without_password(uri)})
        self._children: dict[str, Entry] = {}
        for centre in centres:
            tags = {"centre": centre, "synthetic": str(centre in synthetic).lower()}
            self._children[centre] = experiment.entry(f"{run.token}-{fingerprint(centre)}", centre, self.parent, tags)
            self._children[centre].describe(
                {"centre": centre, "run": run.title, "trained_here": str(centre in run.trained_on)}
            )
        self.id, self._complete = self.parent.id, unchanged and self.parent.run.info.status == "FINISHED"
        if not self._complete:
            self.set_status("RUNNING")

    def update(self, finished: bool) -> None:
        if not self._complete:
            self._log_curves()
            if finished:
                self._log_results(self._run.results())
                self.set_status("FINISHED")
                self._complete = True

    def _log_curves(self) -> None:
        histories = self._run.histories()
        if (epochs := sum(len(history.epochs) for history in histories)) == self._logged:
            return
        self.parent.log_steps(list(training_curves(histories))[self._logged :])
        for centre, child in self._children.items():
            child.log_steps(list(_centre_curves(histories, centre))[self._logged :])
        self._logged = epochs

    def _log_results(self, results: Results) -> None:
        files = [entry.path for entry in self._run.folder.files() if "/." not in f"/{entry.path}"]
        links = self._links()
        for centre, metrics in results.centres.items():
            child, own = self._children[centre], f"centres/{file_name(centre)}/"
            others = tuple(f"{other}: " for other in results.centres if other != centre)
            child.note((line for line in results.verdict if not line.startswith(others)), links)
            child.log_once({key: value for key, value in metrics.items() if key.startswith(COMPARED)})
            child.log_files(self._run.folder / own[:-1], (f.removeprefix(own) for f in files if f.startswith(own)))
            _log_table(child, {centre: metrics})
        headline = {f"{key}/{c}": metrics[key] for c, metrics in results.centres.items() for key in HEADLINE}
        kept = {f"{history.stage}/best_epoch": history.best_epoch for history in self._run.histories()}
        self.parent.log_once(headline | kept | self._seconds())
        self.parent.log_files(self._run.folder, (f for f in files if f.startswith(FILES)))
        _log_table(self.parent, {**results.centres, "(all centres)": results.study})
        if self._run.model.exists():
            log_model(self.parent, self._run.model)
        warnings = [f"Warning: {each}" for each in results.warnings]
        if len(warnings) > MOST_WARNINGS:
            warnings[MOST_WARNINGS - 1 :] = [f"The report has {len(warnings) - MOST_WARNINGS + 1} more warnings."]
        # MLflow folds away all but three lines.
        self.parent.note([*results.verdict[:1], *warnings, *results.verdict[1:]], links)

    def _links(self) -> dict[str, str]:
        links = {"Report": self.parent.page("artifacts/report.html")}
        if len(self._children) > 1:
            links["Compare the centres"] = comparison_page(list(self._children.values())[:MOST_COMPARED])
        if self._run.stages:
            links["Curves"] = self.parent.page("model-metrics")
        return links | {
            "All metrics": self.parent.page(f"artifacts/{TABLE}"),
            "All runs": table_page(self.parent.run.info.experiment_id),
        }

    def _seconds(self) -> dict[str, float]:
        phases = self._run.seconds_file.read_json() if self._run.seconds_file.exists() else {}
        return {f"seconds/{phase.replace(',', '').replace(' ', '_')}": each for phase, each in phases.items()}

    def set_status(self, status: str) -> None:
        for entry in (*self._children.values(), self.parent):
            entry.set_status(status)


def _log_table(entry: Entry, columns: Mapping[str, Metrics]) -> None:
    keys = dict.fromkeys(key for metrics in columns.values() for key in metrics)
    rows = ([key, *(metrics.get(key) for metrics in columns.values())] for key in keys)
    entry.client.log_text(entry.id, as_csv(["key", *columns], rows).decode(), TABLE)


def training_curves(histories: Sequence[History]) -> Steps:
    for stage, epoch, seconds in _epochs(histories):
        values = {
            "loss": epoch.loss,
            "learning_rate": epoch.learning_rate,
            "images_per_second": epoch.images / epoch.seconds,
            "data_wait": epoch.data_wait,
            "workers": epoch.workers,
        }
        for centre, validation in epoch.validation.items():
            values |= {f"{key}/{centre}": value for key, value in _validation(validation, stage != "patch").items()}
        yield epoch.number, seconds, {f"{stage}/{key}": value for key, value in values.items()}


def _centre_curves(histories: Sequence[History], centre: str) -> Steps:
    for stage, epoch, seconds in _epochs(histories):
        values = _validation(epoch.validation[centre]) if stage == "whole" and centre in epoch.validation else {}
        yield epoch.number, seconds, {f"{stage}/{key}": values[key] for key in CENTRE_CURVES if key in values}


def _validation(validation: Validation, by_finding: bool = False) -> dict[str, float]:
    macro = {"macro": sum(validation.auc.values()) / len(validation.auc)} if validation.auc else {}
    areas = validation.auc | macro if by_finding else macro
    values = {"validation_loss": validation.loss, "validation_accuracy": validation.accuracy}
    return values | {f"validation_auc/{finding}": area for finding, area in areas.items()}


def _epochs(histories: Sequence[History]) -> Iterator[tuple[str, Epoch, float]]:
    seconds = 0.0
    for history in histories:
        for epoch in history.epochs:
            seconds += epoch.seconds + epoch.validation_seconds
            yield history.stage, epoch, seconds
