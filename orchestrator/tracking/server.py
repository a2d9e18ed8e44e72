"""MLflow's own pages on a storage's database, for this machine only."""

import logging
import os
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from mlflow import MlflowClient

from orchestrator.references import USUAL_STORAGES
from orchestrator.study import load_study
from orchestrator.tracking.address import SQLITE, database_file, embedded_uri, tracking_uri, without_password
from orchestrator.tracking.experiment import VIEW_TAG, table_page
from orchestrator.tracking.moved import artifact_folder, follow_move
from workloads.errors import InputError
from workloads.storage import Location

log = logging.getLogger(__name__)

# Neither is needed, and both can call outside addresses.
SWITCHED_OFF = ("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "MLFLOW_ENABLE_AI_GATEWAY")


def find_database(place: Path | None, overrides: Sequence[str] | None) -> str:
    """The URI of the database that a storage, a study file or a .db file stands for."""
    if place is None or not place.is_file():
        candidates = [embedded_uri(Location.of(folder)) for folder in ([place] if place else USUAL_STORAGES)]
    elif place.suffix == ".db":
        candidates = [f"{SQLITE}{place.absolute()}"]
    else:
        study = load_study(place, overrides)
        candidates = [tracking_uri(study.tracking.uri, study.storage)]
    for uri in candidates:
        if not uri.startswith(SQLITE):
            raise InputError(f"This study records to {without_password(uri)}. Open that server instead.")
        if database_file(uri).exists():
            return uri
    raise InputError(f"{database_file(candidates[0])} does not exist. Name the storage of a study that has run.")


def serve(uri: str, port: int) -> NoReturn:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:  # the links would lead to whatever answers there
        raise InputError(
            f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). Give another with --port."
        ) from error
    follow_move(uri)
    client = MlflowClient(uri)
    log.info("MLflow will answer in a few seconds. Ctrl-C stops it.")
    # MLflow's front page leads to its view for language models, so each study gets a link to its runs.
    for experiment in client.search_experiments(filter_string="name != 'Default'"):
        page = table_page(experiment.experiment_id, VIEW_TAG in experiment.tags)
        print(f"{experiment.name}: http://127.0.0.1:{port}/{page}", flush=True)
    command = [
        *(sys.executable, "-m", "mlflow", "server", "--backend-store-uri", uri),
        *("--no-serve-artifacts", "--default-artifact-root", artifact_folder(uri).as_uri()),
        *("--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"),
    ]
    os.execve(sys.executable, command, os.environ | dict.fromkeys(SWITCHED_OFF, "false"))
