"""Arms set against a reference, centre by centre, on the test images that they share."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Any

from workloads.evaluation.arms import Arm, common_samples
from workloads.evaluation.centres import MACRO
from workloads.evaluation.effort import effort
from workloads.evaluation.history import History
from workloads.evaluation.intervals import ALPHA, holm
from workloads.evaluation.paired import Paired, measure, pair_up, paired_t_test
from workloads.evaluation.resampling import Resamples
from workloads.evaluation.sample import Sample
from workloads.evaluation.settings import EvaluationSettings
from workloads.evaluation.verdict import counted, listed, measure_name, unjudged, with_interval

# Sensitivity is traded for specificity by a threshold, so neither alone makes an arm better.
JUDGED = ("auc", "hit_rate")


@dataclass(frozen=True)
class Contrast:
    arm: str
    centre: str
    metric: str
    outcome: str
    paired: Paired
    p_t_test: float | None = None  # the paper's paired t-test, given beside each outcome's AUC
    p_holm: float | None = None  # `paired.p`, corrected for all arms, centres and JUDGED measures

    @property
    def is_real(self) -> bool:
        return self.p_holm is not None and self.p_holm < ALPHA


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

    def verdicts(self) -> dict[tuple[str, str], list[str]]:
        """Plain sentences, by arm and centre."""
        grouped = groupby(self.contrasts, lambda contrast: (contrast.arm, contrast.centre))
        return {key: _verdict(list(contrasts)) for key, contrasts in grouped}

    def notes(self) -> list[str]:
        """What the verdicts allow for, and what was left out."""
        notes = []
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
                left_out = listed(name for name in few if few[name])
                notes.append(f"The macro AUC at {centre} leaves out {left_out}, with too few patients to judge.")
        if len({run.scores.maps.shape[-1] for arm in self.arms for run in arm.runs}) > 1:
            notes.append("The arms' maps have different grids. A coarser one can miss a small lesion by that alone.")
        if self.disputed:
            notes.append(f"Left out, since the runs' cohorts disagree: {counted(self.disputed, 'label')}.")
        return notes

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
            "arms": {arm.name: [_effort_summary(run.histories) for run in arm.runs] for arm in self.arms},
            "contrasts": [_flat(contrast) for contrast in self.contrasts],
            "verdict": self.lines(),
        }


def compare(arms: Sequence[Arm], settings: EvaluationSettings) -> Comparison:
    """Each further arm against the first. Raises InputError where a run has seen a test patient."""
    samples, disputed = common_samples(arms)
    centres = sorted({case.centre for case in samples[arms[0].name][0].cases})
    found = [one for centre in centres for one in _contrasts(samples, centre, settings.resamples)]
    found.sort(key=lambda contrast: list(samples).index(contrast.arm))
    judged = {i: c.paired.p for i, c in enumerate(found) if c.metric in JUDGED and c.paired.p is not None}
    for i, p_holm in zip(judged, holm(list(judged.values())), strict=True):
        found[i] = replace(found[i], p_holm=p_holm)
    return Comparison(arms, samples, tuple(found), settings.resamples, disputed)


def _contrasts(samples: dict[str, list[Sample]], centre: str, resample_count: int) -> Iterator[Contrast]:
    (_, reference), *others = ((arm, [run.at(centre) for run in runs]) for arm, runs in samples.items())
    resamples = Resamples.draw(reference[0].cases, resample_count)
    before, outcomes = measure(reference, resamples), reference[0].outcomes
    for arm, runs in others:
        t_tests = {
            ("auc", name): paired_t_test(reference, runs, i, resamples.patients) for i, name in enumerate(outcomes)
        }
        for key, paired in pair_up(before, measure(runs, resamples), reference[0].findings).items():
            yield Contrast(arm, centre, *key, paired, t_tests.get(key))


def _verdict(contrasts: Sequence[Contrast]) -> list[str]:
    sentences = [
        f"Macro AUC {c.paired.candidate.value:.3f} against {c.paired.reference.value:.3f}, "
        f"a difference of {with_interval(c.paired.difference, '+.3f')}."
        for c in contrasts
        if c.outcome == MACRO
    ]
    if all(contrast.p_holm is None for contrast in contrasts):
        return [*sentences, "Too few test patients to judge."]
    if not (real := [contrast for contrast in contrasts if contrast.is_real]):
        sentences.append("No difference is larger than chance explains.")
    for word, sign in (("Better", 1), ("Worse", -1)):
        gaps = {measure_name(c.metric, c.outcome): sign * c.paired.difference.value for c in real}
        if said := [f"{name} by {gap:.3f}" for name, gap in gaps.items() if gap > 0]:
            sentences.append(f"{word}: {listed(said)}.")
    return sentences + unjudged([contrast.p_holm for contrast in contrasts if contrast.metric in JUDGED])


def _flat(contrast: Contrast) -> dict[str, Any]:
    plain = asdict(contrast)
    paired = plain.pop("paired")
    return plain | paired | {"significant": contrast.is_real}


def _effort_summary(histories: Sequence[History]) -> dict[str, Any]:
    spent = effort(histories)
    best = spent.kept.number if spent.kept else None
    return {"best_epoch": best, "images": spent.images, "worker_seconds": spent.worker_seconds}
