"""Two arms measured on the same patients."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from workloads.evaluation.centres import MACRO
from workloads.evaluation.delong import influence
from workloads.evaluation.intervals import ALPHA, Z_95, Estimate, Interval, average, subtract
from workloads.evaluation.localisation import ALL, localisation
from workloads.evaluation.performance import COMPARED, performance
from workloads.evaluation.resampling import Resamples
from workloads.evaluation.sample import Sample

Key = tuple[str, str]  # a metric and an outcome
Spread = tuple[float, float]  # a variance and its degrees of freedom


@dataclass(frozen=True, eq=False)
class Measure:
    """One metric of one arm at one centre."""

    runs: Sequence[Estimate]
    influence: np.ndarray | None = None  # of an AUC, averaged over the runs

    @cached_property
    def mean(self) -> Estimate:
        return average(self.runs)


@dataclass(frozen=True)
class Paired:
    """An arm's mean over its seeds, minus the reference's."""

    reference: Interval
    candidate: Interval
    difference: Interval  # allows for the choice of test patients, and of seeds where both arms have several
    patients_only: Interval  # as if these very models were the question
    p: float | None  # allows for what `difference` allows for; None where too few patients
    p_delong: float | None  # of an AUC; patients only


def measure(samples: Sequence[Sample], resamples: Resamples) -> dict[Key, Measure]:
    """All that is defined. The samples are the runs of an arm, on the same images."""
    first, measures = samples[0], {}
    for i, outcome in enumerate(first.outcomes):
        rows = [performance(sample, i, resamples) for sample in samples]
        for metric in COMPARED:
            if runs := [estimate for row in rows if (estimate := row.estimates[metric])]:
                pull = _mean_influence(samples, i, resamples.patients) if metric == "auc" else None
                measures[metric, outcome] = Measure(runs, pull)
    if hits := [rate for sample in samples if (rate := localisation(sample, resamples)[ALL].hit_rate)]:
        measures["hit_rate", ALL] = Measure(hits)
    return measures


def pair_up(
    reference: dict[Key, Measure], arm: dict[Key, Measure], findings: Sequence[str], same_models: bool = False
) -> dict[Key, Paired]:
    """With `same_models`, each of the arm's runs is the reference's at other thresholds."""
    covered = [key for name in findings if (key := ("auc", name)) in reference]
    parts = ({("auc", MACRO): covered} if covered else {}) | {key: [key] for key in reference if key in arm}
    return {
        name: _paired([reference[key] for key in keys], [arm[key] for key in keys], same_models, name[0] != "auc")
        for name, keys in parts.items()
    }


def paired_by_seed(reference: Sequence[Estimate], arm: Sequence[Estimate], is_rate: bool = False) -> Paired:
    """Of one measure, where each of the arm's runs has the seed of the reference's run beside it."""
    return _paired([Measure(reference)], [Measure(arm)], by_seed=True, is_rate=is_rate)


def paired_t_test(
    reference: Sequence[Sample], arm: Sequence[Sample], outcome: int, patients: np.ndarray
) -> float | None:
    """The paper's test, on the probability that each arm gives to the true label, averaged by patient."""
    labels = reference[0].labels[:, outcome]
    known = ~np.isnan(labels)
    before, after = (np.mean([s.probabilities[:, outcome] for s in runs], axis=0) for runs in (reference, arm))
    _, patient, images = np.unique(patients[known], return_inverse=True, return_counts=True)
    if len(images) < 2:
        return None
    gains = np.bincount(patient, ((after - before) * (2 * labels - 1))[known]) / images
    return _p_value(float(gains.mean()), (gains.var(ddof=1) / len(gains), len(gains) - 1))


def _mean_influence(samples: Sequence[Sample], outcome: int, patients: np.ndarray) -> np.ndarray:
    pulls = [influence(s.labels[:, outcome], s.probabilities[:, outcome], patients) for s in samples]
    return np.mean(pulls, axis=0)


def _paired(reference: Sequence[Measure], arm: Sequence[Measure], by_seed: bool, is_rate: bool) -> Paired:
    """Of the mean of some measures: one, or the findings of a macro AUC."""
    before, after = _pooled(reference), _pooled(arm)
    unpaired = subtract(after.mean, before.mean)
    value, patients = unpaired.value, max(part.mean.patients for part in reference)
    pairs = [(a.mean, b.mean) for a, b in zip(reference, arm, strict=True)]
    parts = [(float(np.nanvar(b.draws - a.draws)), a.patients - 1) for a, b in pairs if not a.few]
    freedom, resampled = _sum(parts or [(0, 1)])[1], float(np.nanvar(unpaired.draws))
    if after.influence is None or before.influence is None:
        # Half a patient more in each discordant cell (Agresti and Min), for rates that hardly ever differ.
        tested = resampled = resampled + is_rate / patients**2
        p_delong = None
    else:
        tested = float(np.square(after.influence - before.influence).sum())
        p_delong = float(2 * ndtr(-abs(value) / np.sqrt(tested))) if tested else None
        # With a handful of positives a finding's variance is understated, and would make a mean look certain.
        thin = [subtract(b, a) for a, b in pairs if a.few]
        unseen = sum(max(((one.high - one.low) / 2 / Z_95) ** 2 - float(np.nanvar(one.draws)), 0) for one in thin)
        resampled, tested = resampled + unseen / len(pairs) ** 2, tested and tested + unseen / len(pairs) ** 2

    means = [_plain(side.mean, patients) for side in (before, after)]
    if means[0].few or not tested:
        # Resampling has seen too little of how the arms vary together, so the pairing is not relied on.
        wide = _plain(unpaired, patients)
        return Paired(means[0], means[1], wide, wide, None if wide.few else unpaired.p_value(), p_delong)
    seeds = _between_seeds(before, after, by_seed)
    return Paired(
        reference=means[0],
        candidate=means[1],
        difference=_interval(value, _sum([(resampled, freedom), *seeds]), patients),
        patients_only=_interval(value, (resampled, freedom), patients),
        p=_p_value(value, _sum([(tested, freedom), *seeds])),
        p_delong=p_delong,
    )


def _pooled(parts: Sequence[Measure]) -> Measure:
    runs = [average(run) for run in zip(*(part.runs for part in parts), strict=True)]
    pulls = [part.influence for part in parts if part.influence is not None]
    return Measure(runs, np.mean(pulls, axis=0) if pulls else None)


def _between_seeds(before: Measure, after: Measure, by_seed: bool) -> list[Spread]:
    """What the choice of seeds adds to a difference. Between runs that share a seed, some of its luck cancels."""
    first, second = (np.array([run.value for run in side.runs]) for side in (before, after))
    if min(len(first), len(second)) < 2:
        return []
    sides = [second - first] if by_seed else [first, second]
    return [(float(values.var(ddof=1)) / len(values), len(values) - 1) for values in sides]


def _sum(parts: Sequence[Spread]) -> Spread:
    """With Satterthwaite's degrees of freedom."""
    total = sum(variance for variance, _ in parts)
    doubt = sum(variance**2 / max(freedom, 1) for variance, freedom in parts)
    return total, total**2 / doubt if doubt else max(parts[0][1], 1)


def _interval(value: float, spread: Spread, patients: int) -> Interval:
    margin = float(stdtrit(spread[1], 1 - ALPHA / 2) * np.sqrt(spread[0]))
    return Interval(value, max(value - margin, -1), min(value + margin, 1), patients)


def _p_value(value: float, spread: Spread) -> float | None:
    return float(2 * stdtr(spread[1], -abs(value) / np.sqrt(spread[0]))) if spread[0] else None


def _plain(estimate: Estimate, patients: int) -> Interval:
    return Interval(estimate.value, estimate.low, estimate.high, patients)
