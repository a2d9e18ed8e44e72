"""Time to quality on this machine: the default recipe beside the peer and beside the paper's recipe.

    python -m benchmarks.quality                               on a phantom, which only tries out the script
    python -m benchmarks.quality study.yaml storage=runs       on your study

Only validation images are scored, by the study's labels or by those of `--radiologists` (see `relabelled`).
A time is that of training and validation, with the patch stage counted and without ingest, start-up or the filling of
the peer's cache. Stages already in the storage are not trained again.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from benchmarks.peer import train_peer
from benchmarks.relabelled import labels_by_id, macro_auc
from orchestrator.ingest.run import ingest
from orchestrator.planning import stages_of
from orchestrator.study import load_study
from workloads.cohort.store import Cohort
from workloads.errors import Stopped
from workloads.learning.loop import train_stage
from workloads.learning.stage import Stage
from workloads.learning.world import World
from workloads.phantom import write_phantom
from workloads.search.objective import Objective
from workloads.search.settings import TuneSettings

Curve = list[tuple[float, float]]  # seconds so far, and validation AUC
Judge = Callable[[np.ndarray], float]


def ours(stages: Sequence[Stage], cohort: Cohort, world: World, objective: Judge, limit: float) -> Curve:
    def points() -> Iterator[tuple[float, float]]:
        seconds = 0.0
        for stage in stages:
            for epoch in history.epochs if (history := stage.history()) else ():
                seconds += epoch.seconds + epoch.validation_seconds
                yield seconds, objective(stage.logits(epoch.number)) if stage.name == "whole" else 0

    deadline = time.monotonic() + limit - max((seconds for seconds, _ in points()), default=0)
    with suppress(Stopped):
        for stage in stages:
            train_stage(stage, cohort, world, lambda progress: time.monotonic() > deadline)
    return [point for point in points() if point[0] <= limit]


def peers(stage: Stage, cohort: Cohort, world: World, objective: Judge, epochs: int) -> Curve:
    curve, seconds = [], 0.0
    for epoch in train_peer(cohort, stage.model.backbone, stage.pretrained, epochs, world.device):
        seconds += epoch.seconds + epoch.validation_seconds
        curve.append((seconds, objective(epoch.logits)))
    return curve


def row(name: str, curve: Curve, default: Curve) -> None:
    took, best = max(curve, key=lambda point: point[1])
    matched = next((f"{seconds:.0f}" for seconds, area in default if area >= best), "never")
    print(f"| {name} | {curve[-1][0]:.0f} | {best:.3f} | {took:.0f} | {matched} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", nargs="?", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--paper-minutes", type=float, default=30, help="0 leaves it out")
    parser.add_argument("--peer-epochs", type=int, default=8, help="0 leaves it out")
    parser.add_argument("--radiologists", type=Path)
    given = parser.parse_args()
    world = World(torch.device("cuda:0" if torch.cuda.is_available() else "cpu"))
    with tempfile.TemporaryDirectory() as scratch:
        file = given.study or write_phantom(Path(scratch))
        study, paper = (load_study(file, [*given.overrides, f"recipe={name}"]) for name in ("default", "paper"))
        cohort = ingest(study).cohort
        stages, curves = stages_of(study, cohort), {}
        objective = Objective.of(TuneSettings(), cohort.findings, cases := stages[-1].cases(cohort, "validation"))
        if given.radiologists:
            labels, ids = labels_by_id(given.radiologists, study.storage), [case.image_id for case in cases]

            def objective(logits: np.ndarray) -> float:
                return macro_auc(labels, ids, dict(zip(cohort.findings, logits.T, strict=True)))

        if given.peer_epochs:  # first, since the product changes the process's memory allocator
            curves["MONAI peer"] = peers(stages[-1], cohort, world, objective, given.peer_epochs)
        curves["default"] = ours(stages, cohort, world, objective, float("inf"))
        if given.paper_minutes:
            curves["paper"] = ours(stages_of(paper, cohort), cohort, world, objective, 60 * given.paper_minutes)
    print(
        "| what | seconds | best validation AUC | seconds to it | the default's seconds to it |\n|---|---|---|---|---|"
    )
    for name, curve in curves.items():
        row(name, curve, curves["default"])
    for name, curve in curves.items():
        print(f"\n{name}:", ", ".join(f"{area:.3f} at {seconds:.0f} s" for seconds, area in curve if area))


if __name__ == "__main__":
    main()
