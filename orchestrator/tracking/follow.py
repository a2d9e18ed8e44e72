"""Keep MLflow up to date beside a job.

Guarantee: a tracking server that is slow or down neither stalls nor fails training.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Protocol

from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from orchestrator.tracking.address import without_password
from workloads.errors import CxrError
from workloads.storage import Location

log = logging.getLogger(__name__)

OUTAGES = (MlflowException, SQLAlchemyError, OSError)
POLL_SECONDS = 3.0
PATIENCE_SECONDS = 60.0  # for a server that is still down when all else is done


class Record(Protocol):
    """Something in the storage, as MLflow shows it."""

    id: str

    def update(self, finished: bool) -> None:
        """Forward what is new. Once the job has `finished`, that is all of it, and the run is closed."""

    def set_status(self, status: str) -> None: ...


class Follower:
    def __init__(self, uri: str, open_record: Callable[[str], Record], folder: Location) -> None:
        self._uri, self._open, self._folder = uri, open_record, folder

    @cached_property
    def _record(self) -> Record:
        return self._open(self._uri)

    @contextmanager
    def following(self) -> Iterator[None]:
        """Forward each epoch from a thread, and close the run with the right status if the job does not finish."""
        stop = threading.Event()
        thread = threading.Thread(target=self._forward, args=(stop,), daemon=True)
        thread.start()
        status = None
        try:
            yield
        except BaseException as error:
            status = "FAILED" if isinstance(error, Exception) else "KILLED"
            raise
        finally:
            stop.set()
            thread.join()
            if status:
                with suppress(*OUTAGES, CxrError):
                    self._record.update(finished=False)
                    self._record.set_status(status)

    def finish(self) -> str:
        """Record whatever MLflow still lacks, and return the run's id."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                self._record.update(finished=True)
                return self._record.id
            except OUTAGES as error:
                if time.monotonic() > deadline:
                    raise CxrError(
                        f"The job finished, and its results are in {self._folder}, but {self._fault(error)} "
                        "Once that is mended, the same command records them without training again."
                    ) from error
                time.sleep(POLL_SECONDS)

    def _forward(self, stop: threading.Event) -> None:
        warned = False
        while True:
            try:
                self._record.update(finished=False)
                warned = False
            except (*OUTAGES, CxrError) as error:
                if not warned:
                    log.warning("%s The job goes on, and MLflow will be caught up.", self._fault(error))
                warned = True
            if stop.wait(POLL_SECONDS):
                return

    def _fault(self, error: Exception) -> str:
        cause = str(error).replace(self._uri, without_password(self._uri))[:300]
        return f"MLflow at {without_password(self._uri)} takes no records ({cause})."
