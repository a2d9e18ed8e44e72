"""A storage that was moved or copied takes MLflow's pictures and reports with it."""

import os
import re
import sqlite3
from contextlib import closing
from itertools import product
from pathlib import Path
from urllib.request import url2pathname

from mlflow import MlflowClient
from mlflow.entities import ViewType

from orchestrator.tracking.address import SQLITE, database_file, require_sound_database

OWN_ARTIFACTS = "file://.*/mlflow/artifacts"
# MLflow keeps absolute addresses in these, and has no call that changes them.
COLUMNS = (("experiments", "artifact_location"), ("runs", "artifact_uri"), ("model_versions", "storage_location"))


def artifact_folder(sqlite_uri: str) -> Path:
    return database_file(sqlite_uri).parent / "artifacts"


def follow_move(uri: str) -> None:
    """Point a database at the storage that it lies in. Left alone, a copy would write into the original."""
    require_sound_database(uri)
    if not uri.startswith(SQLITE) or not artifact_folder(uri).is_dir() or not os.access(database_file(uri), os.W_OK):
        return
    here, client, moved = artifact_folder(uri), MlflowClient(uri), set()
    for experiment in client.search_experiments(ViewType.ALL, max_results=50_000):
        if (before := experiment.artifact_location) == here.as_uri() or not re.fullmatch(OWN_ARTIFACTS, before):
            continue
        storage = f"{Path(url2pathname(before.removeprefix('file://'))).parents[1]}/"
        for run in client.search_runs([experiment.experiment_id], max_results=50_000):
            if (folder := run.data.tags.get("cxr.folder", "")).startswith(storage):
                client.set_tag(run.info.run_id, "cxr.folder", f"{here.parents[1]}/{folder.removeprefix(storage)}")
        moved.add(before)
    with closing(sqlite3.connect(database_file(uri), timeout=30)) as database, database:
        for before, (table, column) in product(moved, COLUMNS):
            _replace_start(database, table, column, before, here.as_uri())


def _replace_start(database: sqlite3.Connection, table: str, column: str, old: str, new: str) -> None:
    database.execute(
        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) WHERE instr({column}, :old) = 1",
        {"old": old, "new": new},
    )
