"""All statistics for 25,000 test images, beside a scikit-learn bootstrap of Table 2 alone.

python -m benchmarks.statistics_speed [--images 25000]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from statistics import median

import numpy as np
from sklearn.metrics import average_precision_score, confusion_matrix, roc_auc_score

from tests.workloads.evaluation.made import make_cases, make_history, make_scores
from tests.workloads.report.stored import stored_cohort
from workloads.evaluation.evaluate import evaluate
from workloads.evaluation.operating import fit_operating_points
from workloads.evaluation.performance import performance
from workloads.evaluation.resampling import Resamples, patient_numbers
from workloads.evaluation.sample import Sample
from workloads.evaluation.settings import EvaluationSettings
from workloads.report.report import Facts, render_report

FINDINGS = ("nodule", "consolidation", "interstitial_opacity", "pleural_effusion", "pneumothorax")
CENTRES = ("A", "B")
LOOPED = 50  # resamples that scikit-learn really runs; each costs the same, so its time is scaled up


def ours(sample: Sample, count: int) -> None:
    resamples = Resamples.draw(sample.cases, count)
    for outcome in range(len(sample.outcomes)):
        performance(sample, outcome, resamples)


def scikit_learn(sample: Sample, count: int) -> None:
    """Patients are drawn as weights, and only those drawn are passed on: its quickest form."""
    patients, random = patient_numbers(sample.cases), np.random.default_rng(0)
    size = patients.max() + 1
    for _ in range(count):
        weights = np.bincount(random.integers(size, size=size), minlength=size)[patients]
        drawn = weights > 0
        columns = sample.labels[drawn].T == 1, sample.probabilities[drawn].T, sample.thresholds
        for present, scores, threshold in zip(*columns, strict=True):
            roc_auc_score(present, scores, sample_weight=weights[drawn])
            average_precision_score(present, scores, sample_weight=weights[drawn])
            confusion_matrix(present, scores >= threshold, sample_weight=weights[drawn])


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    taken = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        taken.append(time.perf_counter() - start)
    return median(taken)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=25_000, help="about this many test images")
    # Two thirds of the patients are for testing, with 1.5 images each.
    patients = parser.parse_args().images // len(CENTRES)
    cases = [case for name in CENTRES for case in make_cases(name, patients, FINDINGS, 0.12, repeats=0.5)]
    scores, settings = make_scores(cases, FINDINGS, channels=2048), EvaluationSettings()
    points = fit_operating_points(FINDINGS, cases, scores.logits, settings)
    evaluation = evaluate(FINDINGS, cases, scores, points, settings)
    samples = [evaluation.sample.at(name) for name in CENTRES]
    print(f"{len(evaluation.sample.cases):,} test images, {settings.resamples:,} resamples")

    loop = seconds(lambda: [scikit_learn(sample, LOOPED) for sample in samples]) * settings.resamples / LOOPED
    table = seconds(lambda: [ours(sample, settings.resamples) for sample in samples])
    everything = seconds(lambda: evaluate(FINDINGS, cases, scores, points, settings).metrics)
    print(f"Table 2 by a scikit-learn loop: {loop:.0f} s")
    print(f"Table 2: {table:.2f} s, {loop / table:.0f} times as fast")
    print(f"All statistics: {everything:.2f} s, {loop / everything:.0f} times as fast")

    histories = [make_history(stage, CENTRES, FINDINGS) for stage in ("patch", "whole")]
    with tempfile.TemporaryDirectory() as folder:
        cohort = stored_cohort(folder, cases, FINDINGS)
        print(f"Report: {seconds(lambda: render_report(cohort, evaluation, histories, Facts('')), 1):.1f} s")


if __name__ == "__main__":
    main()
