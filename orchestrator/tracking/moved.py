"""A storage that was moved or copied takes MLflow's pictures and reports with it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from orchestrator.tracking.address import SQLITE, database_file

# MLflow keeps absolute paths in these, and has no call that changes them.
COLUMNS = (("experiments", "artifact_location"), ("runs", "artifact_uri"), ("model_versions", "storage_location"))


def artifact_folder(sqlite_uri: str) -> Path:
    return database_file(sqlite_uri).parent / "artifacts"


def follow_move(uri: str) -> None:
    """Point a database at the artifacts that lie beside it. Left alone, a copy would write into the original's."""
    if not uri.startswith(SQLITE) or not artifact_folder(uri).is_dir():
        return
    here = artifact_folder(uri).as_uri()
    with closing(sqlite3.connect(database_file(uri), timeout=30)) as database, database:
        query = "SELECT artifact_location FROM experiments WHERE artifact_location LIKE 'file://%/mlflow/artifacts'"
        for before in {place for (place,) in database.execute(query)} - {here}:
            for table, column in COLUMNS:
                database.execute(
                    f"UPDATE {table} SET {column} = :here || substr({column}, length(:before) + 1) "
                    f"WHERE instr({column}, :before) = 1",
                    {"here": here, "before": before},
                )
