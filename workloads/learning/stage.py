"""A stage of training, named by all that its result depends on. Nothing here imports PyTorch.

Guarantee: an unchanged stage is reused or resumed, and a changed one never meets another's checkpoint.
"""

import logging
from dataclasses import dataclass
from io import BytesIO
from typing import Literal

import numpy as np

from workloads.cohort.case import Case, Split
from workloads.cohort.store import Cohort
from workloads.errors import InputError
from workloads.evaluation.history import History
from workloads.fingerprint import fingerprint
from workloads.learning.recipe import LossSettings, ModelSettings, Schedule, TrainSettings
from workloads.storage import Location

log = logging.getLogger(__name__)

METHOD_VERSION = 1  # raised when the same settings would train other weights

SMALL_SIDES = (1 / 2, 1 / 2, 3 / 4)  # of the full side, for each third of the small epochs
SMALLEST_SIDE = 128
SOUND_BATCH_NORM = 8  # the fewest images whose statistics batch norm may use

ONLY_HOW = {"workers", "compile", "checkpoint_seconds"}  # these never change what a stage computes
_COUNTED_APART = {"images_per_pass", "centres", "curriculum", "patch", "whole"}
_WHOLE_ONLY = {"small_share", "keep", "transplant_share"}
_ONLY_WHEN_ON = {"local_contrast", "transplant_share"}  # stored stages that lack these must keep their names


@dataclass(frozen=True)
class Stage:
    name: Literal["patch", "whole"]
    folder: Location
    centres: tuple[str, ...]  # trained and validated on
    seed: int
    model: ModelSettings
    train: TrainSettings
    loss: LossSettings
    pretrained: Location | None  # the backbone's first weights
    previous: Location | None  # the weights that the stage before this one ends with

    @property
    def schedule(self) -> Schedule:
        return self.train.patch if self.name == "patch" else self.train.whole

    def side(self, epoch: int) -> int:
        """Of what the network sees in that epoch. A patch has half the image's side, at the same resolution."""
        size = self.model.image_size
        if self.name == "patch":
            return size // 2
        small_epochs = int(self.train.small_share * self.schedule.epochs)
        if epoch > small_epochs:
            return size
        share = SMALL_SIDES[(epoch - 1) * len(SMALL_SIDES) // small_epochs]
        return min(max(round(size * share / 32) * 32, SMALLEST_SIDE), size)

    @property
    def checkpoint(self) -> Location:
        return self.folder / "checkpoint.safetensors"

    @property
    def weights(self) -> Location:
        """Written last, so it marks the stage as finished."""
        return self.folder / "weights.safetensors"

    @property
    def history_file(self) -> Location:
        return self.folder / "history.json"

    def history(self) -> History | None:
        """The epochs that a checkpoint holds, which no resume will repeat."""
        return History.parse(self.history_file.read_json()) if self.history_file.exists() else None

    def logits(self, epoch: int) -> np.ndarray:
        """After that epoch. The whole-image stage has a row for each validation image, in the cohort's order."""
        return np.load(BytesIO((self.folder / f"validation/{epoch}.npy").read_bytes()))

    def save_logits(self, epoch: int, logits: np.ndarray) -> None:
        np.save(buffer := BytesIO(), logits)
        (self.folder / f"validation/{epoch}.npy").write_bytes(buffer.getvalue())

    def discard(self) -> None:
        """Free the storage that an unfinished stage takes."""
        if not self.weights.exists():
            for each in self.history_file, self.checkpoint, self.folder / "validation":
                each.delete()

    def cases(self, cohort: Cohort, split: Split) -> list[Case]:
        return _usable(cohort, self.centres, split)


def plan_stages(
    cohort: Cohort,
    model: ModelSettings,
    train: TrainSettings,
    loss: LossSettings,
    *,
    seed: int,
    pretrained: Location | None,
    root: Location,
) -> list[Stage]:
    """The stages to go through, each with a folder under `root`. `pretrained` is named for its content."""
    centres = tuple(centre for centre in cohort.centres if train.centres == "all" or centre in train.centres)
    for split in "train", "validation":
        if not _usable(cohort, centres, split):
            raise InputError(
                f"{', '.join(centres)}: no labelled image is in the {split} split. Add some, or mend the split."
            )
    shared = fingerprint(
        METHOD_VERSION,
        cohort.fingerprint,
        centres,
        seed,
        pretrained and pretrained.name,
        _in_force(model.model_dump(exclude={"weights"})),
        train.model_dump(exclude=ONLY_HOW | _COUNTED_APART | _WHOLE_ONLY),
        train.images_per_pass != "auto" and train.images_per_pass < SOUND_BATCH_NORM,
    )
    stages: list[Stage] = []

    def add(name: Literal["patch", "whole"], loss: LossSettings) -> None:
        before = stages[-1] if stages else None
        weights = [loss.weights_of(finding) for finding in cohort.findings], loss.map_weight
        own = _in_force(train.model_dump(include={"whole", *_WHOLE_ONLY} if name == "whole" else {"patch"}))
        key = fingerprint(shared, own, weights, before and before.folder.name)
        previous = before.weights if before else None
        stages.append(Stage(name, root / f"{name}-{key}", centres, seed, model, train, loss, pretrained, previous))

    if train.curriculum and any(case.lesions for case in _usable(cohort, centres, "train")):
        # Without the findings' weights, every trial of a search over them can start from one patch stage.
        add("patch", loss.model_copy(update={"class_weights": {}, "positive_weights": "auto"}))
    elif train.curriculum:
        log.warning("No training image has a drawn lesion, so there is no patch stage.")
    add("whole", loss)
    return stages


def _in_force(settings: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in settings.items() if value or name not in _ONLY_WHEN_ON}


def _usable(cohort: Cohort, centres: tuple[str, ...], split: Split) -> list[Case]:
    return [
        case
        for case in cohort.cases
        if case.split == split and case.centre in centres and any(label is not None for label in case.labels)
    ]
