"""A cohort's summary and the checks' results, for a person at a terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.table import Column, Table

from orchestrator.console import stdout
from workloads.cohort.case import SPLITS
from workloads.cohort.summary import Summary, describe_problem

if TYPE_CHECKING:
    from orchestrator.check.study import Result
    from orchestrator.ingest.run import Ingested

COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


def show_cohort(done: "Ingested") -> None:
    for name, centre in done.cohort.summary["centres"].items():
        stdout.print(_counts(name, centre))
        for kind in "vendors", "views", "lesions":
            if centre[kind]:
                _line(kind, ", ".join(f"{value} {count:,}" for value, count in centre[kind].items()))
        for finding, figures in centre["agreement"].items():
            kappa = "" if figures["kappa"] is None else f", Fleiss' kappa {figures['kappa']:.2f}"
            _line("readers", f"{finding}: all agree on {figures['unanimous']:.0%} of images{kappa}")
        if any(centre["corrected"].values()):
            _line("corrected", ", ".join(f"{count:,} in {split}" for split, count in centre["corrected"].items()))
        for each in centre["left_out"]:
            _line(each["verdict"], f"{each['files']:,}: {each['reason']}")
        for problem in centre["problems"]:
            _line("sheet", describe_problem(problem), "yellow")
        for note in centre["notes"]:
            _line("note", note, "yellow")
        stdout.print()
    _line("files", f"{done.kept:,} kept, {done.skipped:,} skipped, {done.quarantined:,} quarantined")
    _line("decoded now", f"{done.decoded:,}")
    _line("cohort", str(done.cohort.location))
    for folder in done.cohort.location / "contact", done.tables / "doubtful":
        if folder.files():
            _line("look at", str(folder))
    _line("by file", f"{done.tables} (private)")


def show_checks(results: Sequence["Result"]) -> None:
    for result in results:
        _line(result.level, f"{result.check}: {result.message}", COLOURS[result.level])


def _counts(name: str, centre: Summary) -> Table:
    parts = {split: centre["splits"][split] for split in SPLITS} | {"all": centre}
    headings = (Column(heading, justify="right") for heading in (*parts, "unknown"))
    table = Table(Column(name, overflow="fold"), *headings, box=box.SIMPLE_HEAD, show_edge=False)
    for unit in "patients", "images":
        table.add_row(unit, *(f"{part[unit]:,}" for part in parts.values()))
    for finding, unknown in centre["unknown"].items():
        positives = (f"{part['positives'][finding]:,}" for part in parts.values())
        table.add_row(f"  with {finding}", *positives, f"{unknown:,}" if unknown else "")
    return table


def _line(label: str, text: str, colour: str = "dim") -> None:
    stdout.print(f" {label:<12}", style=colour, end="")
    stdout.print(text, soft_wrap=True)
