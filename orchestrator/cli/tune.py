"""`cxr tune`."""

import shlex
from dataclasses import asdict

import typer

from orchestrator.cli.options import AsJson, Overrides, StudyFile, emit, stdout_to_stderr

app = typer.Typer()


@app.command()
def tune(study: StudyFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Search loss weights and learning rates, and write the best study file. The same command resumes it."""
    from orchestrator.study import load_study, load_tree

    settings = load_study(study, overrides)

    from orchestrator.cli.run_view import how_to_open, show_ending
    from orchestrator.tracking.address import without_password
    from orchestrator.tune.run import run_search

    with stdout_to_stderr():
        done = run_search(settings, load_tree(study, overrides))
    result = {
        "run_id": done.run_id,
        "tracking_uri": without_password(done.tracking_uri),
        "best": done.best,
        "own": done.own,
    }
    result |= {"report": done.page, "trials": [asdict(trial) | {"score": trial.score} for trial in done.found.trials]}
    result["finalists"] = [
        {"trial": each.trial.number, "seeds": each.seeds, "gain": each.gain and asdict(each.gain), "won": each.won}
        for each in done.found.confirmation.finalists
    ]
    places = {
        "report": done.page,
        "MLflow": how_to_open(done.tracking_uri, settings.storage),
        "next": f"cxr run {shlex.quote(str(done.best))}",
    }
    if done.found.confirmation.winner:
        places["on test"] = shlex.join(["cxr", "compare", str(done.own), str(done.best)])
    emit(result | done.found.summary(), as_json, lambda: show_ending(done.found.lines(), places))
