"""`cxr demo`, `cxr run` and `cxr ui`."""

import logging
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.options import AsJson, Overrides, stdout_to_stderr
from workloads.errors import InputError

if TYPE_CHECKING:
    from orchestrator.study import Study

log = logging.getLogger(__name__)
app = typer.Typer()

LONGEST_NAME = 200


@app.command()
def demo(
    overrides: Overrides = None,
    out: Annotated[Path, typer.Option(help="The folder for the phantom cohort and its results.")] = Path("demo"),
    as_json: AsJson = False,
) -> None:
    """Draw a synthetic two-hospital cohort, and take it through the whole pipeline."""
    from orchestrator.cluster.resources import cluster_nodes
    from orchestrator.cluster.runtime import cores, is_embedded
    from orchestrator.console import progress, stderr
    from workloads.phantom import write_phantom

    with progress() as advance:
        study = write_phantom(out / "phantom", advance=lambda done, total: advance("Phantom", done, total, "images"))
    workers = 1 if is_embedded() and cluster_nodes()[0].gpus == 1 else min(2, cores())
    settings = [f"storage={out / 'runs'}", f"train.workers={workers}", *(overrides or ())]
    run(str(study), settings, as_json, name=None if overrides else "demo")
    stderr.print("\nThe images are synthetic: these figures show that the pipeline works, not how accurate it is.")


@app.command()
def run(
    study: Annotated[str, typer.Argument(metavar="STUDY", help="The study file, or runs:/ID to repeat that run.")],
    overrides: Overrides = None,
    as_json: AsJson = False,
    name: Annotated[str | None, typer.Option(help="The run's name. By default it says what was changed.")] = None,
    resume: Annotated[
        str,
        typer.Option(
            envvar="CXR_RESUME",
            metavar="RUN",
            help="The unfinished run to continue: `auto` (the last one with these settings, unless its sheets were "
            "edited), `latest` (even then), `never`, or a run's key.",
        ),
    ] = "auto",
) -> None:
    """Ingest, train, and judge the model at each centre. The same command resumes it."""
    from orchestrator.references import names_a_run
    from orchestrator.study import load_study

    if name is not None and not (name.strip() and name.isprintable() and len(name) <= LONGEST_NAME):
        raise InputError(f"--name takes one line of 1 to {LONGEST_NAME} characters.")
    # Before the slow imports, so that a typo is answered at once.
    settings = None if names_a_run(study) else load_study(study, overrides)
    if advice := settings and weight_advice(settings):
        log.warning(advice)

    from orchestrator.pipeline import run_study
    from orchestrator.repeat import repeat_run

    with stdout_to_stderr():
        if settings:
            finished = run_study(settings, resume, shlex.join(["cxr", "run", study, *(overrides or ())]), name)
        else:
            finished = repeat_run(study, overrides or (), name)

    from orchestrator.cli.run_view import emit_run  # it imports scikit-learn, which training should not wait for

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
    from orchestrator.tracking.server import find_database, serve

    serve(find_database(place, overrides), port)


def weight_advice(study: "Study") -> str | None:
    """One finding that outweighs the rest is usually meant to raise its sensitivity. Say so before hours are spent."""
    from workloads.evaluation.settings import WEIGHT_ADVICE

    raised = [finding for finding in study.findings if study.loss.weights_of(finding)[1] > study.loss.positive_weight]
    if len(raised) != 1 or study.evaluation.rule(raised[0]).has_target:
        return None
    return WEIGHT_ADVICE.format(finding=raised[0])
