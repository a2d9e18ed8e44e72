"""What the driver hands to Ray Train's workers. It imports no PyTorch, so that only they pay for that."""

import sys
from dataclasses import asdict, dataclass, field

from workloads.learning.recipe import ModelSettings
from workloads.learning.stage import Stage
from workloads.storage import Location

SCORING = "Scoring"


@dataclass(frozen=True)
class Bulletin:
    """How the job stands, as posted for the driver. With no workers, it is waiting for room."""

    group: str = ""  # new at each start of the workers
    workers: int = 0
    images_per_second: float = 0.0
    data_wait: float = 0.0
    tasks: dict[str, tuple[int, int, str]] = field(default_factory=dict)  # the work done, the total, and a note


@dataclass(frozen=True)
class Scoring:
    model: ModelSettings
    outputs: int  # the network's findings
    weights: Location
    splits: tuple[str, ...]
    scores: Location  # where they go


@dataclass(frozen=True)
class Job:
    """Stages and scoring share one worker group, since each start costs seconds."""

    study: str
    cohort: Location
    stages: tuple[Stage, ...] = ()
    scoring: Scoring | None = None

    @property
    def is_done(self) -> bool:
        scored = self.scoring is None or self.scoring.scores.exists()
        return scored and all(stage.weights.exists() for stage in self.stages)

    @property
    def saved_at(self) -> float:
        """When a stage last wrote a checkpoint or its weights, by the storage's clock. 0 if none has."""
        files = [file.path for stage in self.stages for file in (stage.checkpoint, stage.weights)]
        return max((each.mtime_ns or 0 for each in self.cohort.filesystem.get_file_info(files)), default=0) / 1e9

    @property
    def most_workers(self) -> int:
        """Each needs an image of every batch."""
        return min((stage.schedule.batch_size for stage in self.stages), default=sys.maxsize)

    @property
    def folder(self) -> Location:
        """Where the last output goes, and progress is posted."""
        return self.scoring.scores.parent if self.scoring else self.stages[-1].folder

    @property
    def progress(self) -> Location:
        return self.folder / "progress.json"

    @property
    def stop(self) -> Location:
        """While this file exists, the workers save a checkpoint and end."""
        return self.folder / "stop"

    def post(self, bulletin: Bulletin) -> None:
        self.progress.write_json(asdict(bulletin))

    def bulletin(self) -> Bulletin:
        return Bulletin(**self.progress.read_json())
