"""What MLflow knows by a `runs:/<id>/model` or `models:/` URI."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities import Run as MlflowRun
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from orchestrator.tracking.address import SQLITE, database_file, without_password
from orchestrator.tracking.moved import follow_move
from workloads.errors import CxrError, InputError
from workloads.learning.model import FILES, SEEN
from workloads.storage import Location

NOT_FOUND = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")  # a missing alias is the second


def run_folder(tracking_uri: str, reference: str) -> Location:
    with asking(tracking_uri, reference) as client:
        run_id = _version(client, reference).run_id if reference.startswith("models:/") else reference.split("/")[1]
        place = _training_run(client, run_id).data.tags.get("cxr.folder") if run_id else None
    if place is None:
        raise InputError(f"{reference} comes from no run of cxr-curriculum. Give a run's folder, or its id.")
    if not Location.of(place).exists():
        raise InputError(f"{reference} kept its files in {place}, which is not here. Name the storage that holds it.")
    return Location.of(place)


def fetch_model(tracking_uri: str, reference: str) -> Location:
    """Only the model folder's own files: the code that was logged with them is neither fetched nor run."""
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    folder = tempfile.mkdtemp(prefix="cxr-model-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with asking(tracking_uri, reference) as client:
        if reference.startswith("models:/"):
            version = _version(client, reference)  # once, since an alias may move between two files
            source = client.get_model_version_download_uri(version.name, version.version)
            run_id = version.run_id
        else:
            run = _training_run(client, reference.split("/")[1]).info
            source, run_id = f"{run.artifact_uri}/model", run.run_id
        for name in FILES:
            download_artifacts(f"{source}/{name}", dst_path=folder, tracking_uri=tracking_uri)
        # Only the leak check needs this list, and says so if it is missing. Release 0.1 logged it inside the model.
        with suppress(MlflowException, OSError):
            download_artifacts(f"{source}/{SEEN}", dst_path=folder, tracking_uri=tracking_uri)
        if run_id and not Path(folder, SEEN).exists():
            with suppress(MlflowException, OSError):
                client.download_artifacts(run_id, SEEN, folder)
    return Location.of(folder)


def _version(client: MlflowClient, reference: str) -> ModelVersion:
    named = reference.removeprefix("models:/").rstrip("/")
    name, _, number = named.rpartition("/")
    if name and number.isdecimal():
        return client.get_model_version(name, number)
    name, _, alias = named.rpartition("@")
    if name and alias:
        return client.get_model_version_by_alias(name, alias)
    raise InputError(f"{reference} names no version. Write models:/NAME@ALIAS or models:/NAME/VERSION.")


def _training_run(client: MlflowClient, run_id: str) -> MlflowRun:
    """A centre's run stands for the run that it is part of."""
    run = client.get_run(run_id)
    parent = run.data.tags.get("mlflow.parentRunId")
    return client.get_run(parent) if parent and "centre" in run.data.tags else run


@contextmanager
def asking(uri: str, reference: str) -> Iterator[MlflowClient]:
    if uri.startswith(SQLITE) and not database_file(uri).exists():  # MLflow would create it
        raise InputError(f"{database_file(uri)} does not exist. Correct the tracking URI.")
    shown = without_password(uri)
    try:
        follow_move(uri)
        yield MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)
    except (MlflowException, SQLAlchemyError, OSError) as error:
        cause = str(error).replace(uri, shown)[:300]
        if getattr(error, "error_code", None) in NOT_FOUND:
            raise InputError(
                f"MLflow at {shown} has no {reference} ({cause}). Check the name, the storage and MLFLOW_TRACKING_URI."
            ) from error
        raise CxrError(f"MLflow at {shown} could not give {reference} ({cause}).") from error
