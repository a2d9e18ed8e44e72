"""The report of one run: a page, its figures, and each centre's files."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from workloads.cohort.case import SPLITS, Case, label_matrix
from workloads.cohort.store import Cohort
from workloads.evaluation.centres import MACRO, CentreResult
from workloads.evaluation.evaluate import Evaluation
from workloads.evaluation.history import History
from workloads.evaluation.performance import COMPARED
from workloads.evaluation.sample import Sample
from workloads.evaluation.slices import UNKNOWN, groups
from workloads.report.charts import Series, interval_chart, reliability_chart, roc_chart, training_chart
from workloads.report.choosing import galleries
from workloads.report.drawing import Chart, chart_png, for_page, label, styled
from workloads.report.embedding import embedding_chart
from workloads.report.gallery import Strip, sheet, strip
from workloads.report.page import MOST_DRAWN, render
from workloads.report.peaks import peak_chart
from workloads.report.shown import on_all_cores
from workloads.report.tables import run_tables

PAGE = "report.html"
MEASURES = dict(zip(("AUC", "Sensitivity", "Specificity"), COMPARED, strict=True))
GALLERY_TITLES = {
    "fixed_cases": "Fixed cases",
    "hits": "Hits",
    "misses": "Misses",
    "false_alarms": "False alarms",
    "several_findings": "Several findings",
}


@dataclass(frozen=True)
class Facts:
    """What a report says of its run. It is printed as given, so it must hold no path, date or identifier."""

    study: str
    recipe: str = ""
    settings: Mapping[str, object] = field(default_factory=dict)  # by dotted key
    versions: Mapping[str, str] = field(default_factory=dict)
    trained_on: Sequence[str] = ()  # centres
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Report:
    files: dict[str, bytes]  # by relative name: report.html, figures/*.png and tables/*
    centres: dict[str, dict[str, bytes]]  # by centre and relative name; the names are the same at each


@dataclass(frozen=True)
class Partition:
    """Who is in one split of one centre."""

    images: int
    patients: int
    positives: list[int]  # by finding
    unknown: list[int]
    age_quartiles: list[float] | None
    shares: dict[str, dict[str, float]]  # by attribute and group


def render_report(
    cohort: Cohort, evaluation: Evaluation, histories: Sequence[History], facts: Facts, pictures: bool = True
) -> Report:
    """`histories` are the stages in order, and none for a model that was trained on another cohort.

    Without `pictures` it shows no radiograph.
    """
    samples = {name: evaluation.sample.at(name) for name in evaluation.centres}
    largest = sorted(samples, key=lambda name: -len(samples[name].cases))[:MOST_DRAWN]
    drawn = {name: sample for name, sample in samples.items() if name in largest and sample.cases}
    titles = {name: label(name) + " (synthetic)" * (name in cohort.synthetic) for name in samples}
    peaks, files, has_maps = {}, {}, evaluation.sample.scores.has_maps

    def gallery(name: str) -> tuple[dict[str, list[Strip]], dict[str, bytes]]:
        chosen = galleries(samples[name]) if pictures and has_maps else {}
        shown = {kind: [strip(cohort, [samples[name]], s) for s in some] for kind, some in chosen.items()}
        # Not in a folder: MLflow's Compare page lists only the files at the top.
        sheets = {f"{kind}.png": sheet(f"{GALLERY_TITLES[kind]} at {titles[name]}", shown[kind]) for kind in shown}
        return shown if name in drawn else {}, sheets

    # Covering text in the galleries' pictures takes about as long as all the charts, and needs no Matplotlib.
    with styled(), on_all_cores(), ThreadPoolExecutor(1) as pool:
        coming = pool.map(gallery, samples)
        charts = _charts(evaluation, drawn, histories)
        figures = {name: for_page(chart) for name, chart in charts.items()}
        pngs = {f"figures/{name}.png": chart_png(chart) for name, chart in charts.items()}
        for name, sample in samples.items():
            files[name] = _centre_files(titles[name], sample, evaluation.centres[name])
            if has_maps:
                chart = peak_chart(cohort, sample, pictures)
                peaks[name] = for_page(chart) if name in drawn else None
                heading = f"Where the maps peak at {titles[name]}. A dot's area counts images."
                files[name]["peaks.png"] = chart_png(chart, heading)
        shown = dict(zip(samples, coming, strict=True))
    files = {name: own | shown[name][1] for name, own in files.items()}
    page = render(
        "report.html.j2",
        cohort=cohort,
        evaluation=evaluation,
        histories=[history for history in histories if history.epochs],
        facts=facts,
        verdict=evaluation.verdict,
        figures=figures,
        galleries={name: shown[name][0] for name in drawn},
        pictures=pictures,
        peaks=peaks,
        gallery_titles=GALLERY_TITLES,
        partitions=_partitions(evaluation.cases),
    )
    return Report({PAGE: page} | pngs | run_tables(evaluation, histories), files)


def _charts(evaluation: Evaluation, samples: Mapping[str, Sample], histories: Sequence[History]) -> dict[str, Chart]:
    centres = {name: evaluation.centres[name] for name in samples}
    outcomes = _drawn_outcomes(evaluation.sample)
    figures = {"embedding": embedding_chart(evaluation.sample)}
    if centres:
        measures = {name: _measures(centre, outcomes) for name, centre in centres.items()}
        figures["auc"] = interval_chart({m: {name: each[m] for name, each in measures.items()} for m in MEASURES})
        figures["roc"] = roc_chart({o: {n: (s, i) for n, s in samples.items()} for o, i in outcomes.items()})
        figures["reliability"] = reliability_chart(
            {o: {name: centre.calibration[o] for name, centre in centres.items()} for o in outcomes}
        )
    validated = [name for history in histories for epoch in history.epochs for name in epoch.validation]
    if names := list(islice(dict.fromkeys([*centres, *validated]), MOST_DRAWN)) if validated else []:
        figures["training"] = training_chart({"": {name: [(histories, name)] for name in names}})
    return {name: chart for name, chart in figures.items() if chart}


def _measures(centre: CentreResult, outcomes: Iterable[str]) -> Series:
    return {
        title: {name: centre.estimate(metric, name) for name in [*outcomes, *[MACRO] * (metric == "auc")]}
        for title, metric in MEASURES.items()
    }


def _drawn_outcomes(sample: Sample) -> dict[str, int]:
    """The first findings and "abnormal", with their columns."""
    columns = [*range(min(len(sample.findings), MOST_DRAWN - 1)), len(sample.findings)]
    return {sample.outcomes[i]: i for i in columns}


def _centre_files(title: str, sample: Sample, result: CentreResult) -> dict[str, bytes]:
    outcomes = _drawn_outcomes(sample)
    glance = {f"{title}\nWith 95% intervals. † is too few patients to judge": _measures(result, outcomes)}
    return {
        "at_a_glance.png": chart_png(interval_chart(glance)),
        "roc.png": chart_png(roc_chart({title: {name: (sample, i) for name, i in outcomes.items()}})),
        "reliability.png": chart_png(reliability_chart({title: {o: result.calibration[o] for o in outcomes}})),
    }


def _partitions(cases: Sequence[Case]) -> dict[str, dict[str, Partition]]:
    """By centre and split, leaving out what is empty."""
    split_up: dict[str, dict[str, list[Case]]] = {}
    for case in cases:
        split_up.setdefault(case.centre, {split: [] for split in SPLITS})[case.split].append(case)
    return {
        centre: {split: _partition(members) for split, members in split_up[centre].items() if members}
        for centre in sorted(split_up)
    }


def _partition(cases: Sequence[Case]) -> Partition:
    labels, ages = label_matrix(cases), [case.age for case in cases if case.age is not None]
    shares = {
        attribute: {name: float(among.mean()) for name, among in groups(cases, attribute).items()}
        for attribute in ("sex", "view", "vendor")
    }
    return Partition(
        images=len(cases),
        patients=len({case.patient for case in cases}),
        positives=(labels == 1).sum(axis=0).tolist(),
        unknown=np.isnan(labels).sum(axis=0).tolist(),
        age_quartiles=np.percentile(ages, [25, 50, 75]).tolist() if ages else None,
        shares={name: {} if list(share) == [UNKNOWN] else share for name, share in shares.items()},
    )
