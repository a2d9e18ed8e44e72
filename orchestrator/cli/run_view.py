"""A finished run or comparison, for a program or for a person at a terminal."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from rich import box
from rich.table import Column, Table

from orchestrator.cli.options import emit
from orchestrator.console import stdout
from orchestrator.pipeline import Finished
from orchestrator.tracking.address import SQLITE, database_file, embedded_uri, without_password
from workloads.evaluation.centres import COMPARED, RATES
from workloads.evaluation.comparison import Comparison
from workloads.evaluation.contrast import Contrast
from workloads.evaluation.metrics import Metrics
from workloads.evaluation.verdict import with_interval
from workloads.report.card import FEW_NOTE, positives, with_bounds
from workloads.storage import Location


def emit_run(finished: Finished, as_json: bool) -> None:
    run = finished.run
    places = {
        "model": run.model,
        "predictions": run.predictions,
        "report": run.report,
        "folder": run.folder,
    }
    result = {"run_id": finished.run_id, "tracking_uri": without_password(finished.tracking_uri), **places}
    result |= {"metrics": finished.results.centres, "verdict": finished.results.verdict}
    result["warnings"] = finished.results.warnings
    emit(result, as_json, lambda: _show(finished))


def how_to_open(uri: str, storage: Location) -> str:
    if not uri.startswith(SQLITE):
        return without_password(uri)
    return f"cxr ui {shlex.quote(str(storage if uri == embedded_uri(storage) else database_file(uri)))}"


def show_ending(verdict: Sequence[str], places: Mapping[str, object]) -> None:
    stdout.print("", *verdict, "", sep="\n")
    for name, place in places.items():
        stdout.print(f"{name:<12}{place}", soft_wrap=True)


def show_comparison(comparison: Comparison, places: Mapping[str, object]) -> None:
    for (arm, centre), contrasts in groupby(comparison.contrasts, lambda each: (each.arm, each.centre)):
        stdout.print(
            "", f"{arm} less {comparison.arms[0].name}, with 95% intervals", _differences(centre, contrasts), sep="\n"
        )
    show_ending(comparison.lines(), places)


def _show(finished: Finished) -> None:
    run = finished.run
    for centre, metrics in finished.results.centres.items():
        stdout.print("", _results(centre, metrics))
    places = {"report": run.report, "model": run.model, "predictions": run.predictions}
    for warning in finished.results.warnings:
        stdout.print(f"\nWarning: {warning}", style="yellow", soft_wrap=True)
    show_ending(finished.results.verdict, places | {"MLflow": how_to_open(finished.tracking_uri, run.storage)})


def _table(centre: str, *headings: str) -> Table:
    return Table(
        Column(centre, overflow="fold"),
        *headings,
        box=box.SIMPLE_HEAD,
        show_edge=False,
        caption_justify="left",
        pad_edge=False,
        collapse_padding=True,
    )


def _differences(centre: str, contrasts: Iterable[Contrast]) -> Table:
    rows: dict[str, dict[str, str]] = {}
    for each in contrasts:
        if each.metric in COMPARED:
            cell = with_interval(each.paired.difference, "+.2f").replace(" (", "\n(")  # to fit 80 columns
            rows.setdefault(each.outcome, {})[each.metric] = cell
    table = _table(centre, "AUC", *RATES)
    for outcome, cells in rows.items():
        table.add_row(outcome, *(cells.get(metric, "") for metric in COMPARED))
    return table


def _results(centre: str, metrics: Metrics) -> Table:
    table = _table(centre, "positives", "AUC (95%)", *RATES)
    for name in (key.removeprefix("positives/") for key in metrics if key.startswith("positives/")):
        rates = (metrics[f"{rate}/{name}"] for rate in RATES)
        counted = positives(metrics, name)
        table.add_row(
            name,
            counted,
            with_bounds(metrics, "auc", name),
            *("undefined" if r is None else f"{r:.2f}" for r in rates),
        )
        table.caption = FEW_NOTE if "†" in counted else table.caption
    table.add_row("macro", "", with_bounds(metrics, "auc", "macro"), style="bold")
    return table
