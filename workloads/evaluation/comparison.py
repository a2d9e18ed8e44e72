"""Arms set against a reference, centre by centre, on the test images that they share."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from workloads.evaluation.arms import Arm, common_samples
from workloads.evaluation.contrast import Contrast, contrast_verdict
from workloads.evaluation.effort import effort
from workloads.evaluation.history import History
from workloads.evaluation.intervals import Interval, holm
from workloads.evaluation.operating import OperatingPoints
from workloads.evaluation.paired import measure, pair_up, paired_t_test
from workloads.evaluation.performance import RATES
from workloads.evaluation.resampling import Resamples
from workloads.evaluation.sample import Sample
from workloads.evaluation.settings import WEIGHT_ADVICE, EvaluationSettings
from workloads.evaluation.wording import counted, listed

SAME_MODELS = "These are the same models with the same thresholds, so nothing differs."


@dataclass(frozen=True)
class Cell:
    """Of the train-by-test matrix."""

    arm: str
    trained_on: tuple[str, ...]
    tested_on: str
    outcome: str
    auc: Interval  # the mean over the arm's seeds

    @property
    def is_external(self) -> bool:
        return self.tested_on not in self.trained_on


@dataclass(frozen=True, eq=False)
class Comparison:
    arms: Sequence[Arm]  # the first is the reference
    samples: dict[str, list[Sample]]  # by arm: its runs on the common test images
    contrasts: tuple[Contrast, ...]  # by arm, and then by centre
    resamples: int
    disputed: int  # labels

    @property
    def seeded(self) -> list[str]:
        """The arms whose difference from the reference can allow for seeds."""
        return [arm.name for arm in self.arms[1:] if min(len(arm.runs), len(self.arms[0].runs)) > 1]

    @property
    def sample(self) -> Sample:
        return self.samples[self.arms[0].name][0]

    @property
    def changes(self) -> dict[str, list[str | None]]:
        """The settings in which the arms differ, with each arm's value."""
        settings = [arm.runs[0].settings for arm in self.arms]
        values = {key: [each.get(key) for each in settings] for key in sorted(set().union(*settings))}
        return {key: by_arm for key, by_arm in values.items() if len(set(by_arm)) > 1}

    @property
    def matrix(self) -> list[Cell]:
        """Each arm's AUCs at each centre, where the arms were trained on different centres."""
        trained = {arm.name: tuple(arm.runs[0].trained_on) for arm in self.arms}
        if len({frozenset(centres) for centres in trained.values() if centres}) < 2:
            return []
        areas = [each for each in self.contrasts if each.metric == "auc"]
        found = {(self.arms[0].name, each.centre, each.outcome): each.paired.reference for each in areas}
        found |= {(each.arm, each.centre, each.outcome): each.paired.candidate for each in areas}
        return [Cell(arm, trained[arm], centre, outcome, auc) for (arm, centre, outcome), auc in found.items()]

    def verdicts(self) -> dict[tuple[str, str], list[str]]:
        """Plain sentences, by arm and centre."""
        grouped = groupby(self.contrasts, lambda contrast: (contrast.arm, contrast.centre))
        return {
            (arm, centre): [SAME_MODELS] * self._is_the_reference(arm) + contrast_verdict(list(contrasts))
            for (arm, centre), contrasts in grouped
        }

    def _is_the_reference(self, name: str) -> bool:
        reference, arm = self.arms[0], next(each for each in self.arms if each.name == name)
        points = [[run.operating_points.to_json() for run in each.runs] for each in (reference, arm)]
        return points[0] == points[1] and _same_models(self.samples[reference.name], self.samples[name])

    def notes(self) -> list[str]:
        """What the verdicts allow for, and what was left out."""
        notes = list(self._threshold_notes())
        if self.seeded:
            seeds = listed(f"{len(arm.runs)} of {arm.name}" for arm in self.arms if len(arm.runs) > 1)
            notes.append(f"Verdicts allow for the choice of test patients and of seeds (runs: {seeds}).")
        if single := [arm.name for arm in self.arms[1:] if arm.name not in self.seeded]:
            notes.append(
                f"For {listed(single)}, the variation between seeds is unknown: that takes two runs of both "
                "arms. The verdict is on these trained models, not on their settings."
            )
        known = dict.fromkeys(name for arm in self.arms for run in arm.runs for name in run.findings)
        if unshared := [name for name in known if name not in self.sample.findings]:
            notes.append(f"Left out, since some run lacks it: {listed(unshared)}. So is abnormal.")
        aucs = [each for each in self.contrasts if each.metric == "auc" and each.outcome in self.sample.findings]
        for centre in dict.fromkeys(each.centre for each in aucs):
            few = {each.outcome: each.paired.difference.few for each in aucs if each.centre == centre}
            if any(few.values()) and not all(few.values()):
                thin = listed(name for name in few if few[name])
                notes.append(f"At {centre}, few patients have or lack {thin}, which widens the macro AUC's interval.")
        if len({run.scores.maps.shape[-1] for arm in self.arms for run in arm.runs} - {0}) > 1:
            notes.append("The arms' maps have different grids. A coarser one can miss a small lesion by that alone.")
        if outside := [arm.name for arm in self.arms if not all(run.scores.has_maps for run in arm.runs)]:
            notes.append(f"For {listed(outside)}, a table of scores, it cannot be checked whom the system learnt from.")
        transplanting = (
            run for arm in self.arms for run in arm.runs if float(run.settings.get("train.transplant_share", 0))
        )
        if (
            len({each.aligned_transplants for run in transplanting for each in run.histories if each.stage == "whole"})
            > 1
        ):
            notes.append("Release 0.1 trained some of these runs, and did not align transplants. That differs too.")
        if self.disputed:
            notes.append(f"Left out, since the runs' cohorts disagree: {counted(self.disputed, 'label')}.")
        return notes

    def _threshold_notes(self) -> Iterator[str]:
        """Why a sensitivity did not move, if it was meant to."""
        reference, aimed = self.arms[0], _aimed(self.arms)
        weighted = [name for name in self.sample.findings if f"loss.positive_weights.{name}" in self.changes]
        if weighted and not aimed:
            yield WEIGHT_ADVICE.format(finding=weighted[0] if len(weighted) == 1 else "FINDING")
        for arm in self.arms[1:]:
            if aimed and _same_models(self.samples[reference.name], self.samples[arm.name]):
                yield f"{arm.name} scores as the reference does, so only its thresholds are compared."
                yield from _unmoved(reference.runs[0].operating_points, arm.runs[0].operating_points)

    def lines(self) -> list[str]:
        reference = self.arms[0].name
        said = [
            f"{arm} against {reference} at {centre}: {' '.join(sentences)}"
            for (arm, centre), sentences in self.verdicts().items()
        ]
        return [f"On {counted(len(self.sample.cases), 'common test image')}:", *said, *self.notes()]

    def summary(self) -> dict[str, Any]:
        """Plain values, ready for `json.dumps`."""
        return {
            "reference": self.arms[0].name,
            "images": len(self.sample.cases),
            "findings": list(self.sample.findings),
            "settings": self.changes,
            "arms": {arm.name: [_effort_summary(run.histories) for run in arm.runs] for arm in self.arms},
            "contrasts": [_flat(contrast) for contrast in self.contrasts],
            "matrix": [asdict(cell) for cell in self.matrix],
            "verdict": self.lines(),
        }


def compare(arms: Sequence[Arm], settings: EvaluationSettings) -> Comparison:
    """Each further arm against the first. Raises InputError where a run has seen a test patient."""
    samples, disputed = common_samples(arms)
    centres = sorted({case.centre for case in samples[arms[0].name][0].cases})
    aimed = _aimed(arms)
    found = [one for centre in centres for one in _contrasts(samples, centre, aimed, settings.resamples)]
    found.sort(key=lambda contrast: list(samples).index(contrast.arm))
    judged = {i: c.paired.p for i, c in enumerate(found) if c.judged and c.paired.p is not None}
    for i, p_holm in zip(judged, holm(list(judged.values())), strict=True):
        found[i] = replace(found[i], p_holm=p_holm)
    return Comparison(arms, samples, tuple(found), settings.resamples, disputed)


def _contrasts(
    samples: dict[str, list[Sample]], centre: str, aimed: set[str], resample_count: int
) -> Iterator[Contrast]:
    (_, reference), *others = ((arm, [run.at(centre) for run in runs]) for arm, runs in samples.items())
    resamples = Resamples.draw(reference[0].cases, resample_count)
    before, outcomes = measure(reference, resamples), reference[0].outcomes
    for arm, runs in others:
        t_tests = {
            ("auc", name): paired_t_test(reference, runs, i, resamples.patients) for i, name in enumerate(outcomes)
        }
        same_models = _same_models(reference, runs)
        pairs = pair_up(before, measure(runs, resamples), reference[0].findings, same_models)
        for (metric, outcome), paired in pairs.items():
            traded = metric in RATES and outcome in aimed
            if traded or not (aimed and same_models):
                judged = traded or metric not in RATES
                yield Contrast(arm, centre, metric, outcome, paired, judged, t_tests.get((metric, outcome)))


def _aimed(arms: Sequence[Arm]) -> set[str]:
    """The outcomes whose threshold has a target in some run, and all where only some runs' centres have their own."""
    points = [run.operating_points for arm in arms for run in arm.runs]
    mixed = len({bool(each.centres) for each in points}) > 1
    return {outcome for each in points for outcome, point in each.by_outcome.items() if point.has_target or mixed}


def _same_models(reference: Sequence[Sample], arm: Sequence[Sample]) -> bool:
    before, after = ([run.scores.logits[run.rows] for run in runs] for runs in (reference, arm))
    return np.array_equal(before, after)


def _unmoved(before: OperatingPoints, after: OperatingPoints) -> Iterator[str]:
    for outcome, point in after.by_outcome.items():
        earlier = before.by_outcome.get(outcome, point)
        if point.rule != earlier.rule and point.threshold == earlier.threshold:
            images = counted(point.positives, "positive validation image")
            yield f"Both rules give the same {outcome} threshold, on {images}. Set a harder target, or add images."


def _flat(contrast: Contrast) -> dict[str, Any]:
    plain = asdict(contrast)
    paired = plain.pop("paired")
    return plain | paired | {"significant": contrast.is_real}


def _effort_summary(histories: Sequence[History]) -> dict[str, Any]:
    spent = effort(histories)
    best = spent.kept.number if spent.kept else None
    return {"best_epoch": best, "images": spent.images, "worker_seconds": spent.worker_seconds}
