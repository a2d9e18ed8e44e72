"""What the patch stage is worth: none, the usual one, and one that sees the images at twice the resolution.

    python -m benchmarks.curriculum study.yaml --seeds 2

Only validation images are scored.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.maps import hit_rate
from orchestrator.ingest.run import ingest
from orchestrator.planning import stages_of
from orchestrator.study import load_study
from workloads.evaluation.localisation import lesions_of, peak
from workloads.fingerprint import fingerprint
from workloads.learning.loop import train_stage
from workloads.learning.network import load_network
from workloads.learning.scoring import score
from workloads.learning.world import World
from workloads.search.objective import Objective

ARMS = {"none": 0, "usual": 1, "sharp": 2}  # the patches' resolution, as a multiple of the whole images'


def measure(file: Path, overrides: list[str], resolution: int, world: World) -> tuple[float, float]:
    """Validation AUC and hit rate."""
    study = load_study(file, [*overrides, f"train.curriculum={bool(resolution)}"])
    cohort = ingest(study).cohort
    whole = stages_of(study, cohort)[-1]
    if resolution:
        sharp = load_study(file, [*overrides, f"model.image_size={resolution * study.model.image_size}"])
        patch = stages_of(sharp, patches := ingest(sharp).cohort)[0]
        if patch.weights != whole.previous:
            folder = whole.folder.parent / f"whole-{fingerprint(whole.folder.name, patch.folder.name)}"
            whole = replace(whole, previous=patch.weights, folder=folder)
        train_stage(patch, patches, world)
    train_stage(whole, cohort, world)
    cases, network = whole.cases(cohort, "validation"), load_network(study.model, len(cohort.findings), whole.weights)
    scores, hits = score(network.to(world.device), cohort, cases, world), {}
    for column, finding in enumerate(cohort.findings):
        if rows := [row for row, case in enumerate(cases) if lesions_of(case, finding)]:
            hits[finding] = hit_rate([cases[row] for row in rows], finding, scores.maps[rows, column], peak), len(rows)
    rates, counts = zip(*hits.values(), strict=True)
    return Objective.of(study.tune, cohort.findings, cases)(scores.logits), np.average(rates, weights=counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    given, world = parser.parse_args(), World(torch.device("cuda:0" if torch.cuda.is_available() else "cpu"))
    print("| patches | seed | validation AUC | hit rate |\n|---|---|---|---|")
    for seed in range(given.seeds):
        for arm in given.arms:
            area, hits = measure(given.study, [*given.overrides, f"seed={seed}"], ARMS[arm], world)
            print(f"| {arm} | {seed} | {area:.3f} | {hits:.2f} |", flush=True)


if __name__ == "__main__":
    main()
