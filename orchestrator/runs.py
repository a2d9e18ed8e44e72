"""A run's folder in the storage. Everything lands here first, and MLflow is filled from it."""

import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from workloads.cohort.case import Case
from workloads.cohort.store import Cohort
from workloads.errors import InputError, require_format
from workloads.evaluation.history import History
from workloads.evaluation.metrics import Metrics
from workloads.storage import Location

FORMAT_VERSION = 1
DESCRIPTION = "run.json"


@dataclass(frozen=True)
class Results:
    centres: dict[str, Metrics]  # on the test split; a centre's pictures are under centres/<its position>/
    study: Metrics
    verdict: list[str]


@dataclass(frozen=True)
class Run:
    folder: Location
    study: str
    title: str
    cohort: str  # this and the next two are relative to the storage, which can so be moved
    stages: tuple[str, ...]
    scores: str
    trained_on: tuple[str, ...]
    settings: dict[str, str]
    all_tested: bool = False  # every image counts as a test image, whatever its split
    token: str = ""  # ties the folder to its MLflow run, even if a kill came before the run's id could be noted

    @staticmethod
    def open(folder: Location) -> "Run":
        try:
            saved: dict[str, Any] = (folder / DESCRIPTION).read_json()
        except (FileNotFoundError, NotADirectoryError) as error:
            raise InputError(f"{folder} is no run. Give a run's folder, or its id in MLflow.") from error
        require_format(saved.pop("format_version"), FORMAT_VERSION, folder)
        return replace(Run(folder, **saved), stages=tuple(saved["stages"]), trained_on=tuple(saved["trained_on"]))

    def begin(self) -> "Run":
        """This run as the storage knows it, noted there if it is new."""
        describe_once(
            self.folder / DESCRIPTION, {name: each for name, each in asdict(self).items() if name != "folder"}
        )
        return Run.open(self.folder)

    @property
    def storage(self) -> Location:
        return self.folder.parent.parent

    @property
    def model(self) -> Location:
        return self.folder / "model"

    @property
    def predictions(self) -> Location:
        return self.folder / "predictions.parquet"

    @property
    def report(self) -> Location:
        return self.folder / "report.html"

    @property
    def mlflow_id_file(self) -> Location:
        return self.folder / "mlflow.json"

    @property
    def seconds_file(self) -> Location:
        """Each phase's time in the launch that finished the run."""
        return self.folder / "seconds.json"

    def recorded_at(self) -> str | None:
        """The tracking URI, without any password, that this run was recorded to."""
        return self.mlflow_id_file.read_json()["tracking_uri"] if self.mlflow_id_file.exists() else None

    def cases(self, cohort: Cohort) -> Sequence[Case]:
        return [replace(case, split="test") for case in cohort.cases] if self.all_tested else cohort.cases

    def histories(self) -> list[History]:
        files = (self.storage / stage / "history.json" for stage in self.stages)
        return [History.parse(file.read_json()) for file in files if file.exists()]

    def results(self) -> Results | None:
        file = self.folder / "results.json"
        return Results(**file.read_json()) if file.exists() else None

    def finish(self, results: Results) -> None:
        """Written last, so that a run with results has all its files."""
        (self.folder / "results.json").write_json(asdict(results))


def describe_once(file: Location, described: dict[str, Any]) -> str:
    """Write a folder's description unless it has one, and return the token that ties it to a run in MLflow."""
    if not file.exists():
        file.write_json({"format_version": FORMAT_VERSION, **described, "token": uuid.uuid4().hex})
    return file.read_json()["token"]


def within(storage: Location, place: Location) -> str:
    return place.uri.removeprefix(f"{storage.uri}/")
