"""One measure of an arm against the reference's, and what such measures say in plain sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from workloads.evaluation.centres import MACRO
from workloads.evaluation.intervals import ALPHA
from workloads.evaluation.paired import Paired
from workloads.evaluation.performance import RATES
from workloads.evaluation.wording import listed, measure_name, unjudged, with_interval


@dataclass(frozen=True)
class Contrast:
    arm: str
    centre: str
    metric: str
    outcome: str
    paired: Paired
    judged: bool  # AUCs and the hit rate are; RATES only where a threshold has a target, and so was meant to move them
    p_t_test: float | None = None  # the paper's paired t-test, given beside each outcome's AUC
    p_holm: float | None = None  # `paired.p`, corrected for all that are judged

    @property
    def is_real(self) -> bool:
        return self.p_holm is not None and self.p_holm < ALPHA


def contrast_verdict(contrasts: Sequence[Contrast]) -> list[str]:
    """Of one arm at one centre. A threshold trades one rate for the other, so neither makes an arm better."""
    ranking = [each for each in contrasts if each.metric not in RATES]
    traded = groupby((each for each in contrasts if each.judged and each.metric in RATES), lambda each: each.outcome)
    trades = [f"For {outcome}, {'; '.join(map(_change, rates))}." for outcome, rates in traded]
    return trades if trades and not ranking else trades + _ranking_verdict(ranking)


def _ranking_verdict(contrasts: Sequence[Contrast]) -> list[str]:
    sentences = [
        f"Macro AUC {c.paired.candidate.value:.3f} against {c.paired.reference.value:.3f}, "
        f"a difference of {with_interval(c.paired.difference, '+.3f')}."
        for c in contrasts
        if c.outcome == MACRO
    ]
    if all(contrast.p_holm is None for contrast in contrasts):
        return [*sentences, "Too few test patients to judge."]
    if not (real := [contrast for contrast in contrasts if contrast.is_real]):
        sentences.append("No difference in AUC or hit rate is larger than chance explains.")
    for word, sign in (("Better", 1), ("Worse", -1)):
        gaps = {measure_name(c.metric, c.outcome): sign * c.paired.difference.value for c in real}
        if said := [f"{name} by {gap:.3f}" for name, gap in gaps.items() if gap > 0]:
            sentences.append(f"{word}: {listed(said)}.")
    return sentences + unjudged([contrast.p_holm for contrast in contrasts])


def _change(rate: Contrast) -> str:
    paired = rate.paired
    if not paired.difference.value:
        return f"{rate.metric} stayed at {paired.reference.value:.2f}"
    moved = f"from {paired.reference.value:.2f} to {paired.candidate.value:.2f}"
    figures = f"{moved}, by {with_interval(paired.difference, '+.2f')}"
    if rate.is_real:
        return f"{rate.metric} {'rose' if paired.difference.value > 0 else 'fell'} {figures}"
    doubt = "in too few patients to judge" if rate.p_holm is None else "which chance could explain"
    return f"{rate.metric} went {figures}, {doubt}"
