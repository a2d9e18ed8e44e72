"""What a comparison is made of, and the test images that all its runs may be judged on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from workloads.cohort.case import Case
from workloads.errors import InputError
from workloads.evaluation.history import History
from workloads.evaluation.leaks import leaked_patients
from workloads.evaluation.metrics import with_abnormal
from workloads.evaluation.operating import OperatingPoints
from workloads.evaluation.sample import Sample
from workloads.evaluation.scores import Scores


@dataclass(frozen=True, eq=False)
class ScoredRun:
    findings: Sequence[str]
    cases: Sequence[Case]  # its whole cohort
    trained_on: Sequence[str]  # centres
    scores: Scores
    operating_points: OperatingPoints
    histories: Sequence[History] = ()
    seen: frozenset[str] = frozenset()  # further image ids and pseudonyms that the model learnt from
    settings: Mapping[str, str] = field(default_factory=dict)  # by dotted key


@dataclass(frozen=True, eq=False)
class Arm:
    """One choice of settings. Its runs differ only in their seed."""

    name: str
    runs: Sequence[ScoredRun]


def common_samples(arms: Sequence[Arm]) -> tuple[dict[str, list[Sample]], int]:
    """By arm, each run on the test images that all share; and how many of their labels are disputed.

    Patients, centres and lesions are those of the first run.
    """
    if len({arm.name for arm in arms}) != len(arms) or len(arms) < 2 or not all(arm.runs for arm in arms):
        raise InputError("A comparison needs two or more differently named arms, each with a finished run.")
    _refuse_leaks(arms)
    runs = [run for arm in arms for run in arm.runs]
    findings = runs[0].operating_points.findings
    for arm in arms:
        for run in arm.runs:
            if not (findings := tuple(name for name in findings if name in run.operating_points.findings)):
                raise InputError(f"{arm.name!r} shares no finding with the other runs. Leave it out.")
    shared = set.intersection(*({c.image_id for c in run.cases if c.split == "test"} for run in runs))
    if not shared:
        raise InputError("The runs share no test image. `cxr evaluate` scores a model on another cohort.")
    samples = [_narrowed(run, shared, findings) for run in runs]
    # A label that was corrected between two runs cannot say which of them is right.
    labels = np.array([sample.labels[:, :-1] for sample in samples])
    agreed = np.where((labels == labels[0]).all(axis=0), labels[0], np.nan)
    disputed = int((np.isnan(agreed) & ~np.isnan(labels).all(axis=0)).sum())
    agreed = with_abnormal(agreed)
    if any(set(run.operating_points.findings) != set(findings) for run in runs):
        agreed[:, -1] = np.nan  # "abnormal" means something else in each
    aligned = iter(replace(sample, cases=samples[0].cases, labels=agreed) for sample in samples)
    return {arm.name: [next(aligned) for _ in arm.runs] for arm in arms}, disputed


def _narrowed(run: ScoredRun, image_ids: set[str], findings: tuple[str, ...]) -> Sample:
    cases = [case for case in run.cases if case.image_id in image_ids]
    sample = Sample.of(run.findings, cases, run.scores, run.operating_points)
    if sample.findings == findings:
        return sample
    columns = [sample.findings.index(name) for name in findings]
    return replace(
        sample,
        findings=findings,
        labels=with_abnormal(sample.labels[:, columns]),
        probabilities=sample.probabilities[:, [*columns, -1]],
        thresholds=sample.thresholds[[*columns, -1]],
        own_thresholds={name: own[[*columns, -1]] for name, own in sample.own_thresholds.items()},
        scores=replace(run.scores, logits=run.scores.logits[:, columns], maps=run.scores.maps[:, columns]),
    )


def _refuse_leaks(arms: Sequence[Arm]) -> None:
    named = [(arm.name, run) for arm in arms for run in arm.runs]
    for learner, learnt in named:
        patients = {case.patient for case in learnt.cases if _shaped(learnt, case)}
        seen = patients | {case.image_id for case in learnt.cases if case.patient in patients} | learnt.seen
        for judge, judged in named:
            if leaked := leaked_patients(seen, judged.cases):
                raise InputError(
                    f"{learner!r} trained or validated on {len(leaked)} of the test patients of {judge!r}, "
                    "so the comparison would be unfair. Give both studies the same split and run them again."
                )


def _shaped(run: ScoredRun, case: Case) -> bool:
    """Whether the case had a say in the run's weights, its choice of epoch or its thresholds."""
    return case.split != "test" and case.centre in run.trained_on
