"""A study's experiment, and runs in it that can be found again."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, urlencode

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.entities import Run as MlflowRun
from mlflow.exceptions import MlflowException

from orchestrator.lease import lease
from orchestrator.tracking.address import SQLITE, database_file
from orchestrator.tracking.moved import artifact_folder, follow_move
from orchestrator.tracking.upload import upload
from workloads.errors import InputError
from workloads.fingerprint import fingerprint
from workloads.storage import Location

TOKEN = "cxr.token"
VIEW = "centres"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"  # where MLflow's pages keep a saved view
TRAINING_VIEW = "workflowType=machine_learning"  # without it, MLflow shows its pages for language models
LONGEST_KEY = 250
# Tags, emphasis, links, emoji codes, mentions, and whatever would begin a block.
MARKUP = re.compile(r"[\\`*<>&\[\]~|#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?i:(?<=www))\.|^[-+=]|^\d(?=\d*[.)])")


@dataclass(frozen=True)
class Entry:
    """One MLflow run, as it was when opened."""

    client: MlflowClient
    run: MlflowRun

    @property
    def id(self) -> str:
        return self.run.info.run_id

    def describe(self, params: Mapping[str, str] = {}, tags: Mapping[str, str] = {}) -> None:
        self.client.log_batch(
            self.id,
            params=[
                Param(safe_key(key), value)
                for key, value in params.items()
                if safe_key(key) not in self.run.data.params
            ],
            tags=[RunTag(key, value[:5000]) for key, value in tags.items()],
        )

    def note(self, sentences: Iterable[str], links: Mapping[str, str] = {}) -> None:
        """The run's description. That is Markdown, in which users' names must stay plain text."""
        lines = [" · ".join(f"[{text}]({page})" for text, page in links.items()), ""] if links else []
        lines += (f"- {MARKUP.sub(lambda found: f'&#{ord(found[0])};', ' '.join(each.split()))}" for each in sentences)
        self.describe(tags={"mlflow.note.content": "\n".join(lines)})

    def page(self, tab: str = "") -> str:
        """Its address within MLflow's pages, such as that of the tab `artifacts/report.html`."""
        return f"#/experiments/{self.run.info.experiment_id}/runs/{self.id}/{tab}".rstrip("/") + f"?{TRAINING_VIEW}"

    def log_steps(self, steps: Iterable[tuple[int, float, Mapping[str, float]]]) -> None:
        """Each step's number, seconds into the run, and values. MLflow drops a repeat only if its time is the same."""
        start = self.run.info.start_time
        metrics = [
            Metric(safe_key(key), value, start + round(seconds * 1000), step)
            for step, seconds, values in steps
            for key, value in values.items()
        ]
        self.client.log_batch(self.id, metrics)

    def log_once(self, values: Mapping[str, float | None]) -> None:
        """An undefined value is NaN, so that every centre has the same keys."""
        logged = self.client.get_run(self.id).data.metrics
        new = {
            key: math.nan if value is None else value for key, value in values.items() if safe_key(key) not in logged
        }
        self.log_steps([(0, 0, new)])

    def log_files(self, folder: Location, paths: Iterable[str]) -> None:
        with TemporaryDirectory() as copy:
            for path in paths:
                Path(copy, path).parent.mkdir(parents=True, exist_ok=True)
                Path(copy, path).write_bytes((folder / path).read_bytes())
            upload(self.client, self.id, copy)

    def set_status(self, status: str) -> None:
        if status == "RUNNING":
            self.client.update_run(self.id, status)
        else:
            self.client.set_terminated(self.id, status)


@dataclass(frozen=True)
class Experiment:
    client: MlflowClient
    id: str

    @staticmethod
    def open(uri: str, name: str) -> "Experiment":
        beside = Location.of(database_file(uri).parent) if uri.startswith(SQLITE) else None
        # Processes can share a SQLite database, but crash if they create it together.
        with lease(beside, "MLflow's database") if beside else nullcontext():
            follow_move(uri)
            client = MlflowClient(uri)
            if (found := client.get_experiment_by_name(name)) is None:
                artifacts = artifact_folder(uri).as_uri() if beside else None
                try:
                    kind = {"mlflow.experimentKind": "custom_model_development"}
                    return Experiment(client, client.create_experiment(name, artifacts, kind))
                except MlflowException:  # perhaps another job has just created it
                    if (found := client.get_experiment_by_name(name)) is None:
                        raise
        if found.lifecycle_stage != "active":
            raise InputError(
                f"MLflow's experiment {name!r} was deleted, and its name cannot be reused. Change the study's `name`, "
                f"or run: mlflow experiments restore -x {found.experiment_id}"
            )
        return Experiment(client, found.experiment_id)

    def entry(self, token: str, name: str, parent: Entry | None = None, tags: Mapping[str, str] = {}) -> Entry:
        """The run that carries `token`, which holds only letters, digits and dashes. It is made if there is none."""
        known_by = {TOKEN: token} | ({"mlflow.parentRunId": parent.id} if parent else {})
        query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in known_by.items())
        if found := self.client.search_runs([self.id], query, max_results=1):
            return Entry(self.client, found[0])
        return Entry(self.client, self.client.create_run(self.id, tags={**tags, **known_by}, run_name=name))

    def save_view(self, metrics: Iterable[str]) -> None:
        """A table of runs with these columns. MLflow's own shows no metric."""
        columns = [f"metrics.`{safe_key(key)}`" for key in metrics]
        self.client.set_experiment_tag(self.id, VIEW_TAG, json.dumps({"selectedColumns": columns}))


def table_page(experiment_id: str, saved_view: bool = True) -> str:
    return f"#/experiments/{experiment_id}/runs?{TRAINING_VIEW}" + f"&viewStateShareKey={VIEW}" * saved_view


def comparison_page(entries: Sequence[Entry]) -> str:
    """What MLflow's Compare button opens."""
    chosen = {"runs": [entry.id for entry in entries], "experiments": [entries[0].run.info.experiment_id]}
    return f"#/compare-runs?{urlencode({k: json.dumps(v) for k, v in chosen.items()}, quote_via=quote)}&{TRAINING_VIEW}"


def safe_key(key: str) -> str:
    """The key with each character that MLflow refuses spelt by its code, so different names stay different."""
    safe = re.sub(r"[^\w ./-]|(?<![^/])[./]|/$", lambda found: f"_x{ord(found[0]):02x}_", key)
    return safe if len(safe) <= LONGEST_KEY else f"{safe[: LONGEST_KEY - 17]}_{fingerprint(key)}"
