"""How much of a gap between two centres comes from their seeing different patients.

A logistic model of who is where gives overlap weights (Li, Morgan and Zaslavsky 2018), which make both centres
resemble the patients that both see. The gap under those weights is the remainder, and the rest is case mix.
Images with and without the finding are weighted apart, so prevalence plays no part.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from workloads.cohort.case import Case
from workloads.evaluation.intervals import ALPHA, FEW, Interval
from workloads.evaluation.metrics import sigmoid
from workloads.evaluation.performance import RATES
from workloads.evaluation.resampling import patient_numbers
from workloads.evaluation.sample import Sample
from workloads.evaluation.slices import SIZE, UNKNOWN, groups, largest_mm

VENDOR, AGE, FINDINGS = "vendor", "age", "other findings"
UNITS = {AGE: "years", SIZE: "mm"}  # of the attributes that are measured; the others are yes or no
KINDS = ("positives", "negatives")
MOST_FINDINGS = 8
RIDGE = 0.1  # keeps the model of who is where finite when a group is found at one centre only
LEAST_OVERLAP = 0.1  # the sum of the weights, as a share of what it is between equal populations
TOO_FEW, NOT_RECORDED = "too few patients", "nothing is recorded of the patients at both centres"
NO_OVERLAP = "the centres' patients overlap too little"

Columns = dict[str, np.ndarray]  # by name, a value for each image: NaN where it is not recorded


@dataclass(frozen=True, eq=False)
class Decomposition:
    """Two parts that add up to the first centre's value minus the second's."""

    values: np.ndarray  # case mix, and remainder
    influence: np.ndarray  # 2 x patients; the sum of a row's squares is that part's variance
    patients: float  # the effective number in the smallest group, once weighted
    caution: float  # added to the remainder's variance, for rates that have hardly an error to show a spread
    adjusted_for: tuple[str, ...]
    cause: str = ""  # the attribute that explains most of the case mix
    evidence: str = ""  # how the centres differ in it

    @property
    def case_mix(self) -> Interval:
        return self._interval(0, 0)

    @property
    def remainder(self) -> Interval:
        return self._interval(1, self.caution)

    def _interval(self, part: int, caution: float) -> Interval:
        error = np.sqrt(np.square(self.influence[part]).sum() + caution)
        value, margin = float(self.values[part]), float(stdtrit(2 * self.patients, 1 - ALPHA / 2) * error)
        return Interval(value, value - margin, value + margin, round(self.patients))


def mean_decomposition(parts: Sequence[Decomposition]) -> Decomposition:
    """Of a macro AUC, from its findings'."""
    return Decomposition(
        np.mean([part.values for part in parts], axis=0),
        np.mean([part.influence for part in parts], axis=0),
        min(part.patients for part in parts),
        sum(part.caution for part in parts) / len(parts) ** 2,
        tuple(dict.fromkeys(name for part in parts for name in part.adjusted_for)),
    )


@dataclass(frozen=True, eq=False)
class Weighted:
    """The images of both centres that have a finding, or those that lack it."""

    rows: np.ndarray
    first: np.ndarray  # whether each is of the first centre
    attributes: dict[str, Columns]
    design: np.ndarray  # images x terms
    owners: np.ndarray  # the attribute of each term
    weights: np.ndarray
    patients: list[float]  # at each centre, the effective number

    def regress(self, values: np.ndarray) -> tuple[float, np.ndarray, dict[str, float]]:
        """The weighted gap in `values`, each image's influence on it, and what each attribute explains."""
        design = np.column_stack([self.first, np.ones(len(values)), self.design])
        solver = np.linalg.pinv((design.T * self.weights) @ design, 1e-10, hermitian=True) @ (design.T * self.weights)
        slopes, leverage = solver @ values, (design * solver.T).sum(axis=1).clip(max=0.9)
        explained = slopes[2:] * (self.design[self.first].mean(axis=0) - self.design[~self.first].mean(axis=0))
        shares = {name: float(explained[self.owners == name].sum()) for name in self.attributes}
        # Residuals are too small where an image has a large say in its own fit (MacKinnon and White's HC2).
        return float(slopes[0]), solver[0] * (values - design @ slopes) / np.sqrt(1 - leverage), shares


class CentrePair:
    """The test images of two centres, with what is recorded of their patients."""

    def __init__(self, first: Sample, second: Sample) -> None:
        self.findings, self._samples, self._cases = first.findings, (first, second), (*first.cases, *second.cases)
        self._first = np.arange(len(self._cases)) < len(first.cases)
        self._patients = patient_numbers(self._cases)
        self._labels = np.concatenate([first.labels, second.labels])
        self._attributes = {name: _categories(self._cases, name) for name in ("view", "sex", VENDOR)}
        self._attributes[AGE] = {AGE: np.array([case.age for case in self._cases], float)}

    def decompose(self, outcome: int) -> dict[str, Decomposition | str]:
        """By metric: its decomposition, or why there is none."""
        scores = np.concatenate([sample.probabilities[:, outcome] for sample in self._samples])
        called = scores >= np.where(self._first, *(sample.thresholds[outcome] for sample in self._samples))
        present, absent = (self._weigh(outcome, label) for label in (1, 0))
        found: dict[str, Decomposition | str] = {}
        for metric, group, right, kind in zip(RATES, (present, absent), (called, ~called), KINDS, strict=True):
            if isinstance(group, str):
                found[metric] = found["auc"] = group
            else:
                found[metric] = self._split([(group, right[group.rows] * 1.0, right[group.rows] * 1.0)], kind)
        if isinstance(present, Weighted) and isinstance(absent, Weighted):
            sides = (present, absent, scores), (absent, present, -scores)
            found["auc"] = self._split(
                [(own, *_placements(own, other, ranked)) for own, other, ranked in sides], *KINDS
            )
        return found

    def _weigh(self, outcome: int, label: int) -> Weighted | str:
        rows = np.flatnonzero(self._labels[:, outcome] == label)
        first, patients = self._first[rows], self._patients[rows]
        if min(len(set(patients[first])), len(set(patients[~first]))) < FEW:
            return TOO_FEW
        attributes = self._recorded(outcome, rows, label)
        if not attributes:
            return NOT_RECORDED
        # Most hospitals have machines of their own. Such a vendor is a part of the centre, and so of the remainder.
        for chosen in attributes, {name: columns for name, columns in attributes.items() if name != VENDOR}:
            if chosen and (weighted := _overlap_weights(rows, first, patients, chosen)):
                return weighted
        return NO_OVERLAP

    def _recorded(self, outcome: int, rows: np.ndarray, label: int) -> dict[str, Columns]:
        """Of these images, what both centres record for half of theirs or more."""
        findings, first = self.findings, self._first[rows]

        def is_recorded(values: np.ndarray) -> bool:
            return all(np.isnan(values[side]).mean() <= 0.5 for side in (first, ~first))

        found = {name: {k: v[rows] for k, v in columns.items()} for name, columns in self._attributes.items()}
        labels = zip(findings, self._labels[rows].T, strict=False)
        others = {name: each for i, (name, each) in enumerate(labels) if i != outcome and is_recorded(each)}
        commonest = sorted(others, key=lambda name: -np.nansum(others[name]))[:MOST_FINDINGS]
        found[FINDINGS] = {name: others[name] for name in commonest}
        if len(others) > 1 and outcome < len(findings):
            found[FINDINGS]["present"] = (np.array(list(others.values())) == 1).any(axis=0) * 1.0
        if label and outcome < len(findings):
            found[SIZE] = {SIZE: np.array([largest_mm(self._cases[i], findings[outcome]) for i in rows], float)}
        return {name: columns for name, columns in found.items() if columns and all(map(is_recorded, columns.values()))}

    def _split(self, sides: Sequence[tuple[Weighted, np.ndarray, np.ndarray]], *kinds: str) -> Decomposition:
        """Each side has its images' values as they are, and under the weights. Their mean is the metric."""
        influence, explained = np.zeros((2, self._patients.max() + 1)), dict[tuple[int, str], float]()
        gap = remainder = caution = 0.0
        for number, (group, plain, weighted) in enumerate(sides):
            gap, pull = _gap(plain, group.first, np.ones(len(plain)))
            left, pull_left, shares = group.regress(weighted)
            # An AUC is the mean of either side's values, so the second adds only what its regression corrects.
            remainder += left - number * _gap(weighted, group.first, group.weights)[0]
            for part, each in zip(influence, (pull - pull_left, pull_left), strict=True):
                part += np.bincount(self._patients[group.rows], each, len(part))
            caution += sum(count**-2 for count in group.patients) / (2 * len(sides) ** 3)
            explained |= {(number, name): share for name, share in shares.items()}
        patients = min(count for group, _, _ in sides for count in group.patients)
        names = tuple(dict.fromkeys(name for _, name in explained))
        side, cause = max(explained, key=lambda key: explained[key] * np.sign(gap - remainder))
        found = Decomposition(np.array([gap - remainder, remainder]), influence, patients, caution, names, cause)
        return replace(found, evidence=self._evidence(sides[side][0], cause, kinds[side]))

    def _evidence(self, group: Weighted, attribute: str, kind: str) -> str:
        average = np.nanmedian if attribute in UNITS else np.nanmean
        sides = group.first, ~group.first
        levels = {name: [average(each[side]) for side in sides] for name, each in group.attributes[attribute].items()}
        name = max(levels, key=lambda name: round(abs(levels[name][0] - levels[name][1]), 6))
        values = (f"{level:.0f} {UNITS[attribute]}" if attribute in UNITS else f"{level:.0%}" for level in levels[name])
        at = (f"{value} at {sample.cases[0].centre}" for value, sample in zip(values, self._samples, strict=True))
        return f"among {kind}, {'median' if attribute in UNITS else f'{name} in'} {' and '.join(at)}"


def _categories(cases: Sequence[Case], attribute: str) -> Columns:
    members = groups(cases, attribute)
    unknown = members.pop(UNKNOWN, np.zeros(len(cases), bool))
    return {name: np.where(unknown, np.nan, among) for name, among in members.items()}


def _terms(attribute: str, columns: Collection[np.ndarray]) -> list[np.ndarray]:
    """A measure bends at its median, and "not recorded" is a group of its own."""
    terms = []
    for values in columns:
        if attribute in UNITS:
            values = np.log(values) if attribute == SIZE else values
            values = (values - np.nanmedian(values)) / (np.nanstd(values) or 1)
            terms.append(np.nan_to_num(values).clip(min=0))
        terms += [np.nan_to_num(values), np.isnan(values) * 1.0]
    return [term for term in terms if term.min() < term.max()]


def _overlap_weights(
    rows: np.ndarray, first: np.ndarray, patients: np.ndarray, attributes: dict[str, Columns]
) -> Weighted | None:
    """Each image weighs as much as it looks like one of the other centre's. None where too few do."""
    terms = [(name, term) for name, columns in attributes.items() for term in _terms(name, columns.values())]
    design = np.column_stack([np.ones(len(rows)), *(term for _, term in terms)])
    slopes, penalty = np.zeros(design.shape[1]), RIDGE * (np.arange(design.shape[1]) > 0)
    for _ in range(50):  # Newton's method, in short steps
        chance = sigmoid(design @ slopes)
        curvature = (design.T * (chance * (1 - chance))) @ design + np.diag(penalty)
        step = np.linalg.solve(curvature, design.T @ (first - chance) - penalty * slopes)
        slopes += step / max(np.abs(step).max() / 2, 1)
        if np.abs(step).max() < 1e-6:
            break
    weights = np.abs(first - sigmoid(design @ slopes))
    totals = [np.bincount(patients[side], weights[side]) for side in (first, ~first)]
    effective = [float(each.sum() ** 2 / (each @ each)) for each in totals]
    if weights[first].sum() < LEAST_OVERLAP * first.sum() * (~first).mean() or min(effective) < FEW:
        return None
    return Weighted(
        rows, first, attributes, design[:, 1:], np.array([name for name, _ in terms], str), weights, effective
    )


def _gap(values: np.ndarray, first: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The first centre's mean minus the second's, and each image's influence on that."""
    shares = weights / np.where(first, weights[first].sum(), -weights[~first].sum())
    means = np.where(first, shares[first] @ values[first], -shares[~first] @ values[~first])
    return float(shares @ values), shares * (values - means)


def _placements(own: Weighted, other: Weighted, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of its centre's other class that each image outscores: as it is, and under that class's weights."""
    plain, weighted = np.zeros((2, len(own.rows)))
    for here, there in (own.first, other.first), (~own.first, ~other.first):
        order = np.argsort(rivals := scores[other.rows[there]])
        ranks = np.array([np.searchsorted(rivals[order], scores[own.rows[here]], side) for side in ("left", "right")])
        below = np.concatenate([[0], other.weights[there][order].cumsum()])
        plain[here], weighted[here] = ranks.mean(axis=0) / len(order), below[ranks].mean(axis=0) / below[-1]
    return plain, weighted
