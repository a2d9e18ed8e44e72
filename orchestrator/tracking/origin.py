"""How a run came about, in MLflow: its study, command, code, starting weights and cohort."""

import json

import yaml
from mlflow.entities import Dataset, DatasetInput, InputTag

from orchestrator.runs import Run
from orchestrator.tracking.experiment import Entry

NAME, FAILURE = "cxr.name", "cxr.failure"
# MLflow shows the first two as a run's source.
TAGS = {
    "command": "mlflow.source.name",
    "commit": "mlflow.source.git.commit",
    "starting_weights": "cxr.starting_weights",
    "repeats": "cxr.repeats",
}
HEADING = "# Every setting of this run, without the centres' files. To repeat it: cxr run runs:/{id}\n"


def log_origin(entry: Entry, run: Run) -> None:
    client, tags = entry.client, entry.run.data.tags
    if FAILURE in tags and not run.failure():
        client.delete_tag(entry.id, FAILURE)
        entry.note([])
    if tags.get(NAME) == run.title:
        return  # all is there, and a name that was given in MLflow's pages stays
    client.update_run(entry.id, name=run.title)
    if study := run.origin.get("study"):
        text = yaml.safe_dump(study, sort_keys=False, allow_unicode=True)
        client.log_text(entry.id, HEADING.format(id=entry.id) + text, "study.yaml")
    if digest := run.settings.get("cohort"):
        profile = json.dumps({"num_rows": run.origin.get("images")})
        cohort = Dataset(f"{run.study} cohort", digest, "local", json.dumps({"uri": run.cohort}), profile=profile)
        context = InputTag("mlflow.data.context", "training" if run.stages else "evaluation")
        client.log_inputs(entry.id, [DatasetInput(cohort, [context])])
    entry.describe(tags={tag: run.origin[key] for key, tag in TAGS.items() if run.origin.get(key)} | {NAME: run.title})
