"""The report of one run: a page, its figures, and each centre's files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from workloads.cohort.case import SPLITS, Case, label_matrix
from workloads.cohort.store import Cohort
from workloads.evaluation.centres import COMPARED, CentreResult
from workloads.evaluation.evaluate import Evaluation
from workloads.evaluation.history import History
from workloads.evaluation.sample import Sample
from workloads.evaluation.slices import UNKNOWN, groups
from workloads.evaluation.verdict import METRIC_NAMES, centre_verdict, difference_verdict
from workloads.report.charts import interval_chart, reliability_chart, roc_chart, training_chart
from workloads.report.choosing import galleries
from workloads.report.drawing import Drawing, finished, label, styled, to_png
from workloads.report.embedding import embedding_chart
from workloads.report.gallery import SHEET_DPI, Strip, sheet, strip
from workloads.report.page import MOST_DRAWN, render
from workloads.report.peaks import peak_chart

PAGE = "report.html"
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
    files: dict[str, bytes]  # by relative name: report.html and figures/*.png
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
    strips, peaks, files = {}, {}, {}
    with styled():
        figures = _figures(evaluation, drawn, histories)
        for name, sample in samples.items():
            chosen = galleries(sample) if pictures else {}
            shown = {kind: [strip(cohort, [sample], s) for s in some] for kind, some in chosen.items()}
            title = label(name) + (" (synthetic)" if name in cohort.synthetic else "")
            peaks[name] = finished(peak_chart(title, cohort, sample, pictures))
            files[name] = _centre_files(title, sample, evaluation.centres[name], shown)
            files[name]["peaks.png"] = peaks[name].png
            if name in drawn:
                strips[name] = shown
    page = render(
        "report.html.j2",
        cohort=cohort,
        evaluation=evaluation,
        histories=[history for history in histories if history.epochs],
        facts=facts,
        verdicts={name: centre_verdict(centre) for name, centre in evaluation.centres.items()},
        between=difference_verdict(evaluation.centres, evaluation.differences),
        figures=figures,
        galleries=strips,
        pictures=pictures,
        peaks=peaks,
        gallery_titles=GALLERY_TITLES,
        partitions=_partitions(evaluation.cases),
    )
    return Report({PAGE: page} | {f"figures/{name}.png": one.png for name, one in figures.items()}, files)


def _figures(evaluation: Evaluation, samples: Mapping[str, Sample], histories: Sequence[History]) -> dict[str, Drawing]:
    centres = {name: evaluation.centres[name] for name in samples}
    outcomes = _drawn_outcomes(evaluation.sample)
    figures = {"embedding": embedding_chart(evaluation.sample)}
    if centres:
        aucs = {
            name: {"macro": centre.macro} | {o: centre.outcomes[o].estimates["auc"] for o in outcomes}
            for name, centre in centres.items()
        }
        figures["auc"] = interval_chart(aucs, "AUC with its 95% interval", 0.5)
        figures["roc"] = roc_chart({o: {n: (s, i) for n, s in samples.items()} for o, i in outcomes.items()})
        figures["reliability"] = reliability_chart(
            {o: {name: centre.calibration[o] for name, centre in centres.items()} for o in outcomes}
        )
    validated = [name for history in histories for epoch in history.epochs for name in epoch.validation]
    if names := list(islice(dict.fromkeys([*centres, *validated]), MOST_DRAWN)) if validated else []:
        figures["training"] = training_chart({"": {name: [(histories, name)] for name in names}})
    return {name: finished(figure) for name, figure in figures.items() if figure}


def _drawn_outcomes(sample: Sample) -> dict[str, int]:
    """The first findings and "abnormal", with their columns."""
    columns = [*range(min(len(sample.findings), MOST_DRAWN - 1)), len(sample.findings)]
    return {sample.outcomes[i]: i for i in columns}


def _centre_files(
    title: str, sample: Sample, result: CentreResult, strips: Mapping[str, Sequence[Strip]]
) -> dict[str, bytes]:
    outcomes = _drawn_outcomes(sample)
    measures = {
        METRIC_NAMES.get(metric, metric): {name: result.outcomes[name].estimates[metric] for name in outcomes}
        for metric in COMPARED
    }
    glance = interval_chart(measures, f"{title}, with 95% intervals. A hollow dot is too few patients to judge", 0.5)
    glance.set_figwidth(7)
    glance.axes[0].set_xlim(-0.02, 1.02)  # the same at every centre, to be set side by side
    return {
        "at_a_glance.png": to_png(glance),
        "roc.png": to_png(roc_chart({title: {name: (sample, i) for name, i in outcomes.items()}})),
        "reliability.png": to_png(reliability_chart({title: {o: result.calibration[o] for o in outcomes}})),
    } | {
        # Not in a folder: MLflow's Compare page lists only the files at the top.
        f"{kind}.png": to_png(sheet(f"{GALLERY_TITLES[kind]} at {title}", shown), SHEET_DPI)
        for kind, shown in strips.items()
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
