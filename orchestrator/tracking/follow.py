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

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from orchestrator.runs import reason_of
from orchestrator.tracking.address import SQLITE, without_password
from orchestrator.tracking.experiment import Entry
from orchestrator.tracking.origin import FAILURE
from workloads.errors import CxrError
from workloads.storage import Location

log = logging.getLogger(__name__)

OUTAGES = (MlflowException, SQLAlchemyError, OSError)
PAUSE_SECONDS = 3.0
HEAD_START_SECONDS = 5.0  # for starting Ray, which making a new database would slow down
PATIENCE_SECONDS = 60.0  # for a server that is still down when all else is done


class Recorder(Protocol):
    """Something in the storage, as MLflow shows it."""

    id: str

    def update(self, finished: bool) -> None:
        """Forward what is new. Once the job has `finished`, that is all of it, and the run is closed."""

    def set_status(self, status: str) -> None: ...


class Follower:
    def __init__(self, uri: str, open_record: Callable[[str], Recorder], folder: Location) -> None:
        self.uri, self._open, self._folder, self._news = uri, open_record, folder, threading.Event()

    @cached_property
    def _record(self) -> Recorder:
        return self._open(self.uri)

    @contextmanager
    def following(self, every: float | None = None) -> Iterator[None]:
        """Forward results from a thread, when woken or `every` so many seconds. Close the run if the job fails."""
        stop = threading.Event()
        thread = threading.Thread(target=self._forward, args=(stop, every), daemon=True)
        thread.start()
        status, reason = None, ""
        try:
            yield
        except BaseException as error:
            status, reason = ("FAILED", reason_of(error)) if isinstance(error, Exception) else ("KILLED", "")
            raise
        finally:
            stop.set()
            self.wake()
            thread.join()
            if status:
                self.close(status, reason)

    def wake(self) -> None:
        """There may be something new to forward."""
        self._news.set()

    def close(self, status: str, reason: str = "") -> None:
        """End a run that did not finish."""
        with suppress(*OUTAGES, CxrError):
            self._record.update(finished=False)
            self._record.set_status(status)
            if reason:
                client = MlflowClient(self.uri)
                entry = Entry(client, client.get_run(self._record.id))
                entry.describe(tags={FAILURE: reason})
                entry.note([f"Failed: {reason}"])

    def finish(self) -> str:
        """Record whatever MLflow still lacks, and return the run's id."""
        deadline = time.monotonic() + (0 if self.uri.startswith(SQLITE) else PATIENCE_SECONDS)
        while True:
            try:
                self._record.update(finished=True)
                return self._record.id
            except OUTAGES as error:
                if time.monotonic() > deadline:
                    raise CxrError(
                        f"The job finished, and its results are in {self._folder}, but {self._fault(error)} "
                        "Once that is fixed, the same command records them without training again."
                    ) from error
                time.sleep(PAUSE_SECONDS)

    def _forward(self, stop: threading.Event, every: float | None) -> None:
        warned = False
        self._news.wait(HEAD_START_SECONDS)
        while True:
            self._news.clear()
            try:
                self._record.update(finished=False)
                warned = False
            except (*OUTAGES, CxrError) as error:
                if not warned:
                    log.warning("%s The job goes on, and MLflow will be caught up.", self._fault(error))
                warned = True
            if not (warned or stop.is_set()):
                self._news.wait(every)
            if stop.wait(PAUSE_SECONDS):
                return

    def _fault(self, error: Exception) -> str:
        cause = str(error).replace(self.uri, without_password(self.uri))[:300]
        return f"MLflow at {without_password(self.uri)} takes no records ({cause})."
