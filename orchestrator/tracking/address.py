"""Where MLflow's records are. This imports no MLflow."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from workloads.errors import Damaged, InputError
from workloads.storage import Location

SQLITE = "sqlite:///"
DATABRICKS, SAGEMAKER = "databricks", "arn:"  # how the only addresses without :// begin


def tracking_uri(given: str | None, storage: Location) -> str:
    if uri := given or os.environ.get("MLFLOW_TRACKING_URI"):
        if not ("://" in uri or uri == DATABRICKS or uri.startswith(SAGEMAKER)):
            raise InputError(
                f"tracking.uri: {uri!r} is no address. Give https://host, sqlite:///path/mlflow.db, "
                "databricks, or the ARN of a SageMaker server."
            )
        return uri
    if not storage.is_local:
        raise InputError(
            f"MLflow's own database cannot live in {storage}. Set tracking.uri to a tracking server, "
            "or on one machine to sqlite:///mlflow.db."
        )
    return embedded_uri(storage)


def uri_beside(recorded_at: str | None, storage: Location) -> str:
    """Where to record more about a finished run. Its own URI has lost its password, and its storage may have moved."""
    if str(recorded_at).startswith(SQLITE) and storage.is_local and database_file(embedded_uri(storage)).exists():
        return embedded_uri(storage)
    # The shell's address may be another team's server, which should not get this run's pictures.
    in_shell = without_password(os.environ.get("MLFLOW_TRACKING_URI", ""))
    return tracking_uri(None if in_shell == recorded_at else recorded_at, storage)


def embedded_uri(storage: Location) -> str:
    # SQLAlchemy reads % and ? in the path as URL syntax.
    return SQLITE + (storage / "mlflow" / "mlflow.db").path.replace("%", quote("%")).replace("?", quote("?"))


def database_file(sqlite_uri: str) -> Path:
    return Path(unquote(sqlite_uri.removeprefix(SQLITE))).absolute()


def require_sound_database(uri: str) -> None:
    """MLflow would try a damaged file again and again, for over a minute. Opening it shows if it was cut short."""
    if uri.startswith(SQLITE) and (file := database_file(uri)).is_file():
        try:
            with closing(sqlite3.connect(file, timeout=30)) as database:
                database.execute("PRAGMA schema_version")
        except sqlite3.OperationalError:
            pass  # busy, or read-only
        except sqlite3.DatabaseError as error:
            raise Damaged(
                f"{file} is damaged. Restore it from a backup, or move it away: "
                "the command that made a run then records it again, without training."
            ) from error


def without_password(uri: str) -> str:
    parts = urlsplit(uri)
    return uri.replace(f":{parts.password}@", "@", 1) if parts.password else uri
