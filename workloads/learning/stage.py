"""A stage of training, named by all that its result depends on. Nothing here imports PyTorch.

Guarantee: an unchanged stage is reused or resumed, and a changed one never meets another's checkpoint.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Literal

import numpy as np
import safetensors.numpy

from workloads.checksums import checksum, read_checksums
from workloads.cohort.case import Case, Split
from workloads.cohort.shard import HALVED_FROM
from workloads.cohort.store import Cohort
from workloads.errors import Damaged, InputError
from workloads.evaluation.history import History
from workloads.fingerprint import fingerprint
from workloads.learning.own_code import OwnFunction
from workloads.learning.recipe import SOURCES, LossSettings, ModelSettings, Schedule, TrainSettings
from workloads.storage import UNFINISHED, Location

log = logging.getLogger(__name__)

METHOD_VERSION = 1  # raised when the same settings would train other weights, as when pictures are resized anew

SMALL_SIDES = (1 / 2, 1 / 2, 3 / 4)  # of the full side, for each third of the small epochs
SMALLEST_SIDE = 128
# A branch takes this share of the whole-image stage's steps, at this share of its learning rate.
BRANCH_SHARE, BRANCH_RATE, FEWEST_BRANCH_STEPS = 0.05, 0.1, 30

Name = Literal["patch", "whole", "branch"]

ONLY_HOW = {"workers", "images_per_pass", "compile", "checkpoint_seconds"}  # these never change what a stage computes
_COUNTED_APART = {"augmentation", "centres", "curriculum", "patch", "whole"}
_WHOLE_ONLY = {"small_share", "keep", "transplant_share"}


@dataclass(frozen=True)
class Stage:
    name: Name
    folder: Location
    centres: tuple[str, ...]  # trained and validated on
    seed: int
    model: ModelSettings
    train: TrainSettings
    loss: LossSettings
    pretrained: Location | None  # the backbone's first weights
    previous: Location | None  # the weights that the stage before this one ends with
    parent_findings: tuple[str, ...] = ()  # where `pretrained` is a finished model, those that its heads score

    @property
    def schedule(self) -> Schedule:
        if self.name == "branch":  # one epoch, of as many steps as `Sampler` gives it
            rate = BRANCH_RATE * self.train.whole.learning_rate
            return self.train.whole.model_copy(update={"epochs": 1, "learning_rate": rate})
        return self.train.patch if self.name == "patch" else self.train.whole

    def side(self, epoch: int) -> int:
        """Of what the network sees in that epoch. A patch has half the image's side, at the same resolution."""
        size = self.model.image_size
        if self.name == "patch":
            return size // 2
        small_epochs = int(self.train.small_share * self.schedule.epochs)
        if epoch > small_epochs or self.model.freeze:
            return size
        share = SMALL_SIDES[(epoch - 1) * len(SMALL_SIDES) // small_epochs]
        return min(max(round(size * share / 32) * 32, SMALLEST_SIDE), size)

    def reads_halves(self, epoch: int) -> bool:
        """Whether that epoch needs only the pictures' copies at half the side."""
        size = self.model.image_size
        return self.name == "whole" and size >= HALVED_FROM and self.side(epoch) <= size / 2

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
        return History.read(self.history_file)

    def logits_file(self, epoch: int) -> Location:
        return self.folder / f"validation/{epoch}.npy"

    def logits(self, epoch: int) -> np.ndarray:
        """After that epoch. Every stage but the patch stage has a row for each of its validation cases."""
        file = self.logits_file(epoch)
        try:
            return np.load(BytesIO(file.read_bytes()))
        except (ValueError, EOFError, FileNotFoundError) as error:
            raise Damaged(f"{file} is damaged or missing. Delete {self.folder} to train that stage again.") from error

    def save_logits(self, epoch: int, logits: np.ndarray) -> None:
        np.save(buffer := BytesIO(), logits)
        self.logits_file(epoch).write_bytes(buffer.getvalue())

    def discard(self) -> None:
        """Free the storage that an unfinished stage takes."""
        if not self.weights.exists():
            for each in self.history_file, self.checkpoint, self.folder / "validation":
                each.delete()

    def repair(self) -> None:
        """Drop what is damaged, so that it is made again, and what a killed writer left. The caller holds the lease."""
        for file in self.folder.files():
            if file.path.endswith(UNFINISHED) and not file.path.startswith(".lease/"):
                (self.folder / file.path).delete()
        if self.weights.exists():
            data, expected = self.weights.read_bytes(), read_checksums(self.folder).get(self.weights.name)
            if checksum(data) == expected or (expected is None and _are_finite(data)):
                return
            log.warning("%s is damaged, so the %s stage is trained again.", self.weights, self.name)
            self.weights.delete()
        if self.checkpoint.exists() and not _is_whole(self.checkpoint.read_bytes()):
            log.warning("%s is damaged, so the %s stage starts again.", self.checkpoint, self.name)
            self.checkpoint.delete()
        if not self.checkpoint.exists():
            self.discard()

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
    parent_findings: tuple[str, ...] = (),
) -> list[Stage]:
    """The stages to go through, each with a folder under `root`. `pretrained` is named for its content."""
    centres = tuple(centre for centre in cohort.centres if train.centres == "all" or centre in train.centres)
    training, validation = (_usable(cohort, centres, split) for split in ("train", "validation"))
    if not (training and validation):
        raise InputError(
            f"{', '.join(centres)}: no labelled image is in the {'validation' if training else 'train'} split. "
            "Add some, or correct the split."
        )
    code = [each.key if isinstance(each, OwnFunction) else each for each in (loss.function, train.augmentation)]
    additions = [*(each != "bce" and each for each in code), parent_findings]
    shared = fingerprint(
        METHOD_VERSION,
        cohort.findings,
        seed,
        pretrained and pretrained.name,
        network_settings(model),
        train.model_dump(exclude=ONLY_HOW | _COUNTED_APART | _WHOLE_ONLY),
        any(additions) and additions,
    )
    stages: list[Stage] = []

    def add(name: Name, loss: LossSettings, cases: Sequence[Case]) -> None:
        before = stages[-1] if stages else None
        weights = [loss.weights_of(finding) for finding in cohort.findings], loss.map_weight
        own = train.model_dump(include=_WHOLE_ONLY) if name == "whole" else {}
        own[name] = (BRANCH_SHARE, BRANCH_RATE) if name == "branch" else getattr(train, name).for_key()
        key = fingerprint(shared, own, weights, list(map(_as_input, cases)), before and before.folder.name)
        previous = before.weights if before else None
        folder = root / f"{name}-{key}"
        stages.append(Stage(name, folder, centres, seed, model, train, loss, pretrained, previous, parent_findings))

    cases = [*training, *validation]
    if train.curriculum and not model.freeze and any(case.lesions for case in training):
        # Without the findings' weights, every trial of a search over them can start from one patch stage.
        unweighted = loss.model_copy(update={"class_weights": {}, "positive_weights": "auto", "trunk": None})
        drawn_at = {case.centre for case in cases if case.lesions}
        add("patch", unweighted, [c for c in cases if c.lesions or (c.centre in drawn_at and not any(c.labels))])
    add("whole", loss.for_trunk(), cases)
    if loss.trunk:
        add("branch", loss, cases)
    return stages


def network_settings(model: ModelSettings) -> dict[str, object]:
    """For a key. A switch that is off is left out, so that adding one renames nothing that is stored."""
    return {name: value for name, value in model.model_dump(exclude=SOURCES).items() if value}


def _as_input(case: Case) -> list[object]:
    """All that training reads of a case."""
    lesions = [(s.finding, s.left, s.top, s.right, s.bottom, (s.outline or b"").hex()) for s in case.lesions]
    return [case.image_id, case.centre, case.split, case.labels, lesions]


def _usable(cohort: Cohort, centres: tuple[str, ...], split: Split) -> list[Case]:
    return [
        case
        for case in cohort.cases
        if case.split == split and case.centre in centres and any(label is not None for label in case.labels)
    ]


def _is_whole(data: bytes) -> bool:
    try:
        return bool(safetensors.deserialize(data))
    except safetensors.SafetensorError:
        return False


def _are_finite(data: bytes) -> bool:
    return _is_whole(data) and all(np.isfinite(each).all() for each in safetensors.numpy.load(data).values())
