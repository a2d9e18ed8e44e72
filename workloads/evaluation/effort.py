"""What training cost, for the paper's Table 1."""

from collections.abc import Sequence
from dataclasses import dataclass

from workloads.evaluation.history import Epoch, History


@dataclass(frozen=True)
class Effort:
    """Up to the weights that were kept. Earlier stages count in full, or a curriculum would look free."""

    images: int
    worker_seconds: float
    kept: Epoch | None  # of the last stage


def kept_epoch(history: History) -> Epoch | None:
    last = history.epochs[-1] if history.epochs else None
    return next((epoch for epoch in history.epochs if epoch.number == history.best_epoch), last)


def effort(histories: Sequence[History]) -> Effort:
    kept = kept_epoch(histories[-1]) if histories else None
    spent = [epoch for history in histories[:-1] for epoch in history.epochs]
    if kept:
        spent += [epoch for epoch in histories[-1].epochs if epoch.number <= kept.number]
    return Effort(sum(e.images for e in spent), sum(e.seconds * e.workers for e in spent), kept)
