"""How a stage of training went, epoch by epoch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import nan
from statistics import fmean
from typing import Any

from workloads.errors import Damaged
from workloads.storage import Location


@dataclass(frozen=True)
class Validation:
    """One centre's validation split after one epoch."""

    loss: float
    accuracy: float  # of all known labels, at probability 0.5
    auc: dict[str, float]  # by finding; one without both positives and negatives is left out


def validation_measures(validation: Validation | None) -> tuple[float, float, float]:
    """The loss, the accuracy and the macro AUC, with NaN for what is missing."""
    if not validation:
        return nan, nan, nan
    return validation.loss, validation.accuracy, fmean(validation.auc.values()) if validation.auc else nan


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    loss: float  # mean training loss
    learning_rate: float
    images: int  # trained on in this epoch, by all workers
    seconds: float  # wall time of the training steps
    validation_seconds: float
    data_wait: float  # the share of `seconds` spent waiting for data
    workers: int
    validation: dict[str, Validation]  # by centre
    score: float | None  # what the best epoch is chosen by; higher is better


def best_of(epochs: Sequence[Epoch]) -> Epoch:
    """The one whose weights are kept: the highest score, and of equals or without scores the latest."""
    return max(epochs, key=lambda epoch: (epoch.score is not None, epoch.score or 0, epoch.number))


@dataclass(frozen=True)
class History:
    stage: str  # "patch", "whole" or "branch"
    device: str  # such as "NVIDIA H100, bf16"
    epochs: tuple[Epoch, ...] = ()
    best_epoch: int | None = None  # the number of the epoch whose weights were kept
    frozen_batch_norm: bool = False  # a pass held too few images to take statistics from
    aligned_transplants: bool = False  # they are not in stages that release 0.1 began

    @staticmethod
    def read(file: Location) -> "History | None":
        """None if it is missing or damaged. Only curves are drawn from it, and the next checkpoint writes it again."""
        try:
            return History.parse(file.read_json())
        except (FileNotFoundError, Damaged):
            return None

    @staticmethod
    def parse(saved: dict[str, Any]) -> "History":
        """The reverse of `dataclasses.asdict`."""
        epochs = (
            Epoch(**epoch | {"validation": {c: Validation(**v) for c, v in epoch["validation"].items()}})
            for epoch in saved["epochs"]
        )
        return replace(History(**saved), epochs=tuple(epochs))
