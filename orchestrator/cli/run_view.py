"""A finished run, for a program or for a person at a terminal."""

import shlex
from functools import partial

from rich import box
from rich.table import Table

from orchestrator.cli.options import emit
from orchestrator.console import stdout
from orchestrator.pipeline import Finished
from orchestrator.runs import Metrics
from orchestrator.tracking.address import SQLITE, database_file, embedded_uri, without_password
from workloads.report.card import with_bounds
from workloads.storage import Location


def emit_run(finished: Finished, as_json: bool, model: Location | None = None) -> None:
    run = finished.run
    places = {
        "model": model or run.model,
        "predictions": run.predictions,
        "report": run.report,
        "folder": run.folder,
    }
    result = {"run_id": finished.run_id, "tracking_uri": without_password(finished.tracking_uri), **places}
    result |= {"metrics": finished.results.centres, "verdict": finished.results.verdict}
    emit(result, as_json, partial(_show, finished, places))


def how_to_open(uri: str, storage: Location) -> str:
    if not uri.startswith(SQLITE):
        return without_password(uri)
    return f"cxr ui {shlex.quote(str(storage if uri == embedded_uri(storage) else database_file(uri)))}"


def _show(finished: Finished, places: dict[str, Location]) -> None:
    for centre, metrics in finished.results.centres.items():
        stdout.print("", _table(centre, metrics))
    stdout.print("", *finished.results.verdict, "", sep="\n")
    lines = {name: places[name] for name in ("report", "model", "predictions")}
    for name, value in (*lines.items(), ("MLflow", how_to_open(finished.tracking_uri, finished.run.storage))):
        stdout.print(f"{name:<12}{value}", soft_wrap=True)


def _table(centre: str, metrics: Metrics) -> Table:
    headings = centre, "positives", "AUC (95% interval)", "sensitivity", "specificity"
    table = Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in (key.removeprefix("positives/") for key in metrics if key.startswith("positives/")):
        rates = (metrics[f"{rate}/{name}"] for rate in ("sensitivity", "specificity"))
        counted = f"{metrics[f'positives/{name}']} of {metrics['images']}"
        table.add_row(
            name,
            counted,
            with_bounds(metrics, "auc", name),
            *("undefined" if r is None else f"{r:.2f}" for r in rates),
        )
    table.add_row("macro", "", with_bounds(metrics, "auc", "macro"), style="bold")
    return table
