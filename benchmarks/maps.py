"""The maps of a finding whose drawn lesions are withheld from training, with and without the other findings' help.

    python -m benchmarks.maps study.yaml --withhold consolidation pleural_effusion

Training never sees those lesions, so the ones on training and validation images can be used to make choices.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from orchestrator.ingest.run import ingest
from orchestrator.planning import stages_of
from orchestrator.study import load_study
from workloads.cohort.case import Case
from workloads.evaluation.localisation import GRID, highest_cell, lesion_mask, lesions_of, peak
from workloads.learning.loop import train_stage
from workloads.learning.network import Network, read_tensors
from workloads.learning.sampling import Sampler
from workloads.learning.scoring import score
from workloads.learning.world import World


def hit_rate(cases: Sequence[Case], finding: str, maps: np.ndarray, find: Callable[..., tuple[float, float]]) -> float:
    points = (np.array([find(each) for each in maps]) * GRID).astype(int)
    return float(np.mean([lesion_mask(lesions_of(c, finding))[y, x] for c, (x, y) in zip(cases, points, strict=True)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--withhold", nargs="+", required=True)
    given, world = parser.parse_args(), World(torch.device("cuda:0" if torch.cuda.is_available() else "cpu"))
    cohort = ingest(study := load_study(given.study, given.overrides)).cohort
    print("| withheld | split | images | its own map's highest cell | with the others' help |\n|---|---|---|---|---|")
    for finding in given.withhold:
        blind = (replace(c, lesions=tuple(s for s in c.lesions if s.finding != finding)) for c in cohort.cases)
        view, column = replace(cohort, cases=tuple(blind)), cohort.findings.index(finding)
        for stage in stages_of(study, view):
            train_stage(stage, view, world)
        network = Network(study.model, len(cohort.findings)).load(read_tensors(stage.weights)).to(world.device)
        for name, is_test in ("train and validation", False), ("test", True):
            cases = [case for case in cohort.cases if lesions_of(case, finding) and (case.split == "test") == is_test]
            network.drawn = None
            alone = hit_rate(cases, finding, score(network, cohort, cases, world).maps[:, column], highest_cell)
            network.note_drawn(Sampler(stage, view).taught)
            helped = hit_rate(cases, finding, score(network, cohort, cases, world).maps[:, column], peak)
            print(f"| {finding} | {name} | {len(cases)} | {alone:.2f} | {helped:.2f} |", flush=True)


if __name__ == "__main__":
    main()
