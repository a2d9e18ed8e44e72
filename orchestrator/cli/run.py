"""`cxr demo`, `cxr run` and `cxr ui`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import AsJson, Overrides, StudyFile, stdout_to_stderr
from workloads.errors import InputError

app = typer.Typer()

DEMO = (
    "train.patch.epochs=4",
    "train.whole.epochs=10",
    "train.whole.learning_rate=1e-3",
    "train.patch.learning_rate=1e-3",
)


@app.command()
def demo(
    overrides: Overrides = None,
    out: Annotated[Path, typer.Option(help="The folder for the phantom cohort and its results.")] = Path("demo"),
    as_json: AsJson = False,
) -> None:
    """Draw a synthetic two-hospital cohort, and take it through the whole pipeline."""
    from orchestrator.console import progress
    from orchestrator.runtime import cores
    from workloads.phantom import write_phantom

    with progress() as advance:
        study = write_phantom(out / "phantom", advance=lambda done, total: advance("Phantom", done, total, "images"))
    run(
        study,
        [f"storage={out / 'runs'}", f"train.workers={min(2, cores())}", *DEMO, *(overrides or ())],
        as_json,
    )


@app.command()
def run(study: StudyFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Ingest, train, and judge the model at each centre. The same command resumes it."""
    from orchestrator.study import load_study

    settings = load_study(study, overrides)  # before the slow imports, so that a typo is answered at once

    from orchestrator.cli.run_view import emit_run
    from orchestrator.pipeline import run_study

    with stdout_to_stderr():
        finished = run_study(settings)
    emit_run(finished, as_json)


@app.command()
def ui(
    place: Annotated[
        Path | None, typer.Argument(metavar="[STORAGE|STUDY]", help="By default ./runs, or else ./demo/runs.")
    ] = None,
    overrides: Overrides = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="On this machine's loopback address.")] = 5000,
) -> None:
    """Open MLflow on a storage's own records."""
    from orchestrator.study import load_study
    from orchestrator.tracking.address import (
        SQLITE,
        database_file,
        embedded_uri,
        tracking_uri,
        without_password,
    )
    from workloads.storage import Location

    if place and place.is_file() and place.suffix != ".db":
        study = load_study(place, overrides)
        uri = tracking_uri(study.tracking.uri, study.storage)
        if not uri.startswith(SQLITE):
            raise InputError(f"This study records to {without_password(uri)}. Open that server instead.")
        stores = [uri]
    elif place and place.is_file():
        stores = [f"{SQLITE}{place.absolute()}"]
    else:
        stores = [embedded_uri(Location.of(folder)) for folder in ([place] if place else ["runs", "demo/runs"])]
    uri = next((each for each in stores if database_file(each).exists()), "")
    if not uri:
        raise InputError(f"{database_file(stores[0])} does not exist. Name the storage of a study that has run.")
    print(
        f"MLflow will be at http://127.0.0.1:{port} in a few seconds. Ctrl-C stops it.",
        file=sys.stderr,
        flush=True,
    )
    server = [
        "-m",
        "mlflow",
        "server",
        "--backend-store-uri",
        uri,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    artifacts = [
        "--no-serve-artifacts",
        "--default-artifact-root",
        (database_file(uri).parent / "artifacts").as_uri(),
    ]
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    os.execv(
        sys.executable,
        [sys.executable, *server, *artifacts, "--workers", "1", "--uvicorn-opts", "--log-level warning"],
    )
