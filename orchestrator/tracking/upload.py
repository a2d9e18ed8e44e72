"""Files to a run's artifacts, through the tracking server or straight to the store that it names."""

import os

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
UPLOAD_SECONDS = 600  # the server answers only once it has passed the whole file on


def upload(
    client: MlflowClient, run_id: str, folder: str, path: str | None = None, seconds: int = UPLOAD_SECONDS
) -> None:
    usual = os.environ[TIMEOUT]  # MLflow has no other way to give one call more time
    os.environ[TIMEOUT] = str(max(int(usual), seconds))
    try:
        client.log_artifacts(run_id, folder, path)
    except (MlflowException, OSError):
        raise
    except Exception as error:  # each store's own library raises its own, or is not installed
        raise OSError(f"{type(error).__name__}: {error}") from error
    finally:
        os.environ[TIMEOUT] = usual
