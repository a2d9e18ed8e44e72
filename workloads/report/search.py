"""The page of a search."""

from collections.abc import Sequence

import numpy as np

from workloads.cohort.store import Cohort
from workloads.report.charts import coloured
from workloads.report.drawing import COLOURS, INK, MUTED, Chart, for_page, label, panel, styled
from workloads.report.page import MOST_DRAWN, render
from workloads.search.result import FEWEST_TO_JUDGE, SearchResult
from workloads.search.space import CLASS_WEIGHT, POSITIVE_WEIGHT
from workloads.search.trial import Trial, public_values, ranked


def render_search(study: str, found: SearchResult, cohort: Cohort) -> bytes:
    weights = {}
    with styled():
        curves = for_page(_curves(found))
        for kind, prefix in ("Class weight", CLASS_WEIGHT), ("Positive weight", POSITIVE_WEIGHT):
            if findings := [finding for finding in cohort.findings if prefix + finding in found.dimensions]:
                weights[kind] = for_page(
                    _weights(found.comparable, prefix, findings[:MOST_DRAWN], cohort.centres[:MOST_DRAWN])
                )
    return render(
        "search.html.j2",
        study=study,
        cohort=cohort,
        found=found,
        ranked=ranked(found.trials),
        values=public_values,
        fewest=FEWEST_TO_JUDGE,
        curves=curves,
        weights=weights,
    )


def _curves(found: SearchResult) -> Chart:
    axes = panel(f"Validation {found.objective}", 3, x="Whole-image epoch")
    named = {found.leader.number: ("highest score", COLOURS[1]), found.best.number: ("winner", COLOURS[0])}
    named[0] = "your settings", INK
    for trial in found.trials:
        name, colour = named.get(trial.number, (None, MUTED))
        style = {"zorder": 3} if name else {"alpha": 0.45, "linewidth": 1}
        epochs, scores = list(range(1, len(trial.scores) + 1)), trial.scores
        if trial.trunk is not None and scores and (trunk := found.trials[trial.trunk]).scores:
            epochs, scores = [trunk.epochs, trunk.epochs + 1], [trunk.scores[-1], *scores]
        axes.plot(epochs, scores, color=colour, marker="o", markersize=3, **style)
    axes.locator_params("x", integer=True)
    axes.grid()
    return Chart([axes], dict(named.values()))


def _weights(trials: Sequence[Trial], prefix: str, findings: Sequence[str], centres: Sequence[str]) -> Chart:
    chart = Chart([panel(label(finding), 2.4, x="Weight", y="AUC") for finding in findings], coloured(centres))
    for axes, finding in zip(chart.panels, findings, strict=True):
        for centre, colour in chart.key.items():
            shown = [trial for trial in trials if finding in trial.first_auc.get(centre, {})]
            weights = [float(trial.values[prefix + finding]) for trial in shown]
            axes.scatter(weights, [trial.first_auc[centre][finding] for trial in shown], 14, colour)
        if 0 < (low := axes.dataLim.x0) < (high := axes.dataLim.x1):
            axes.set_xscale("log")
            axes.set_xticks(ticks := np.geomspace(low, high, 3), [f"{tick:.2g}" for tick in ticks])
            axes.minorticks_off()
        axes.grid()
    return chart
