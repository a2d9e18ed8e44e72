"""Gaps of known cause between two simulated centres: how much is put down to case mix, and how often intervals hold.

python -m benchmarks.case_mix [--studies 500]
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import norm
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from workloads.cohort.case import Case, Lesion
from workloads.evaluation.case_mix import CentrePair, Decomposition
from workloads.evaluation.metrics import sigmoid, with_abnormal
from workloads.evaluation.performance import COMPARED
from workloads.evaluation.sample import Sample
from workloads.evaluation.scores import Scores

FINDINGS = ("nodule", "effusion", "pneumothorax")  # the first is the one that is judged


@dataclass(frozen=True)
class Mix:
    """Who comes to a centre."""

    prevalence: float
    ap: float
    age: float
    others: float  # the prevalence of each other finding
    size_mm: float


MIXES = {"A": Mix(0.2, 0.2, 50, 0.1, 32), "B": Mix(0.3, 0.55, 60, 0.25, 24)}


@dataclass(frozen=True)
class Setting:
    by_case_mix: bool  # the model is worse on AP views, the old, other findings and small lesions
    by_centre: bool  # it is worse on every image of B
    patients: int = 1000  # at each centre
    images_each: int = 1

    def __str__(self) -> str:
        cause = "both" if self.by_case_mix and self.by_centre else "case mix" if self.by_case_mix else "another cause"
        return f"{cause}, {self.patients:,} x {self.images_each}"


SETTINGS = (
    *(Setting(True, False), Setting(False, True), Setting(True, True)),
    *(Setting(True, False, 300), Setting(False, True, 300), Setting(True, True, 400, 3)),
)


def population(centre: str, setting: Setting, random: np.random.Generator) -> dict[str, np.ndarray]:
    """The effects bend and interact in ways that the product's linear models do not know."""
    mix, count = MIXES[centre], setting.patients
    people = {
        "patient": np.arange(count),
        "present": random.random(count) < mix.prevalence,
        "age": random.normal(mix.age, 14, count).round(),
        "others": random.random((count, 2)) < mix.others,
        "size": mix.size_mm * np.exp(random.normal(0, 0.45, count)),
        "sex": random.random(count) < 0.5,
        "noise": random.normal(size=count),
    }
    x = {name: values.repeat(setting.images_each, axis=0) for name, values in people.items()}
    x["ap"] = random.random(len(x["age"])) < mix.ap
    ill, old, small = x["others"].any(axis=1), sigmoid((x["age"] - 60) / 6), sigmoid((25 - x["size"]) / 4)
    hard = 0.4 * x["ap"] + 0.4 * old + 0.4 * ill + 0.3 * x["ap"] * ill + 0.8 * small * x["present"]
    margin = 1.4 - (hard if setting.by_case_mix else 0.5) - 0.45 * (setting.by_centre and centre == "B")
    noise = (x["noise"] + random.normal(size=len(ill))) / np.sqrt(2)
    return x | {"logit": np.where(x["present"], margin, -margin) + noise}


def as_sample(centre: str, x: dict[str, np.ndarray]) -> Sample:
    columns = (x[name].tolist() for name in ("patient", "size", "ap", "sex", "age"))
    cases = tuple(
        Case(
            *("", f"{centre}{patient}", centre, "test", (), (Lesion(FINDINGS[0], 0, 0, 1, 1, size),)),
            view="AP" if ap else "PA",
            sex="FM"[sex],
            age=age,
        )
        for patient, size, ap, sex, age in zip(*columns, strict=True)
    )
    labels, scores = with_abnormal(np.column_stack([x["present"], x["others"]]) * 1.0), sigmoid(x["logit"])
    unused = Scores(*np.zeros((4, 0)))
    return Sample(FINDINGS, cases, labels, scores[:, None].repeat(4, axis=1), np.full(4, 0.5), unused, x["patient"])


def truths(setting: Setting, random: np.random.Generator, patients: int = 2_000_000) -> dict[str, np.ndarray]:
    """Case mix and remainder in a huge study, with the true chance of each image's being at either centre."""

    def density(mix: Mix, x: dict[str, np.ndarray]) -> np.ndarray:
        size = np.where(
            x["present"], mix.prevalence * norm.pdf(np.log(x["size"] / mix.size_mm), 0, 0.45), 1 - mix.prevalence
        )
        others = np.where(x["others"], mix.others, 1 - mix.others).prod(axis=1)
        return size * others * np.where(x["ap"], mix.ap, 1 - mix.ap) * norm.pdf(x["age"], mix.age, 14)

    def metrics(x: dict[str, np.ndarray], weights: np.ndarray) -> list[float]:
        right, present = (x["logit"] >= 0) == x["present"], x["present"]
        rates = (np.average(right[side], weights=weights[side]) for side in (present, ~present))
        return [roc_auc_score(present, x["logit"], sample_weight=weights), *rates]

    found = []
    for centre in MIXES:
        x = population(centre, replace(setting, patients=patients, images_each=1), random)
        overlap = 1 - density(MIXES[centre], x) / sum(density(mix, x) for mix in MIXES.values())
        found.append(np.array([metrics(x, np.ones(patients)), metrics(x, overlap)]))
    gap, remainder = found[0] - found[1]
    remainder = np.where(setting.by_centre, remainder if setting.by_case_mix else gap, 0)  # exact, where it is known
    return dict(zip(COMPARED, np.column_stack([gap - remainder, remainder]), strict=True))


def simulate(setting: Setting, studies: int, truth_from: int = 2_000_000) -> dict[str, float]:
    random = np.random.default_rng(0)
    truth, values, held = truths(setting, random, truth_from), defaultdict(list), defaultdict(list)
    for _ in range(studies):
        pair = CentrePair(*(as_sample(centre, population(centre, setting, random)) for centre in MIXES))
        for metric, parts in pair.decompose(0).items():
            if isinstance(parts, Decomposition):
                values[metric].append(parts.values)
                both = zip((parts.case_mix, parts.remainder), truth[metric], strict=True)
                held[metric].append([part.low <= true <= part.high for part, true in both])
    results = {}
    for metric in COMPARED:
        case_mix, remainder = np.mean(values[metric], axis=0)
        results[f"{metric}: true gap, in points"] = 100 * truth[metric].sum()
        results[f"{metric}: true share of case mix"] = 100 * truth[metric][0] / truth[metric].sum()
        results[f"{metric}: share put down to case mix"] = 100 * case_mix / (case_mix + remainder)
        for name, coverage in zip(("case mix", "remainder"), np.mean(held[metric], axis=0), strict=True):
            results[f"{metric}: coverage of {name}"] = 100 * coverage
    return results | {"studies with a split": 100 * len(values["auc"]) / studies}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=500, help="simulated for each setting")
    with threadpool_limits(1):
        results = [simulate(setting, parser.parse_args().studies) for setting in SETTINGS]
    print("| % |", " | ".join(map(str, SETTINGS)), "|")
    for name in results[0]:
        print(f"| {name} |", " | ".join(f"{result[name]:z.1f}" for result in results), "|")


if __name__ == "__main__":
    main()
