"""`cxr review`."""

from typing import Annotated

import typer

from orchestrator.cli.options import AsJson, emit, stdout_to_stderr
from workloads.storage import Location

app = typer.Typer()


@app.command()
def review(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A finished run, by its folder or its id in MLflow.")],
    storage: Annotated[str | None, typer.Option(help="Where to look for a run that is given by id.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a page that browses a run's cases, and a worklist of its errors and suspect labels."""
    from orchestrator.references import find_run
    from orchestrator.review import review_run

    with stdout_to_stderr():
        done = review_run(find_run(run, Location.of(storage) if storage else None))

    def show() -> None:
        print(", ".join(f"{kind} {count:,}" for kind, count in done.counts.items()))
        print(f"Open in a browser: {done.page}\nWorklist: {done.worklist}\nBoth hold source paths. Keep them private.")

    emit({"page": done.page, "worklist": done.worklist, "counts": done.counts}, as_json, show)
