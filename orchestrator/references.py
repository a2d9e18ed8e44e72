"""The run or model that a user means by a folder, an MLflow run's id, a `runs:/` URI or a `models:/` URI.

MLflow is asked, and imported, only for what the storage cannot answer.
"""

import os
import re
from collections.abc import Sequence

from orchestrator.runs import DESCRIPTION, Run, mlflow_id
from orchestrator.tracking.address import database_file, embedded_uri
from workloads.errors import InputError
from workloads.learning.model import SavedModel
from workloads.storage import Location

USUAL_STORAGES = ("runs", "demo/runs")
RUN_ID = re.compile(r"(?:runs:/)?([0-9a-f]{6,32})(?:/model)?/?")  # MLflow's id or a folder's key, or how one starts
REGISTERED = "models:/"
MARKS_OF_A_STORAGE = ("private/pseudonym.key", "cohorts", "pixels", "stages", "launches", "mlflow/mlflow.db")


def find_run(reference: str, storage: Location | None = None, tracking_uri: str | None = None) -> Run:
    storages = _storages(storage)
    if folder := _folder(reference, storages):
        return Run.open(folder.parent if folder.name == "model" else folder)
    uri = _tracking_uri(reference, storages, tracking_uri)

    from orchestrator.tracking.lookup import run_folder

    return Run.open(run_folder(uri, _as_uri(reference)))


def names_a_run(word: str) -> bool:
    """Where a study file could stand too."""
    if word.startswith(("runs:/", REGISTERED)):
        return True
    return (place / DESCRIPTION).exists() if (place := Location.of(word)).exists() else bool(RUN_ID.fullmatch(word))


def find_storage(place: str | None) -> Location:
    """The one that is named, a study file's, or else the first of the usual ones."""
    if place and place.endswith((".yaml", ".yml")):
        from orchestrator.study import load_study

        place = load_study(place).storage.uri
    storages = _storages(Location.of(place) if place else None)
    for storage in storages:
        if any((storage / mark).exists() for mark in MARKS_OF_A_STORAGE):
            return storage
    raise InputError(f"There is no storage in {' or '.join(map(str, storages))}. Name a study file, or its `storage`.")


def split_runs(text: str) -> list[str]:
    """Runs joined by commas, unless that is a folder's path. Eight ids are too long a name to ask the disk about."""
    return [text] if "/" in text and Location.of(text).exists() else text.split(",")


def find_model(reference: str, storage: Location | None = None, tracking_uri: str | None = None) -> SavedModel:
    """A model that only MLflow has is fetched to a folder that ends with this process."""
    storages = _storages(storage)
    if folder := _folder(reference, storages):
        return SavedModel.open(folder)
    uri = _tracking_uri(reference, storages, tracking_uri)

    from orchestrator.tracking.lookup import fetch_model

    return SavedModel.open(fetch_model(uri, _as_uri(reference)))


def _storages(storage: Location | None) -> list[Location]:
    return [storage] if storage else [Location.of(place) for place in USUAL_STORAGES]


def _folder(reference: str, storages: Sequence[Location]) -> Location | None:
    """The folder that the reference names, or None if only MLflow can tell."""
    if reference.startswith(REGISTERED):
        return None
    if not reference.startswith("runs:") and (folder := Location.of(reference)).exists():
        return folder
    if not (named := RUN_ID.fullmatch(reference)):
        raise InputError(
            f"{reference} does not exist. Give a model's or a run's folder, a run's id in MLflow, "
            "runs:/ID/model, models:/NAME@ALIAS or models:/NAME/VERSION."
        )
    for runs in (storage / "runs" for storage in storages):
        keys = [file.path.partition("/")[0] for file in runs.files() if file.path.partition("/")[2] == DESCRIPTION]
        found = [key for key in keys if key.startswith(named[1]) or mlflow_id(runs / key).startswith(named[1])]
        if len(found) > 1:
            raise InputError(f"{len(found)} runs in {runs.parent} match {reference}. Give one's folder.")
        if found:
            return runs / found[0]
    if len(named[1]) < 32:
        raise InputError(f"{reference} is no run in {' or '.join(map(str, storages))}. `cxr runs` lists them.")
    return None


def _as_uri(reference: str) -> str:
    named = RUN_ID.fullmatch(reference)
    return f"runs:/{named[1]}/model" if named else reference


def _tracking_uri(reference: str, storages: Sequence[Location], given: str | None) -> str:
    if uri := given or os.environ.get("MLFLOW_TRACKING_URI"):
        return uri
    for uri in (embedded_uri(storage) for storage in storages if storage.is_local):
        if database_file(uri).exists():
            return uri
    raise InputError(
        f"{reference} is not in {' or '.join(map(str, storages))}, and there is no MLflow to ask. "
        "Name the storage that holds it, or set MLFLOW_TRACKING_URI."
    )
