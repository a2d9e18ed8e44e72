"""Results in plain sentences, for the top of a report and for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from workloads.evaluation.case_mix import VENDOR
from workloads.evaluation.centres import ALL_PAIRS_UP_TO, MACRO, CentreResult, Difference
from workloads.evaluation.intervals import ALPHA, FEW, Interval, excludes_zero, holm
from workloads.evaluation.localisation import ALL, Localisation
from workloads.evaluation.performance import COMPARED, RATES
from workloads.evaluation.settings import ABNORMAL
from workloads.evaluation.subgroups import REST, SubgroupGap, is_commoner
from workloads.evaluation.wording import counted, listed, measure_name, unjudged, with_interval

MOST = 3  # sentences of one kind; the report's tables hold the rest
GROUP_WORDS = {
    "view": "{} views",
    "lesion size": "lesions {}",
    "age": "ages {}",
    "sex": "sex {}",
    "vendor": "{} images",
}

Centres = Mapping[str, CentreResult]


@dataclass(frozen=True)
class Verdict:
    ranking: list[str]  # between centres, by AUC
    within: list[str]  # subgroups and shortcuts
    calls: list[str]  # between centres, at the thresholds; and what is still open
    advice: list[str]
    centres: dict[str, list[str]]

    def lines(self) -> list[str]:
        """The most serious first, since MLflow folds all but a few lines away."""
        advice = [f"Next: {sentence}" for sentence in self.advice]
        said = [f"{name}: {' '.join(sentences)}" for name, sentences in self.centres.items()]
        return [*self.ranking, *self.within, *self.calls, *advice, *said]


def verdict(centres: Centres, gaps: Sequence[Difference], failures: Sequence[SubgroupGap], per_centre: bool) -> Verdict:
    ranking, calls = [], []
    if any(gap.p_holm is not None for gap in gaps):
        areas, rates = ([gap for gap in gaps if (gap.metric in RATES) == is_rate] for is_rate in (False, True))
        ranking = (_at_most(_deficits(areas)) or [_no_deficit(centres, areas)]) + _explanations(areas, centres)
        calls = _at_most(_calls(gaps, per_centre)) + _explanations(rates, centres) + [_closing(centres, gaps)]
    elif len(centres) > 1:
        ranking = ["The centres have too few test patients to be compared."]
    within = _failures(failures) + _shortcuts(centres, gaps, failures, per_centre)
    advice = list(_advice([gap for gap in gaps if gap.is_real], failures, per_centre))
    return Verdict(ranking, within, calls, advice, {name: centre_verdict(each) for name, each in centres.items()})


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


def _at_most(sentences: Iterator[str]) -> list[str]:
    said = list(sentences)
    return said[:MOST] + ["The report's tables mark further gaps."] * (len(said) > MOST)


def _sides(gap: Difference) -> tuple[str, str]:
    """The centre with the lower value, and the other."""
    return (gap.second, gap.first) if gap.estimate.value > 0 else (gap.first, gap.second)


def _as_loss(interval: Interval, gap: Difference) -> str:
    """With the sign that makes the gap positive."""
    flipped = Interval(-interval.value, -interval.high, -interval.low, interval.patients)
    return with_interval(interval if gap.estimate.value > 0 else flipped)


def _amounts(gaps: Sequence[Difference]) -> str:
    return listed(f"{measure_name(gap.metric, gap.outcome)} by {abs(gap.estimate.value):.2f}" for gap in gaps)


def _deficits(areas: Sequence[Difference]) -> Iterator[str]:
    for (worse, better), gaps in groupby(sorted((gap for gap in areas if gap.is_real), key=_sides), _sides):
        yield f"The model is worse at {worse} than at {better}: {_amounts(list(gaps))}."


def _no_deficit(centres: Centres, areas: Sequence[Difference]) -> str:
    if all(gap.p_holm is None for gap in areas):
        return "The centres have too few test patients for their AUCs to be compared."
    said = "By AUC, the model is not shown to be worse at any centre."
    if len(macros := [gap for gap in areas if gap.outcome == MACRO]) == 1:
        (gap,) = macros
        values = listed(f"{area.value:.2f} at {name}" for name in _sides(gap)[::-1] if (area := centres[name].macro))
        return f"{said} Macro AUC is {values}, a gap of {_as_loss(gap.estimate, gap)}."
    if len({tuple(centre.aucs) for centre in centres.values() if centre.aucs}) > 1:
        said += " Macro AUCs that cover different findings are not compared."
    return said


def _calls(gaps: Sequence[Difference], per_centre: bool) -> Iterator[str]:
    """Where one rate rises as the other falls, the model is no worse: its scores are shifted."""
    rates = [gap for gap in gaps if gap.metric in RATES]
    measures = {(gap.first, gap.second, gap.outcome, gap.metric): gap for gap in gaps if gap.p_holm is not None}

    def kind(gap: Difference) -> tuple[bool, str, str]:
        area, other = (
            measures.get((gap.first, gap.second, gap.outcome, metric)) for metric in COMPARED if metric != gap.metric
        )
        lower, higher = sides = _sides(gap)
        ranks_worse = area and area.is_real and _sides(area) == sides and not (other and other.is_real)
        is_shift = not (ranks_worse or (other and _sides(other) == sides))
        return (is_shift, higher, lower) if is_shift and gap.metric == "sensitivity" else (is_shift, lower, higher)

    thresholds = "each centre's own thresholds" if per_centre else "the shared thresholds"
    for (is_shift, here, there), found in groupby(sorted((gap for gap in rates if gap.is_real), key=kind), kind):
        gaps = list(found)
        if not is_shift:
            yield f"At {thresholds}, the model is worse at {here} than at {there}: {_amounts(gaps)}."
            continue
        changes = (
            f"{rate} is {word} for {listed(own)}"
            for rate, word in zip(RATES, ("higher", "lower"), strict=True)
            if (own := [f"{gap.outcome} by {abs(gap.estimate.value):.2f}" for gap in gaps if gap.metric == rate])
        )
        opening = f"The model calls positive more readily at {here}" if per_centre else f"Scores run higher at {here}"
        yield f"{opening} than at {there}. At {thresholds}, {here}'s {'; '.join(changes)}."


def _explanations(gaps: Sequence[Difference], centres: Centres) -> list[str]:
    """Of the gaps that are surest to be large. Findings go before their summaries, which say less."""
    real = sorted(
        (gap for gap in gaps if gap.is_real), key=lambda gap: -min(abs(gap.estimate.low), abs(gap.estimate.high))
    )
    real.sort(key=lambda gap: gap.outcome in (MACRO, ABNORMAL))
    return [_explanation(gap, centres) for gap in real[:MOST]]


def _explanation(gap: Difference, centres: Centres) -> str:
    worse, better = _sides(gap)
    subject = f"the gap of {abs(gap.estimate.value):.2f} in {measure_name(gap.metric, gap.outcome)}"
    subject += f" between {worse} and {better}" * (len(centres) > 2)
    if not (parts := gap.parts):
        return f"Whether case mix explains {subject} cannot be told: {gap.why_no_parts}."
    said = (
        f"Of {subject}, case mix explains {_as_loss(parts.case_mix, gap)} and {_as_loss(parts.remainder, gap)} remains."
    )
    if parts.cause and _is_case_mix(gap):
        said += f" The main difference is {parts.cause}: {parts.evidence}."
    return said


def _is_case_mix(gap: Difference) -> bool:
    return bool(gap.parts and excludes_zero(part := gap.parts.case_mix) and part.value * gap.estimate.value > 0)


def _remains(gap: Difference) -> bool:
    return bool(gap.parts and excludes_zero(part := gap.parts.remainder) and part.value * gap.estimate.value > 0)


def _closing(centres: Centres, gaps: Sequence[Difference]) -> str:
    said = [f"No {'other ' * any(gap.is_real for gap in gaps)}gap is larger than chance explains."]
    still_open = {gap.outcome: gap.power for gap in gaps if gap.metric == "auc" and gap.power}
    findings = sorted(still_open.keys() - {MACRO, ABNORMAL}, key=lambda name: (still_open[name].detectable, name))
    if findings and len(centres) == 2:
        ends = (f"{still_open[name].detectable:.2f} for {name}" for name in dict.fromkeys((findings[0], findings[-1])))
        said.append(f"That does not show the centres to be equal: an AUC gap could be missed below {listed(ends)}.")
    if any(gap.power and not gap.power.is_settled for gap in gaps):
        said.append("The report gives each open comparison's detectable gap, and the patients needed.")
    said += unjudged([gap.p_holm for gap in gaps])
    return " ".join(said + ["Each centre was compared only with the largest."] * (len(centres) > ALL_PAIRS_UP_TO))


def group_names(gap: SubgroupGap) -> list[str]:
    return [name if name == REST else GROUP_WORDS[gap.attribute].format(name) for name in gap.names]


def _values(gap: SubgroupGap) -> str:
    rows = zip((gap.worse, gap.better), group_names(gap), strict=True)
    return " than for ".join(f"{name} ({one.value:.2f})" for row, name in rows if (one := row.estimates[gap.metric]))


def _failures(failures: Sequence[SubgroupGap]) -> list[str]:
    """Missed findings go before false alarms, and one sentence stands for each finding and attribute."""
    chosen: dict[tuple[str, str, str], SubgroupGap] = {}
    for gap in sorted(failures, key=lambda gap: ("sensitivity", "auc", "specificity").index(gap.metric)):
        chosen.setdefault((gap.centre, gap.finding, gap.attribute), gap)
    said = [
        f"{gap.centre}: {measure_name(gap.metric, gap.finding)} is lower for {_values(gap)}."
        for gap in list(chosen.values())[:MOST]
    ]
    if more := len(failures) - len(said):
        said.append(f"The report lists {counted(more, 'more gap')} between subgroups.")
    return said


def _shortcuts(
    centres: Centres, gaps: Sequence[Difference], failures: Sequence[SubgroupGap], per_centre: bool
) -> list[str]:
    suspects: dict[tuple[str, str], list[str]] = {}
    for one in (one for one in failures if one.is_shortcut):
        opening = f"{one.centre}: {one.attribute} may be a shortcut"
        suspects.setdefault((opening, f"for {group_names(one)[0]}"), []).append(one.finding)
    # With thresholds of their own, centres can differ in false alarms for that reason alone.
    for gap in (gap for gap in gaps if gap.is_real and gap.metric == "specificity" and not per_centre):
        here, there = (centres[name].outcomes[gap.outcome] for name in _sides(gap))
        if gap.outcome != ABNORMAL and _remains(gap) and is_commoner(here, there):
            suspects.setdefault(("The centre may be a shortcut", f"at {_sides(gap)[0]}"), []).append(gap.outcome)
    return [
        f"{opening} for {listed(dict.fromkeys(findings))}. The finding is commoner {where}, and so are false alarms."
        for (opening, where), findings in list(suspects.items())[:MOST]
    ]


def _advice(real: Sequence[Difference], failures: Sequence[SubgroupGap], per_centre: bool) -> Iterator[str]:
    if failures:
        yield "Do not rely on the model in the subgroups where it fails. Train on more images of them."
    if causes := {gap.parts.cause: None for gap in real if gap.parts and gap.parts.cause and _is_case_mix(gap)}:
        yield f"Expect the loss from case mix ({listed(causes)}) at any centre that sees such patients."
    if unexplained := [gap for gap in real if gap.metric == "auc" and not (_is_case_mix(gap) and not _remains(gap))]:
        places = listed(dict.fromkeys(_sides(gap)[0] for gap in unexplained))
        machines = all(gap.parts and VENDOR in gap.parts.adjusted_for for gap in unexplained)
        suspects = "labels" if machines else "labels or machines"
        yield f"The {suspects} at {places} may be the cause. Look at the errors there with `cxr review`."
    if not per_centre and any(gap.metric in RATES for gap in real):
        yield "For each centre's own thresholds, run again with evaluation.per_centre=true. It reuses the training."
