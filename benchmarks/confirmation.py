"""How often a search declares a winner, by simulation: when trials differ only in their seeds, and when one is better.

    python -m benchmarks.confirmation RUNS/searches/KEY       noise and labels as in a finished search of yours

Each model's logits are a part that all share, plus noise for each image as large as two seeds of that search differ by.
Each also has a lucky or unlucky seed, which moves its true AUC by `--seed-sd`.
"""

import argparse
from dataclasses import replace

import numpy as np
from scipy.stats import norm

from orchestrator.activity import KEPT
from workloads.cohort.store import Cohort
from workloads.evaluation.intervals import Estimate
from workloads.search.confirmation import Confirmation, confirm
from workloads.search.estimates import Estimator
from workloads.search.objective import Objective
from workloads.search.settings import TuneSettings
from workloads.search.trial import Trial
from workloads.storage import Location

TRIALS, AUC = 16, 0.76


def simulate(
    estimator: Estimator, agreement: float, seed_sd: float, gain: float, random: np.random.Generator
) -> tuple[Confirmation, int]:
    """One search in which trial 1 is truly better by `gain`, and how many repeats it trained."""
    labels = np.nan_to_num(estimator.objective.labels)
    shared, logits, estimates = random.normal(size=labels.shape), {}, dict[str, Estimate]()

    def trained(trial: Trial) -> Trial:
        area = AUC + gain * (trial.number == 1) + random.normal(0, seed_sd)
        noise = agreement**0.5 * shared + (1 - agreement) ** 0.5 * random.normal(size=labels.shape)
        logits[trial.name] = noise + labels * 2**0.5 * norm.ppf(area)
        return replace(trial, status="finished", epochs=1, scores=[estimator.objective(logits[trial.name]) or 0])

    def estimate(trial: Trial) -> Estimate:
        if trial.name not in estimates:
            estimates[trial.name] = estimator(logits[trial.name])
        return estimates[trial.name]

    trials, repeats = [trained(Trial(number, {})) for number in range(TRIALS)], list[Trial]()
    while (found := confirm(trials, repeats, TuneSettings().seeds, estimate)).wanted:
        repeats += map(trained, found.wanted)
    return found, len(repeats)


def agreement_of(labels: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """The correlation of two seeds' logits among images with the same label."""
    cells = [(labels[:, i] == label, i) for i in range(labels.shape[1]) for label in (0, 1)]
    return float(np.mean([np.corrcoef(first[rows, i], second[rows, i])[0, 1] for rows, i in cells if rows.sum() > 9]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("search", type=Location.of)
    parser.add_argument("--seed-sd", type=float, default=0.007)
    parser.add_argument("--searches", type=int, default=200)
    given = parser.parse_args()
    place = next(each for each in (given.search / KEPT).read_json() if each.startswith("cohorts/"))
    cohort = Cohort.open(given.search.parent.parent / place)
    cases = [case for case in cohort.cases if case.split == "validation"]
    estimator = Estimator(Objective.of(TuneSettings(), cohort.findings, cases), cases)
    agreement = agreement_of(estimator.objective.labels, *(Trial(0, {}, repeat=n).logits(given.search) for n in (0, 1)))
    print(f"Two seeds' logits correlate at {agreement:.2f}.\n")
    print("| true gain | searches with a winner | stated detectable gain | mean repeats |\n|---|---|---|---|")
    for gain in 0, 0.02, 0.04:
        random = np.random.default_rng(0)
        found = [simulate(estimator, agreement, given.seed_sd, gain, random) for _ in range(given.searches)]
        won = np.mean([each.winner is not None for each, _ in found])
        stated = np.median([each.detectable for each, _ in found])
        print(f"| {gain} | {won:.1%} | {stated:.3f} | {np.mean([count for _, count in found]):.1f} |", flush=True)


if __name__ == "__main__":
    main()
