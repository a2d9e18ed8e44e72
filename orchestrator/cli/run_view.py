"""A finished run, for a program or for a person at a terminal."""

import shlex
from collections.abc import Mapping, Sequence

from rich import box
from rich.table import Column, Table

from orchestrator.cli.options import emit
from orchestrator.console import stdout
from orchestrator.pipeline import Finished
from orchestrator.tracking.address import SQLITE, database_file, embedded_uri, without_password
from workloads.evaluation.metrics import Metrics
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
    emit(result, as_json, lambda: _show(finished))


def how_to_open(uri: str, storage: Location) -> str:
    if not uri.startswith(SQLITE):
        return without_password(uri)
    return f"cxr ui {shlex.quote(str(storage if uri == embedded_uri(storage) else database_file(uri)))}"


def show_ending(verdict: Sequence[str], places: Mapping[str, object]) -> None:
    stdout.print("", *verdict, "", sep="\n")
    for name, place in places.items():
        stdout.print(f"{name:<12}{place}", soft_wrap=True)


def _show(finished: Finished) -> None:
    run = finished.run
    for centre, metrics in finished.results.centres.items():
        stdout.print("", _table(centre, metrics))
    places = {"report": run.report, "model": run.model, "predictions": run.predictions}
    show_ending(finished.results.verdict, places | {"MLflow": how_to_open(finished.tracking_uri, run.storage)})


def _table(centre: str, metrics: Metrics) -> Table:
    headings = Column(centre, overflow="fold"), "positives", "AUC (95%)", "sensitivity", "specificity"
    table = Table(
        *headings, box=box.SIMPLE_HEAD, show_edge=False, caption_justify="left", pad_edge=False, collapse_padding=True
    )
    for name in (key.removeprefix("positives/") for key in metrics if key.startswith("positives/")):
        rates = (metrics[f"{rate}/{name}"] for rate in ("sensitivity", "specificity"))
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
