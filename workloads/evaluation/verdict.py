"""Results in plain sentences, for the top of a report and for a terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from workloads.evaluation.centres import ALL_PAIRS_UP_TO, MACRO, RATES, CentreResult, Difference
from workloads.evaluation.intervals import ALPHA, FEW, Interval, holm
from workloads.evaluation.localisation import ALL, Localisation
from workloads.evaluation.settings import ABNORMAL

METRIC_NAMES = {"auc": "AUC", "hit_rate": "hit rate"}
MOST_SENTENCES = 4  # on AUCs, and as many on rates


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
    found, cleared = (centre.outcomes[ABNORMAL].estimates[rate] for rate in RATES)
    if found and cleared and not (found.few or cleared.few):
        sentences.append(
            f"It flags {found.value:.0%} of images with a finding and clears {cleared.value:.0%} of the rest."
        )
    return sentences + _map_verdict(centre.localisation)


def _map_verdict(rows: Mapping[str, Localisation]) -> list[str]:
    rates = {name: row.hit_rate.value for name, row in rows.items() if row.hit_rate and not row.hit_rate.few}
    if (overall := rates.pop(ALL, None)) is None:
        return []
    said = f"Its map peaks in {overall:.0%} of the drawn lesions"
    if (shuffled := rows[ALL].hit_rate_shuffled) is not None:
        said += f", where another image's peak would hit {shuffled:.0%}"
    ranked = [f"{name} {rates[name]:.0%}" for name in sorted(rates, key=lambda name: -rates[name])]
    return [f"{said}: {listed(ranked)}." if len(ranked) > 1 else f"{said}."]


def difference_verdict(centres: Mapping[str, CentreResult], differences: Sequence[Difference]) -> list[str]:
    if len(centres) < 2:
        return []
    if all(difference.p_holm is None for difference in differences):
        return ["The centres have too few test patients to be compared."]
    areas = [gap for gap in differences if gap.metric not in RATES]
    ranking = [f"The model is {deficit}." for deficit in _deficits(areas)]
    calls = [
        f"At the thresholds that they share, it is {deficit}."
        for deficit in _deficits([gap for gap in differences if gap.metric in RATES])
    ]
    sentences = [*(ranking[:MOST_SENTENCES] or [_no_deficit(areas)]), *calls[:MOST_SENTENCES]]
    if max(len(ranking), len(calls)) > MOST_SENTENCES:
        closing = ["The report's tables mark further gaps."]
    else:
        closing = ["No other gap is larger than chance explains, which does not show the centres to be equal."]
    closing += unjudged([gap.p_holm for gap in differences])
    if len(centres) > ALL_PAIRS_UP_TO:
        closing.append("Each centre was compared only with the largest.")
    return [*sentences, " ".join(closing)]


def _deficits(differences: Sequence[Difference]) -> Iterator[str]:
    for (first, second), pair in groupby(differences, lambda gap: (gap.first, gap.second)):
        real = [gap for gap in pair if gap.is_real]
        for worse, better, sign in (second, first, 1), (first, second, -1):
            if gaps := [_gap(gap) for gap in real if sign * gap.estimate.value > 0]:
                yield f"worse at {worse} than at {better}: {listed(gaps)}"


def _no_deficit(areas: Sequence[Difference]) -> str:
    if all(gap.p_holm is None for gap in areas):
        return "The centres have too few test patients for their AUCs to be compared."
    said = "By AUC, the model is not shown to be worse at any centre."
    if len(macros := [gap for gap in areas if gap.outcome == MACRO]) == 1:
        (gap,) = macros
        said += f" Over {listed(gap.covers)}, {gap.first} less {gap.second} is {with_interval(gap.estimate, '+.2f')}."
    return said


def unjudged(p_values: Sequence[float | None]) -> list[str]:
    """A sentence on the comparisons that could not be made, so that silence is not read as likeness."""
    count = list(p_values).count(None)
    return [f"There are too few patients to judge {count} of the {len(p_values)} comparisons."] if count else []


def _gap(difference: Difference) -> str:
    over = f" over the {len(difference.covers)} findings that both can judge" if difference.covers else ""
    return f"{measure_name(difference.metric, difference.outcome)}{over} by {abs(difference.estimate.value):.2f}"
