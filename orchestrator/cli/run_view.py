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
from workloads.evaluation.centres import MACRO
from workloads.evaluation.comparison import Cell, Comparison
from workloads.evaluation.contrast import Contrast
from workloads.evaluation.intervals import Interval
from workloads.evaluation.metrics import Metrics
from workloads.evaluation.performance import COMPARED, RATES
from workloads.evaluation.wording import with_interval
from workloads.report.card import FEW_NOTE, positives, with_bounds
from workloads.storage import Location


def emit_run(finished: Finished, as_json: bool) -> None:
    run = finished.run
    places: dict[str, object] = {
        "model": None if run.points_file.exists() else run.model,
        "predictions": run.predictions,
        "report": run.report,
        "folder": run.folder,
    }
    result = {"run_id": finished.run_id, "tracking_uri": without_password(finished.tracking_uri), **places}
    result |= {"metrics": finished.results.centres, "verdict": finished.results.verdict}
    result |= {"warnings": finished.results.warnings, "gaps": finished.results.gaps}
    if finished.differences is not None:
        result["differences"] = finished.differences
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
        heading = f"{arm} minus {comparison.arms[0].name}, with 95% intervals"
        stdout.print("", heading, _differences(centre, contrasts), sep="\n")
    if cells := [cell for cell in comparison.matrix if cell.outcome == MACRO]:
        stdout.print("", "Macro AUC at each test centre, with 95% intervals", _matrix(cells), sep="\n")
    show_ending(comparison.lines(), places)


def _show(finished: Finished) -> None:
    run = finished.run
    for centre, metrics in finished.results.centres.items():
        stdout.print("", _results(centre, metrics))
    places = {"report": run.report, "model": run.model, "predictions": run.predictions}
    if run.points_file.exists():
        del places["model"]
    for warning in finished.results.warnings:
        stdout.print(f"\nWarning: {warning}", style="yellow", soft_wrap=True)
    commands = {
        "MLflow": how_to_open(finished.tracking_uri, run.storage),
        "cases": f"cxr review {shlex.quote(str(run.folder))}",
    }
    show_ending(finished.results.verdict, places | commands)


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
            rows.setdefault(each.outcome, {})[each.metric] = _cell(each.paired.difference, "+.2f")
    return _filled(_table(centre, "AUC", *RATES), rows, COMPARED)


def _matrix(cells: Sequence[Cell]) -> Table:
    centres, rows = sorted({cell.tested_on for cell in cells}), dict[str, dict[str, str]]()
    arms = {cell.arm: ", ".join(cell.trained_on) or "not known" for cell in cells}
    for cell in cells:
        name = arms[cell.arm] if len(set(arms.values())) == len(arms) else f"{arms[cell.arm]} ({cell.arm})"
        rows.setdefault(name, {})[cell.tested_on] = _cell(cell.auc, ".2f")
    return _filled(_table("trained on", *centres), rows, centres)


def _cell(interval: Interval, style: str) -> str:
    """On two lines, to fit 80 columns."""
    return with_interval(interval, style).replace(" (", "†\n(" if interval.few else "\n(")


def _filled(table: Table, rows: Mapping[str, Mapping[str, str]], columns: Sequence[str]) -> Table:
    for name, cells in rows.items():
        table.add_row(name, *(cells.get(column, "") for column in columns))
    table.caption = FEW_NOTE if any("†" in cell for cells in rows.values() for cell in cells.values()) else None
    return table


def _results(centre: str, metrics: Metrics) -> Table:
    table = _table(centre, "patients", "AUC (95%)", *RATES)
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
