"""A run's folder in the storage. Everything lands here first, and MLflow is filled from it."""

import logging
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.origin import without_folders
from workloads.checksums import CHECKSUMS, checksum, first_damaged, read_checksums, write_checksums
from workloads.cohort.case import Case
from workloads.cohort.store import MANIFEST, Cohort
from workloads.copies import merge, needless_copies
from workloads.errors import CxrError, Damaged, Diverged, InputError, describe_os_error, require_format
from workloads.evaluation.history import History
from workloads.evaluation.metrics import Metrics
from workloads.evaluation.operating import OperatingPoints
from workloads.evaluation.scores import Scores
from workloads.learning.model import WEIGHTS, SavedModel
from workloads.storage import Location

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
DESCRIPTION, RESULTS, SCORES, HISTORIES = "run.json", "results.json", "scores.npz", "histories.json"
FAILURE, MLFLOW_ID = "failure.json", "mlflow.json"


@dataclass(frozen=True)
class Results:
    centres: dict[str, Metrics]  # on the test split; a centre's pictures are under centres/<its name>/
    study: Metrics
    verdict: list[str]
    warnings: list[str] = field(default_factory=list)
    gaps: list[dict[str, Any]] = field(default_factory=list)  # between centres, for each finding and metric


@dataclass(frozen=True)
class Run:
    folder: Location
    study: str
    title: str
    cohort: str  # this and the stages are relative to the storage, which can so be moved
    stages: tuple[str, ...]
    trained_on: tuple[str, ...]
    settings: dict[str, str]
    all_tested: bool = False  # every image counts as a test image, whatever its split
    token: str = ""  # ties the folder to its MLflow run, even if a kill came before the run's id could be noted
    sheets: dict[str, str] = field(default_factory=dict)  # by centre, a checksum of the sheets that it began with
    scores: str = ""  # where they are, if not in its own folder
    origin: dict[str, Any] = field(default_factory=dict)  # what it takes to repeat it; empty in a run of release 0.1
    auc: dict[str, float | None] | None = None  # its results' headline, so that a list of runs need not read them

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
        (self.folder / FAILURE).delete()
        run = replace(self, token=self.token or uuid.uuid4().hex)
        with suppress(CxrError):
            run = replace(Run.open(self.folder), cohort=self.cohort, sheets=self.sheets)
        return run.save()

    def save(self) -> "Run":
        described = {name: each for name, each in asdict(self).items() if name != "folder"}
        (self.folder / DESCRIPTION).write_json({"format_version": FORMAT_VERSION, **described})
        return self

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            noted = {"reason": reason_of(error), "lasting": isinstance(error, Diverged)}
            with suppress(OSError):  # the disk may be what failed
                if not self.is_finished:
                    (self.folder / FAILURE).write_json(noted)
            raise

    def failure(self) -> dict[str, Any] | None:
        """Why its last launch failed, and whether that is `lasting`: the same command would fail again."""
        with suppress(FileNotFoundError, Damaged):
            return (self.folder / FAILURE).read_json()
        return None

    @property
    def id(self) -> str:
        """MLflow's, or until MLflow has heard of it, its folder's key."""
        return mlflow_id(self.folder) or self.folder.name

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
        return self.folder / MLFLOW_ID

    @property
    def seconds_file(self) -> Location:
        """Each phase's time in the launch that finished the run."""
        return self.folder / "seconds.json"

    def recorded_at(self) -> str | None:
        """The tracking URI, without any password, that this run was recorded to."""
        return self.mlflow_id_file.read_json()["tracking_uri"] if self.mlflow_id_file.exists() else None

    def cases(self, cohort: Cohort) -> Sequence[Case]:
        return [replace(case, split="test") for case in cohort.cases] if self.all_tested else cohort.cases

    def open_cohort(self) -> Cohort:
        return Cohort.open(self.folder if (self.folder / MANIFEST).exists() else self.storage / self.cohort)

    def test_scores(self) -> Scores:
        return Scores.load(self.storage / self.scores if self.scores else self.folder / SCORES)

    @property
    def points_file(self) -> Location:
        """In place of a model, where another system's scores were judged."""
        return self.folder / "operating_points.json"

    def operating_points(self) -> OperatingPoints:
        if self.points_file.exists():
            return OperatingPoints.parse(self.points_file.read_json())
        return SavedModel.open(self.model).operating_points

    def histories(self) -> list[History]:
        with suppress(FileNotFoundError, Damaged):
            return list(map(History.parse, (self.folder / HISTORIES).read_json()))
        # Of several folds, the last one's.
        shown = {stage.partition("-")[0]: stage for stage in self.stages}.values()
        return list(filter(None, (History.read(self.storage / stage / "history.json") for stage in shown)))

    @property
    def is_finished(self) -> bool:
        return (self.folder / RESULTS).exists()

    def results(self) -> Results:
        """Once it is sure that every file of the run is as it was written."""
        if not self.is_finished:
            raise InputError(f"The run in {self.folder} has not finished. Resume it with the command that began it.")
        if file := first_damaged(self.folder):
            raise Damaged(f"{file} is damaged or missing. The command that made this run writes it again.")
        return Results(**(self.folder / RESULTS).read_json())

    def repair(self, warnings: Iterable[str], last_stage: Location | None) -> None:
        """A finished run is evaluated again if a file is damaged or a warning is new. The caller holds the lease."""
        try:
            if self.is_finished and set(warnings) <= set(self.results().warnings):
                return
        except Damaged as error:
            log.warning("%s. The run is evaluated again.", str(error).partition(". ")[0])
        # Its stage may have been deleted or damaged since, and must not be trained to other weights.
        weights, expected = self.model / WEIGHTS, read_checksums(self.folder).get(f"model/{WEIGHTS}")
        if last_stage and expected and weights.exists() and checksum(data := weights.read_bytes()) == expected:
            (last_stage / WEIGHTS).write_bytes(data)
            write_checksums(last_stage, [WEIGHTS])
        (self.folder / RESULTS).delete()

    def keep(self, cohort: Cohort, test_scores: Scores, histories: Sequence[History]) -> None:
        """Its own copy of all that a comparison needs, so that cohorts and stages can be deleted."""
        test_scores.save(self.folder / SCORES)
        (self.folder / HISTORIES).write_json(list(map(asdict, histories)))
        replace(cohort, location=self.folder).publish()

    def finish(self, results: Results) -> None:
        """The results are written last, so that a run that has them has all its files."""
        for original, copy in needless_copies([*self._other_weights(), self.model / WEIGHTS]):
            merge(original, copy)
        changing = DESCRIPTION, RESULTS, CHECKSUMS, FAILURE, MLFLOW_ID
        files = (file.path for file in self.folder.files())
        write_checksums(self.folder, (path for path in files if path not in changing and "/." not in f"/{path}"))
        replace(self, auc=headline(results.centres)).save()
        (self.folder / RESULTS).write_json(asdict(results))

    def _other_weights(self) -> list[Location]:
        """Where its model's weights may already be."""
        if self.stages or not self.folder.is_local:
            return [self.storage / stage / WEIGHTS for stage in self.stages[-1:]]
        models = map(Location.of, Path(self.folder.parent.path).glob(f"*/model/{WEIGHTS}"))
        scored = [self.storage / "weights" / name for name in [self.origin.get("starting_weights")] if name]
        return [*(each for each in models if each != self.model / WEIGHTS), *scored]


def headline(centres: dict[str, Metrics]) -> dict[str, float | None]:
    return {centre: metrics.get("auc/macro") for centre, metrics in centres.items()}


def mlflow_id(folder: Location) -> str:
    with suppress(FileNotFoundError, Damaged):
        return (folder / MLFLOW_ID).read_json()["run_id"]
    return ""


def reason_of(error: Exception) -> str:
    """For MLflow, and so without folders."""
    said = describe_os_error(error) if isinstance(error, OSError) else str(error)
    return without_folders(said if isinstance(error, CxrError | OSError) else f"{type(error).__name__}: {said}")[:4000]


def within(storage: Location, place: Location) -> str:
    return place.uri.removeprefix(f"{storage.uri}/")
