"""How often the 95% intervals hold the truth, and how often a verdict calls noise a difference.

python -m benchmarks.statistics_coverage [--studies 600]
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import norm
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.workloads.evaluation.made import evaluated, make_cases, make_run
from workloads.cohort.case import Case
from workloads.evaluation.arms import Arm
from workloads.evaluation.calibration import calibration
from workloads.evaluation.centres import MACRO, CentreResult, differences
from workloads.evaluation.comparison import compare
from workloads.evaluation.intervals import ALPHA, Interval, holm
from workloads.evaluation.metrics import sigmoid, with_abnormal
from workloads.evaluation.paired import measure, pair_up
from workloads.evaluation.performance import performance
from workloads.evaluation.resampling import Resamples
from workloads.evaluation.sample import Sample
from workloads.evaluation.scores import Scores
from workloads.evaluation.settings import EvaluationSettings

FINDINGS = ("a", "b", "c")
RESAMPLES = 500
POSITIVE_SPREAD = 1.3  # against 1 for negatives, so that the model behind the intervals does not fit exactly


@dataclass(frozen=True)
class Setting:
    patients: int
    images_each: float  # the mean of a geometric distribution
    prevalence: float
    auc: float

    def __str__(self) -> str:
        return f"{self.patients} patients x {self.images_each:g}, {self.prevalence:.0%}, AUC {self.auc}"


SETTINGS = (
    Setting(1000, 1, 0.2, 0.8),
    Setting(500, 3, 0.2, 0.8),
    Setting(200, 1, 0.15, 0.75),
    Setting(150, 3, 0.15, 0.9),
    Setting(500, 1, 0.2, 0.98),
    Setting(200, 1, 0.02, 0.9),
)


def two_models(setting: Setting, patients: np.ndarray, random: np.random.Generator) -> list[Sample]:
    """Equally good, and alike in their errors. A patient's images share much of their labels and noise."""

    def normal(shared: float) -> np.ndarray:
        own, common = random.normal(size=(2, len(patients), len(FINDINGS)))
        return np.sqrt(1 - shared) * own + np.sqrt(shared) * common[patients]

    present, alike = normal(0.8) < norm.ppf(setting.prevalence), normal(0.5)
    gap = norm.ppf(setting.auc) * np.hypot(1, POSITIVE_SPREAD)
    labels, unused = with_abnormal(present.astype(np.float32)), Scores(*np.zeros((4, 0)))
    samples = []
    for _ in range(2):
        noise = np.sqrt(0.7) * alike + np.sqrt(0.3) * normal(0.5)
        logits = np.where(present, gap + POSITIVE_SPREAD * noise, noise) - gap / 2
        probabilities = sigmoid(np.column_stack([logits, logits.max(axis=1)]))
        samples.append(Sample(FINDINGS, (), labels, probabilities, np.full(4, 0.5), unused, patients))
    return samples


def truths(setting: Setting, random: np.random.Generator) -> dict[str, float]:
    population = two_models(setting, np.arange(1_000_000), random)[0]
    present, scores = population.labels[:, :-1].ravel() == 1, population.probabilities[:, :-1].ravel()
    called = scores >= 0.5
    return {
        "auc": roc_auc_score(present, scores),
        "sensitivity": called[present].mean(),
        "specificity": 1 - called[~present].mean(),
        "accuracy": (called == present).mean(),
        "ppv": present[called].mean(),
        "npv": 1 - present[~called].mean(),
        "average_precision": average_precision_score(present, scores),
        "brier": np.square(scores - present).mean(),
    }


def simulate(setting: Setting, studies: int) -> dict[str, float]:
    random = np.random.default_rng(0)
    truth, seen, previous = truths(setting, random), defaultdict(list), None

    def note(name: str, interval: Interval | None, true: float) -> None:
        if interval:
            seen[name].append(interval.low <= true <= interval.high)

    for study in range(studies):
        patients = np.repeat(range(setting.patients), random.geometric(1 / setting.images_each, setting.patients))
        cases = tuple(Case(f"{study}-{i}", str(p), "", "test", ()) for i, p in enumerate(patients))
        first, second = (replace(one, cases=cases) for one in two_models(setting, patients, random))
        resamples = Resamples.draw(cases, RESAMPLES)
        rows = {name: performance(first, i, resamples) for i, name in enumerate(first.outcomes)}
        for i, finding in enumerate(FINDINGS):
            estimates = rows[finding].estimates | {"brier": calibration(first, i, resamples).brier}
            for metric, true in truth.items():
                note(metric, estimates[metric], true)
        aucs = {name: area for name in FINDINGS if (area := rows[name].estimates["auc"])}
        centre = CentreResult(len(cases), setting.patients, rows, aucs, {}, {}, {}, {})
        note("macro auc", centre.macro, truth["auc"])

        if previous:
            gaps = differences({"this": centre, "previous": previous})
            seen["false verdict: centres"].append(any(gap.is_real for gap in gaps))
            for gap in gaps:
                note(f"between centres: {gap.metric}", gap.estimate, 0)
        previous = centre

        pairs = pair_up(measure([first], resamples), measure([second], resamples), FINDINGS)
        p_values = [pair.p for (metric, _), pair in pairs.items() if metric == "auc" and pair.p is not None]
        seen["false verdict: runs"].append(min(holm(p_values), default=1) < ALPHA)
        for (metric, outcome), pair in pairs.items():
            note(f"paired: {'macro ' * (outcome == MACRO)}{metric}", pair.difference, 0)
    return {name: 100 * float(np.mean(held)) for name, held in seen.items()}


def whole_reports(studies: int) -> dict[str, float]:
    """Two equal centres, with 200 test patients and about four positives of one finding at the second."""
    seen, settings = defaultdict(list), EvaluationSettings(resamples=RESAMPLES)
    for seed in range(studies):
        cases = make_cases("A", 300, repeats=0.5, drawn=False, seed=seed)
        cases += make_cases("B", 300, prevalence=[0.3, 0.3, 0.02], drawn=False, seed=seed)
        runs = [make_run(cases, seed=2 * seed + turn) for turn in (0, 1)]
        evaluation = evaluated(cases, runs[0].scores, settings=settings)
        contrasts = compare([Arm(str(turn), [run]) for turn, run in enumerate(runs)], settings).contrasts
        macros = {
            "between centres": [gap.estimate for gap in evaluation.differences if gap.outcome == MACRO],
            "paired": [one.paired.difference for one in contrasts if (one.outcome, one.centre) == (MACRO, "B")],
        }
        for name, intervals in macros.items():
            seen[f"{name}: macro auc with a thin finding"] += [one.low <= 0 <= one.high for one in intervals]
        seen["false verdict: subgroups"].append(bool(evaluation.failures))
        seen["false verdict: centres"].append(any(gap.is_real for gap in evaluation.differences))
        seen["false verdict: runs"].append(any(one.is_real for one in contrasts))
    return {name: 100 * float(np.mean(held)) for name, held in seen.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=600, help="simulated for each setting")
    results = [simulate(setting, parser.parse_args().studies) for setting in SETTINGS]
    print("| % |", " | ".join(map(str, SETTINGS)), "|")
    for name in results[0]:
        print(f"| {name} |", " | ".join(f"{result[name]:.1f}" for result in results), "|")
    for name, percentage in whole_reports(parser.parse_args().studies).items():
        print(f"{name}: {percentage:.1f}%")


if __name__ == "__main__":
    main()
