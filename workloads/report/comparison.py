"""The page that compares runs."""

from itertools import islice

from workloads.cohort.store import Cohort
from workloads.evaluation.comparison import Comparison
from workloads.evaluation.intervals import Interval
from workloads.evaluation.wording import measure_name
from workloads.report.charts import Series, interval_chart, training_chart
from workloads.report.choosing import fixed_cases
from workloads.report.drawing import for_page, label, styled
from workloads.report.gallery import strip
from workloads.report.page import MOST_DRAWN, render


def render_comparison(comparison: Comparison, cohort: Cohort, pictures: bool = True) -> bytes:
    """One self-contained HTML page. `cohort` is that of the first arm's first run, and gives the pictures."""
    arms = comparison.arms[:MOST_DRAWN]
    centres = sorted({case.centre for case in comparison.sample.cases})
    drawn = centres[:MOST_DRAWN]
    curves = {centre: {arm.name: [(run.histories, centre) for run in arm.runs] for arm in arms} for centre in drawn}
    galleries = {}
    for centre in drawn if pictures and all(run.scores.has_maps for arm in arms for run in arm.runs) else ():
        firsts = [comparison.samples[arm.name][0].at(centre) for arm in arms]
        galleries[centre] = [strip(cohort, firsts, shown) for shown in fixed_cases(firsts[0], each_finding=1)]
    trained = any(history.epochs for arm in arms for run in arm.runs for history in run.histories)
    with styled():
        judged = {arm.name: _gaps(comparison, arm.name) for arm in arms[1:]}
        gaps = {name: for_page(interval_chart(each, signed=True)) for name, each in judged.items() if each}
        training = for_page(training_chart(curves)) if trained else None
    return render(
        "comparison.html.j2",
        comparison=comparison,
        cohort=cohort,
        centres=centres,
        gaps=gaps,
        training=training,
        galleries=galleries,
    )


def _gaps(comparison: Comparison, arm: str) -> dict[str, Series]:
    by_centre: dict[str, dict[str, Interval]] = {}
    for one in comparison.contrasts:
        if one.arm == arm and one.judged:
            by_centre.setdefault(one.centre, {})[measure_name(one.metric, one.outcome)] = one.paired.difference
    return {label(centre): {centre: rows} for centre, rows in islice(by_centre.items(), MOST_DRAWN)}
