"""`cxr compare` and `cxr evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import AsJson, Overrides, StudyFile, emit, stdout_to_stderr
from workloads.errors import InputError
from workloads.storage import Location

app = typer.Typer()


@app.command()
def compare(
    given: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN RUN... | STUDY [KEY=VALUE]...",
            help="Runs by folder or MLflow id, the reference first; join an arm's seeds with commas. Or a study.",
        ),
    ],
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="A setting of the study and its values, the reference first."),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=50, help="Runs for each value.")] = 3,
    storage: Annotated[str | None, typer.Option(help="Where to look for runs that are given by id.")] = None,
    as_json: AsJson = False,
) -> None:
    """Test whether runs differ at each centre: finished ones, or a study's with settings varied."""
    if not vary and (len(given) < 2 or Path(given[0]).is_file()):
        raise InputError("Give two or more runs, or a study and a setting such as --vary train.curriculum=false,true.")

    from orchestrator.cli.run_view import how_to_open, show_ending
    from orchestrator.compare import compare_runs, compare_settings, name_arms
    from orchestrator.references import find_run
    from orchestrator.tracking.address import without_password
    from workloads.evaluation.settings import EvaluationSettings

    with stdout_to_stderr():
        if vary:
            done = compare_settings(given[0], given[1:], vary, seeds)
        else:
            place = Location.of(storage) if storage else None
            groups = [[each] if Location.of(each).exists() else each.split(",") for each in given]
            done = compare_runs(
                name_arms([[find_run(run, place) for run in group] for group in groups]), EvaluationSettings()
            )
    result = {"run_id": done.run_id, "tracking_uri": without_password(done.tracking_uri), "report": done.page}
    places = {"report": done.page, "MLflow": how_to_open(done.tracking_uri, done.storage)}
    emit(result | done.summary, as_json, lambda: show_ending(done.summary["verdict"], places))


@app.command()
def evaluate(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model's folder, a run, or models:/name@alias.")],
    study: StudyFile,
    overrides: Overrides = None,
    all_images: Annotated[
        bool,
        typer.Option("--all-images", help="Test on every image and not only the test split, as suits a new hospital."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Judge a trained model on another cohort, with its thresholds unchanged."""
    from orchestrator.references import find_model
    from orchestrator.study import load_study

    settings = load_study(study, overrides)
    saved = find_model(model, settings.storage)

    from orchestrator.cli.run_view import emit_run
    from orchestrator.pipeline import evaluate_model

    with stdout_to_stderr():
        finished = evaluate_model(saved, settings, all_images)
    emit_run(finished, as_json)
