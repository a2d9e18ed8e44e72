"""What the driver hands to Ray Train's workers. It imports no PyTorch, so that only they pay for that."""

import sys
from dataclasses import dataclass

from workloads.learning.recipe import ModelSettings
from workloads.learning.stage import Stage
from workloads.storage import Location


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
