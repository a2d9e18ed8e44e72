"""`cxr init`, `cxr check` and `cxr ingest`."""

from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import AsJson, Overrides, StudyFile, emit, stdout_to_stderr
from workloads.errors import InputError

app = typer.Typer()


@app.command()
def init(file: Annotated[Path, typer.Argument(help="Where to write it.")] = Path("study.yaml")) -> None:
    """Write a commented study file."""
    if file.is_dir():
        file /= "study.yaml"
    if file.exists():
        raise InputError(f"{file} already exists. Name another file: cxr init other.yaml")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes((files("orchestrator.cli") / "starter.yaml").read_bytes())
    print(f"Wrote {file}. Fill in your findings and centres, then run: cxr check {file}")


@app.command()
def check(study: StudyFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Say what would go wrong, before any GPU is held."""
    from orchestrator.check.study import run_checks
    from orchestrator.cli.data_view import show_checks
    from orchestrator.study import load_study

    with stdout_to_stderr():
        results = run_checks(load_study(study, overrides))
    errors = [result for result in results if result.level == "error"]
    emit({"ok": not errors, "checks": list(map(asdict, results))}, as_json, lambda: show_checks(results))
    if errors:
        raise InputError("\n".join(error.message for error in errors) if as_json else "Mend the errors above.")


@app.command()
def ingest(study: StudyFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Turn the centres' images and sheets into a cohort. Only new or changed files are decoded."""
    from orchestrator.check.preflight import check_nodes, require
    from orchestrator.cli.data_view import show_cohort
    from orchestrator.ingest.run import ingest
    from orchestrator.study import load_study

    with stdout_to_stderr():
        require(settings := load_study(study, overrides), check_nodes)
        done = ingest(settings)
    counts = {key: getattr(done, key) for key in ("kept", "skipped", "quarantined", "decoded", "positives")}
    result = {"cohort": done.cohort.location, "fingerprint": done.cohort.fingerprint, **counts}
    emit(result | {"tables": done.tables, "summary": done.cohort.summary}, as_json, lambda: show_cohort(done))
