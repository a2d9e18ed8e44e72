"""What the driver hands to Ray Train's workers, and what they report back."""

from dataclasses import dataclass

from workloads.checksums import checksum
from workloads.cohort.case import Case
from workloads.cohort.store import Cohort
from workloads.fingerprint import fingerprint
from workloads.learning.folds import Fold
from workloads.learning.recipe import ModelSettings
from workloads.learning.stage import METHOD_VERSION, Stage, network_settings
from workloads.storage import Location

TASKS = {"patch": "Patches", "whole": "Whole images", "branch": "Branch"}
FEATURES, SCORING = "Features", "Scoring"


@dataclass(frozen=True)
class WorkerMetrics:
    """What goes through `ray.train.report`. With no workers, the job is waiting for room."""

    group: str = ""  # new at each start of the workers
    workers: int = 0
    task: str = ""  # none while they load
    done: int = 0  # steps, or images
    total: int = 0
    loss: float = 0.0
    images_per_second: float = 0.0
    data_wait: float = 0.0
    epoch: int = 0
    epochs: int = 0
    validation_auc: float | None = None
    saved_epochs: int = 0
    checkpoint_time: float = 0.0
    seconds_left: float | None = None  # of training, in this stage and the next
    uptime: float = 0.0  # seconds since this group's first report, by the worker's clock


@dataclass(frozen=True)
class Scoring:
    model: ModelSettings
    outputs: int  # the network's findings
    weights: Location
    splits: tuple[str, ...]
    root: Location

    def cases(self, cohort: Cohort) -> list[Case]:
        return [case for case in cohort.cases if case.split in self.splits]

    def file(self, cohort: Cohort) -> Location:
        """Named for the weights' content, so it is known only once they are trained."""
        weights, images = checksum(self.weights.read_bytes()), [case.image_id for case in self.cases(cohort)]
        return self.root / fingerprint(METHOD_VERSION, weights, network_settings(self.model), images) / "scores.npz"


@dataclass(frozen=True)
class Job:
    """Stages and scoring share one worker group, since each start costs seconds."""

    study: str
    cohort: Location
    stages: tuple[Stage, ...] = ()
    scoring: Scoring | None = None
    fold: Fold | None = None

    def view(self, cohort: Cohort) -> Cohort:
        """The cohort as this job splits it."""
        return self.fold.of(cohort) if self.fold else cohort

    @property
    def name(self) -> str:
        return self.stages[-1].folder.name if self.stages else "scoring"

    @property
    def saved_at(self) -> int:
        """When a stage last wrote a checkpoint or its weights, by the storage's clock. 0 if none has."""
        files = [file.path for stage in self.stages for file in (stage.checkpoint, stage.weights)]
        return max((each.mtime_ns or 0 for each in self.cohort.filesystem.get_file_info(files)), default=0)
