"""`cxr init`, `cxr check` and `cxr ingest`."""

import textwrap
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import AsJson, Overrides, StudyFile, emit, stdout_to_stderr
from workloads.errors import InputError, suggestion

app = typer.Typer()


@app.command()
def init(
    file: Annotated[Path, typer.Argument(help="Where to write it.")] = Path("study.yaml"),
    dataset: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="NAME PATH", help="A public data set, such as nih or chexpert, and its folder."),
    ] = None,
) -> None:
    """Write a commented study file, or one for a public data set."""
    if file.is_dir():
        file /= "study.yaml"
    if file.exists():
        raise InputError(f"{file} already exists. Name another file: cxr init other.yaml")
    text = _dataset_study(*dataset) if dataset else (files("orchestrator.cli") / "starter.yaml").read_text("utf-8")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text + _model_for_this_machine(), "utf-8")
    print(f"Wrote {file}. {'Next' if dataset else 'Fill in your findings and centres, then'} run: cxr check {file}")


def _model_for_this_machine() -> str:
    from orchestrator.cluster.resources import this_machine_has_gpu

    if this_machine_has_gpu():
        why, model = "a machine with a GPU", "{backbone: vit_base_patch14_dinov2, image_size: 518}"
    else:
        why, model = "a machine without a GPU", "{backbone: vit_small_patch14_dinov2, image_size: 252}"
    return f"\n# Chosen for {why}. `cxr check` says how long a run takes.\nmodel: {model}\n"


def _dataset_study(name: str, path: str) -> str:
    import yaml

    from workloads.cohort.centre import Centre
    from workloads.cohort.datasets import presets

    if name not in presets():
        raise InputError(f"There is no preset for the data set {name!r}. {suggestion(name, presets())}")
    centre, preset = Centre.model_validate({"dataset": name, "path": path}), presets()[name]
    if missing := [file for file in centre.sheet_files if not file.exists()]:
        raise InputError(f"{missing[0]} does not exist. Give the folder of {name} that holds it, as downloaded.")
    study = {"findings": list(preset.names), "centres": {name: {"dataset": name, "path": str(centre.path)}}}
    own = ", ".join(preset.labels) or "any word in its sheet"
    comment = textwrap.fill(
        f"Its own labels can be findings too: {own}.", 118, initial_indent="# ", subsequent_indent="# "
    )
    return (
        f"{comment}\n{yaml.safe_dump(study, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)}"
    )


@app.command()
def check(study: StudyFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Say what would go wrong, and how much time and storage a run needs."""
    from orchestrator.check.estimate import check_and_estimate
    from orchestrator.cli.data_view import show_checks
    from orchestrator.study import load_study

    with stdout_to_stderr():
        results, estimate = check_and_estimate(load_study(study, overrides))
    errors = [result for result in results if result.level == "error"]
    needs = {"seconds": estimate.seconds, "disk_bytes": estimate.disk_bytes} if estimate else None
    emit(
        {"ok": not errors, "checks": list(map(asdict, results)), "estimate": needs},
        as_json,
        lambda: show_checks(results),
    )
    if errors:
        raise InputError("\n".join(error.message for error in errors) if as_json else "Fix the errors above.")


@app.command()
def ingest(study: StudyFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Turn the centres' images and sheets into a cohort. Only new or changed files are decoded."""
    from orchestrator.activity import working
    from orchestrator.check.preflight import check_nodes, require
    from orchestrator.cli.data_view import show_cohort
    from orchestrator.ingest.run import ingest
    from orchestrator.study import load_study

    with stdout_to_stderr():
        require(settings := load_study(study, overrides), check_nodes)
        with working(settings.storage):
            done = ingest(settings)
    counts = {key: getattr(done, key) for key in ("kept", "skipped", "quarantined", "decoded", "positives")}
    result = {"cohort": done.cohort.location, "fingerprint": done.cohort.fingerprint, **counts}
    emit(result | {"tables": done.tables, "summary": done.cohort.summary}, as_json, lambda: show_cohort(done))
