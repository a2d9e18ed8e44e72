"""A storage that was moved or copied takes MLflow's pictures and reports with it."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.request import url2pathname

from orchestrator.tracking.address import SQLITE, database_file

# MLflow keeps absolute addresses in these, and has no call that changes them.
COLUMNS = (("experiments", "artifact_location"), ("runs", "artifact_uri"), ("model_versions", "storage_location"))


def artifact_folder(sqlite_uri: str) -> Path:
    return database_file(sqlite_uri).parent / "artifacts"


def follow_move(uri: str) -> None:
    """Point a database at the storage that it lies in. Left alone, a copy would write into the original."""
    if not uri.startswith(SQLITE) or not artifact_folder(uri).is_dir() or not os.access(database_file(uri), os.W_OK):
        return
    here = artifact_folder(uri)
    with closing(sqlite3.connect(database_file(uri), timeout=30)) as database, database:
        query = "SELECT artifact_location FROM experiments WHERE artifact_location LIKE 'file://%/mlflow/artifacts'"
        for before in {place for (place,) in database.execute(query)} - {here.as_uri()}:
            for table, column in COLUMNS:
                _replace_start(database, table, column, before, here.as_uri())
            storage = Path(url2pathname(before.removeprefix("file://"))).parents[1]
            _replace_start(database, "tags", "value", f"{storage}/", f"{here.parents[1]}/")  # each run's own folder


def _replace_start(database: sqlite3.Connection, table: str, column: str, old: str, new: str) -> None:
    database.execute(
        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) WHERE instr({column}, :old) = 1",
        {"old": old, "new": new},
    )
