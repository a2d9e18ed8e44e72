"""`cxr compare` and `cxr evaluate`."""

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
            metavar="RUN RUN... | STUDY... [KEY=VALUE]...",
            help="Runs by folder or MLflow id, the reference first; join an arm's seeds with commas. Or studies.",
        ),
    ],
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="A setting of the study and its values, the reference first."),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=50, help="Runs for each study or value.")] = 3,
    storage: Annotated[str | None, typer.Option(help="Where to look for runs that are given by id.")] = None,
    as_json: AsJson = False,
) -> None:
    """Test whether runs differ at each centre: finished ones, several studies', or one's with settings varied."""
    from orchestrator.study_file import leading_studies

    studies = leading_studies(given, at_least_one=bool(vary))
    if not vary and len(studies or given) < 2:
        raise InputError(
            "Give two or more runs or studies, or a study and a setting such as --vary train.curriculum=false,true."
        )

    from orchestrator.cli.run_view import how_to_open, show_comparison
    from orchestrator.compare import compare_runs, compare_settings, name_arms
    from orchestrator.references import find_run, split_runs
    from orchestrator.tracking.address import without_password
    from workloads.evaluation.settings import EvaluationSettings

    with stdout_to_stderr():
        if studies:
            done = compare_settings(studies, given[len(studies) :], vary or (), seeds)
        else:
            place = Location.of(storage) if storage else None
            groups = [split_runs(each) for each in given]
            done = compare_runs(
                name_arms([[find_run(run, place) for run in group] for group in groups]), EvaluationSettings()
            )
    result = {"run_id": done.run_id, "tracking_uri": without_password(done.tracking_uri), "report": done.page}
    places = {"report": done.page, "MLflow": how_to_open(done.tracking_uri, done.storage)}
    emit(result | done.comparison.summary(), as_json, lambda: show_comparison(done.comparison, places))


@app.command()
def evaluate(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A model's folder, a run, or models:/name@alias. Or another system's scores: a CSV, Excel or Parquet "
            "table with `image` and a column for each finding.",
        ),
    ],
    study: StudyFile,
    overrides: Overrides = None,
    all_images: Annotated[
        bool,
        typer.Option("--all-images", help="Test on every image and not only the test split, as suits a new hospital."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Judge a trained model on another cohort, with its thresholds unchanged. Or judge a table of scores."""
    from orchestrator.study import load_study

    settings = load_study(study, overrides)

    from orchestrator.cli.run_view import emit_run
    from orchestrator.given import evaluate_given

    with stdout_to_stderr():
        finished = evaluate_given(model, settings, all_images)
    emit_run(finished, as_json)
