"""How well `cxr review` finds wrong labels.

    python -m benchmarks.label_errors RUN --finding pleural_effusion [--readers radiologists.csv]

It flips 5% of one finding's training labels, and counts the flipped among the 50 most suspect. The second opinion uses
no trained network, so nothing has to be trained on the flipped labels. `--readers` is a sheet of better labels, with
`image` and a column for each finding; `--column` gives a finding's heading there.
"""

import argparse
import csv
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from orchestrator.references import find_run
from workloads.cohort.case import Case, label_matrix
from workloads.cohort.private import source_paths
from workloads.evaluation.suspects import describe, second_opinion, suspect

SHARE, TOP, DRAWS = 0.05, 50, 10


def flipped_shares(cases: list[Case], features: np.ndarray, finding: int, seed: int = 0) -> np.ndarray:
    """For each draw: among the most suspect labels of the training split and of all splits; and the flips listed."""
    random, trained = np.random.default_rng(seed), np.array([case.split == "train" for case in cases])
    flips = np.zeros((len(cases), DRAWS), bool)
    for draw in flips.T:
        draw[random.choice(np.flatnonzero(trained), round(SHARE * trained.sum()), replace=False)] = True
    labels = abs(label_matrix(cases)[:, [finding]] - flips)  # each draw goes through as a finding of its own
    noisy = [replace(case, labels=tuple(row)) for case, row in zip(cases, labels.tolist(), strict=True)]
    opinion, shares = second_opinion(noisy, features), []
    for flipped, listed, doubt in zip(flips.T, suspect(noisy, opinion).T, abs(labels - opinion).T, strict=True):
        order = np.flatnonzero(listed)[np.argsort(-doubt[listed])]
        found = (flipped[rows[:TOP]].sum() / TOP for rows in (order[trained[order]], order))
        shares.append([*found, listed[flipped].mean()])
    return np.array(shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--finding", required=True)
    parser.add_argument("--readers", type=Path)
    parser.add_argument("--column", action="append", default=[], metavar="FINDING=HEADING")
    given = parser.parse_args()
    cohort = (run := find_run(given.run)).open_cohort()
    cases, began = list(cohort.cases), time.process_time()
    features = describe(cases, cohort.pixels)
    labels, listed = label_matrix(cases), suspect(cases, second_opinion(cases, features))
    print(f"{len(cases):,} images in {time.process_time() - began:.0f} s of CPU")
    print("suspects:", dict(zip(cohort.findings, listed.sum(axis=0).tolist(), strict=True)))

    shares = flipped_shares(cases, features, cohort.findings.index(given.finding))
    for name, each in zip((f"top {TOP}, training", f"top {TOP}, all splits", "flips listed"), shares.T, strict=True):
        print(f"{name}: {each.mean():.0%} ({each.min():.0%} to {each.max():.0%} over {DRAWS} draws)")

    if given.readers:
        read = {row["image"]: row for row in csv.DictReader(given.readers.read_text().splitlines())}
        paths, headings = source_paths(run.storage, run.study), dict(pair.split("=") for pair in given.column)
        rows = [read.get(Path(paths[case.image_id]).name, {}) for case in cases]
        for i, finding in enumerate(cohort.findings):
            better = np.array([row.get(headings.get(finding, finding)) or "nan" for row in rows], float)
            if (known := ~np.isnan(better)).any():
                overruled = better != labels[:, i]
                counts = (f"{overruled[m].sum()} of {m.sum()}" for m in (known & listed[:, i], known & ~listed[:, i]))
                print("{}: overruled {} suspects, and {} others".format(finding, *counts))


if __name__ == "__main__":
    main()
