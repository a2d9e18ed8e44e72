"""Results in plain sentences, for the top of a report and for a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from workloads.evaluation.centres import ALL_PAIRS_UP_TO, MACRO, CentreResult, Difference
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
    ranked = {name: f"{name} ({judged[name].value:.2f})" for name in sorted(judged, key=lambda n: -judged[n].value)}
    shown = {name for name, area in judged.items() if area.value > 0.5 and p_holm[name] < ALPHA}
    kinds = {
        "AUC better than chance": [text for name, text in ranked.items() if name in shown],
        "Not shown to be better than chance": [text for name, text in ranked.items() if name not in shown],
        f"Too few to judge, under {FEW} patients": [name for name in centre.aucs if name not in judged],
        "Not measured, for want of positives or negatives": [n for n in findings if n not in centre.aucs],
    }
    sentences = [f"Macro AUC {with_interval(macro)} over {covers}."]
    sentences += [f"{kind}: {listed(names)}." for kind, names in kinds.items() if names]
    found, cleared = (centre.outcomes[ABNORMAL].estimates[rate] for rate in ("sensitivity", "specificity"))
    if found and cleared and not (found.few or cleared.few):
        sentences.append(
            f"It flags {found.value:.0%} of images with a finding and clears {cleared.value:.0%} of the rest."
        )
    return sentences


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
                sentences.append(f"Higher at {higher} than at {lower}: {listed(map(_gap, leads))}.")
    if len(sentences) > MOST_SENTENCES:
        closing = "The report's tables mark further differences."
    elif sentences:
        closing = "No other gap is larger than chance explains."
    else:
        closing = (
            "No gap between centres in AUC, sensitivity or specificity is larger than chance explains. "
            "That does not show them to be equal: the intervals say how large a gap could be."
        )
    if len(centres) > ALL_PAIRS_UP_TO:
        closing = f"Each centre was compared only with the largest. Among those comparisons: {closing}"
    return [*sentences[:MOST_SENTENCES], " ".join([closing, *unjudged([gap.p_holm for gap in differences])])]


def unjudged(p_values: Sequence[float | None]) -> list[str]:
    """A sentence on the comparisons that could not be made, so that silence is not read as likeness."""
    count = list(p_values).count(None)
    return [f"There are too few patients to judge {count} of the {len(p_values)} comparisons."] if count else []


def _gap(difference: Difference) -> str:
    over = f" over the {len(difference.covers)} findings that both can judge" if difference.covers else ""
    return f"{measure_name(difference.metric, difference.outcome)}{over} by {abs(difference.estimate.value):.2f}"
