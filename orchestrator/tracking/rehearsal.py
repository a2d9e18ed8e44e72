"""Do on a tracking server, before training, what recording a run will need of it."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import requests
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from requests.exceptions import RetryError

from orchestrator.tracking.address import DATABRICKS, SAGEMAKER, without_password
from orchestrator.tracking.experiment import Entry, Experiment
from orchestrator.tracking.follow import OUTAGES
from orchestrator.tracking.upload import upload
from workloads.errors import CxrError, InputError

ANSWER_SECONDS = 5
KEPT = "cxr.check"
HTTP = ("http://", "https://")


class ServerDown(CxrError):
    """It may be back before the job ends."""


def rehearse(uri: str, study: str) -> str:
    """Write one artifact to a run in the study's experiment, and delete that run. Returns what was found."""
    server = f"MLflow at {without_password(uri)}"
    if uri.startswith(HTTP):
        _require_login(uri, server)
    elif uri.startswith(SAGEMAKER) and not find_spec("sagemaker_mlflow"):
        raise InputError("tracking.uri: SageMaker needs its extra: pip install sagemaker-mlflow importlib-metadata")
    elif uri.startswith(DATABRICKS) and not study.startswith("/"):
        raise InputError(f"name: Databricks names an experiment by its path. Write it as /Users/YOU/{study}.")
    try:
        with _trial_run(Experiment.open(uri, study)) as entry:
            _write_artifact(entry, uri, server)
    except OUTAGES as error:
        if isinstance(error.__context__, requests.ConnectionError | requests.Timeout | RetryError):
            raise ServerDown(f"{server} does not answer ({_cause(error, uri)}).") from error
        refused = isinstance(error, MlflowException) and error.get_http_status_code() == 403
        fix = " Ask its owner for permission to edit it, or change the study's `name`." * refused
        raise InputError(f"{server} takes no run in the experiment {study!r} ({_cause(error, uri)}).{fix}") from error
    return f"{server} takes runs and artifacts in the experiment {study!r}"


@contextmanager
def _trial_run(experiment: Experiment) -> Iterator[Entry]:
    """A run of its own, since jobs start side by side. One that the user may not delete serves all later checks."""
    client = experiment.client
    kept = client.search_runs([experiment.id], f"tags.`{KEPT}` = 'true'", max_results=1)
    entry = Entry(client, kept[0]) if kept else experiment.entry(uuid.uuid4().hex, "cxr check")
    entry.set_status("FINISHED")
    try:
        yield entry
    finally:
        try:
            if not kept:
                client.delete_run(entry.id)
        except MlflowException:
            entry.describe(tags={KEPT: "true"})


def _require_login(uri: str, server: str) -> None:
    """A search, because /health answers even where the host name or the login would be refused."""
    answer = _call(uri, server, "POST", "experiments/search", json={"max_results": 1})
    if answer.status_code == 401:
        raise InputError(f"{server} refuses the login. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD.")
    if answer.status_code == 403:
        raise InputError(f"{server} refuses that name or user. Add the name to its MLFLOW_SERVER_ALLOWED_HOSTS.")
    if not answer.ok or "json" not in answer.headers.get("Content-Type", ""):
        raise InputError(f"{server} does not answer as MLflow does (HTTP {answer.status_code}). Correct tracking.uri.")


def _write_artifact(entry: Entry, uri: str, server: str) -> None:
    place, name = entry.run.info.artifact_uri, f"{uuid.uuid4().hex}.txt"
    if place.startswith("mlflow-artifacts:"):
        fix = "Start the server with --serve-artifacts, and give it the keys to its --artifacts-destination."
    else:
        fix = "Give this job access to that place, or use a new `name` on a server with --serve-artifacts."
    try:
        with TemporaryDirectory() as folder:
            Path(folder, name).write_text("Written by cxr check.\n")
            upload(entry.client, entry.id, folder, seconds=0)
    except OUTAGES as error:
        raise InputError(
            f"{server} keeps this experiment's artifacts in {place}, which takes none ({_cause(error, uri)}). {fix}"
        ) from error
    # MLflow's client would write to a folder of that name on this machine, and read it back from there.
    is_folder = uri.startswith(HTTP) and place.startswith(("/", "file:"))
    if is_folder and name not in _call(uri, server, "GET", "artifacts/list", params={"run_id": entry.id}).text:
        raise InputError(f"{server} keeps this experiment's artifacts in {place}, on a disk that is not here. {fix}")


def _call(uri: str, server: str, method: str, endpoint: str, **request: Any) -> Any:
    """The client would retry, and has no call that asks the server itself for a run's files."""
    path = f"/api/2.0/mlflow/{endpoint}"
    try:
        return http_request(get_default_host_creds(uri), path, method, 0, timeout=ANSWER_SECONDS, **request)
    except MlflowException as error:  # as it does for a 5xx
        raise ServerDown(f"{server} does not answer. Start it, or fix tracking.uri.") from error


def _cause(error: Exception, uri: str) -> str:
    return str(error).replace(uri, without_password(uri))[:300]
