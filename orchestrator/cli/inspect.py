"""`cxr inspect`."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli.options import AsJson, emit, stdout_to_stderr
from orchestrator.cli.read_options import Accept, Negative, Polarity, Turned

if TYPE_CHECKING:
    from orchestrator.ingest.inspection import Inspection
    from workloads.cohort.radiograph import Header

app = typer.Typer()

# No identifier, age or sex: this output gets pasted into tickets.
SHOWN_FACTS = ("format", "rows", "columns", "spacing", "vendor", "view", "burned_in")


@app.command()
def inspect(
    places: Annotated[list[str], typer.Argument(metavar="FILE...", help="Files, folders or s3:// addresses.")],
    png: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Write each picture here: 16-bit, upright, bone bright, full size."),
    ] = None,
    polarity: Polarity = None,
    negative: Negative = False,
    turned: Turned = 0,
    accept: Accept = None,
    as_json: AsJson = False,
) -> None:
    """Say what ingest makes of each file, and why."""
    from orchestrator.console import progress
    from orchestrator.ingest.inspection import inspect_sources
    from workloads.cohort.radiograph import ReadOptions
    from workloads.cohort.sources import find_sources
    from workloads.storage import Location

    options, results = ReadOptions(polarity, negative, turned), []
    with stdout_to_stderr(), progress() as advance:
        sources = find_sources(places)
        for result in inspect_sources(sources, options, accept or (), Location.of(png) if png else None):
            results.append(result)
            if len(sources) > 1:
                advance("inspect", len(results), len(sources), "")
    results.sort(key=lambda result: result.path)
    emit({"files": [_as_json(result) for result in results]}, as_json, lambda: _show(results))


def _as_json(result: "Inspection") -> dict[str, Any]:
    found = {"path": result.path, "verdict": result.status, "reason": result.reason, "png": result.png}
    return found | {"steps": result.steps} | {name: getattr(result.header, name, None) for name in SHOWN_FACTS}


def _show(results: list["Inspection"]) -> None:
    from orchestrator.console import stdout

    for result in results:
        facts = _facts(result.header) if result.header else None
        details = filter(None, (result.reason, facts, "; ".join(result.steps), result.png))
        lines = (f"{result.status:<12}{result.path}", *(f"{'':<12}{detail}" for detail in details))
        stdout.print("\n".join(map(_printable, lines)), soft_wrap=True)
    counts = Counter(result.status for result in results)
    stdout.print("\n" + ", ".join(f"{counts[name]} {name}" for name in ("kept", "skipped", "quarantined")))


def _facts(header: "Header") -> str:
    facts = (
        f"{header.rows} rows x {header.columns} columns",
        "{:g} x {:g} mm".format(*header.spacing) if header.spacing else "spacing unknown",
        header.view or "view unknown",
        header.vendor,
        "burned-in text" if header.burned_in else None,
    )
    return ", ".join(filter(None, facts))


def _printable(text: str) -> str:
    """A file's name may hold control codes, or bytes that are not UTF-8."""
    return "".join(letter if letter.isprintable() else "\N{REPLACEMENT CHARACTER}" for letter in text)
