"""Results in plain sentences, for the top of a report and for a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from workloads.evaluation.centres import MACRO, CentreResult, Difference
from workloads.evaluation.intervals import ALPHA, FEW, Interval, holm
from workloads.evaluation.localisation import ALL
from workloads.evaluation.settings import ABNORMAL

METRIC_NAMES = {"auc": "AUC", "hit_rate": "hit rate"}
MOST_SENTENCES = 6


def listed(words: Iterable[str]) -> str:
    *most, last = words
    return f"{', '.join(most)} and {last}" if most else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def measure_name(metric: str, outcome: str) -> str:
    name = METRIC_NAMES.get(metric, metric)
    return {MACRO: f"macro {name}", ALL: name}.get(outcome, f"{outcome} {name}")


def with_interval(interval: Interval, style: str = ".2f") -> str:
    return f"{interval.value:{style}} ({interval.low:{style}} to {interval.high:{style}})"


def centre_verdict(centre: CentreResult) -> list[str]:
    """The macro AUC and what it covers, and then what can and cannot be said of the findings."""
    if not centre.images:
        return ["No test images, so nothing can be said."]
    findings = [name for name in centre.outcomes if name != ABNORMAL]
    if not (macro := centre.macro):
        return ["No finding has both positive and negative test images, so there is no AUC."]
    whole = len(centre.aucs) == len(findings) > 1
    covers = f"all {len(findings)} findings" if whole else listed(centre.aucs)
    judged = {name: area for name, area in centre.aucs.items() if not area.few}
    p_holm = dict(zip(judged, holm([area.p_value(0.5) for area in judged.values()]), strict=True))
    shown = [name for name, area in judged.items() if area.value > 0.5 and p_holm[name] < ALPHA]
    kinds = {
        "Better than chance": sorted(shown, key=lambda name: -judged[name].value),
        "Not shown to be better than chance": [name for name in judged if name not in shown],
        f"Too few to judge (under {FEW} patients with or without it)": [
            name for name in centre.aucs if name not in judged
        ],
        "Not measured, for want of positives or negatives": [n for n in findings if n not in centre.aucs],
    }
    sentences = [f"Macro AUC {with_interval(macro)} over {covers}."]
    return sentences + [f"{kind}: {listed(names)}." for kind, names in kinds.items() if names]


def difference_verdict(centres: Mapping[str, CentreResult], differences: Sequence[Difference]) -> list[str]:
    if len(centres) < 2:
        return []
    if all(difference.p_holm is None for difference in differences):
        return ["The centres have too few test patients to be compared."]
    sentences = []
    for _, pair in groupby(differences, lambda difference: (difference.first, difference.second)):
        real = [difference for difference in pair if difference.is_real]
        for ahead in (True, False):
            if leads := [difference for difference in real if (difference.estimate.value > 0) == ahead]:
                higher, lower = (leads[0].first, leads[0].second)[:: 1 if ahead else -1]
                gaps = (f"{measure_name(d.metric, d.outcome)} by {abs(d.estimate.value):.2f}" for d in leads)
                sentences.append(f"Higher at {higher} than at {lower}: {listed(gaps)}.")
    if not sentences:
        return [
            "No difference between centres in AUC, sensitivity or specificity is larger than chance "
            "explains. That does not show them to be equal: the intervals say how large a gap could be."
        ]
    if len(sentences) > MOST_SENTENCES:
        return [*sentences[:MOST_SENTENCES], "The report's tables mark further differences."]
    return [*sentences, "Any other gap is within what chance explains, or rests on too few patients."]
