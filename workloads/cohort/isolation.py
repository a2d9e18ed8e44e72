"""Read a file so that a decoder which crashes or hangs costs only that file's verdict."""

import faulthandler
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import TypeVar

from workloads.cohort import radiograph
from workloads.cohort.radiograph import Polarity, Quarantined, Radiograph
from workloads.cohort.radiograph.verdicts import quarantine_failures
from workloads.storage import Location

MAX_SECONDS_A_FILE = 300

Result = TypeVar("Result")


class Child:
    """A process that takes one call at a time. It starts with the first, and is replaced when it dies."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Raises `Quarantined` only if the call also kills a process that has taken no other."""
        while True:
            fresh = self._pool is None
            if self._pool is None:
                self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
                self._pool.submit(_stay_with_parent).result()  # a child that cannot start is no verdict on a file
            try:
                return self._pool.submit(function, *arguments).result()
            except BrokenProcessPool:
                self.close()
                if fresh:
                    raise Quarantined(radiograph.CRASHED) from None

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self._pool = None


def file_bytes(file: Location, size: int) -> bytes:
    if size > radiograph.MAX_FILE_BYTES:
        raise Quarantined(radiograph.FILE_TOO_LARGE)
    try:
        return file.read_bytes()
    except OSError:
        raise Quarantined(radiograph.UNREADABLE) from None


def read_or_die(data: bytes, polarity: Polarity | None) -> Radiograph:
    """`read_radiograph` for a process that can be spared: it ends if the decoder hangs."""
    with Path(os.devnull).open("w") as nowhere:
        # The only watchdog that can end a decoder which holds the interpreter's lock.
        faulthandler.dump_traceback_later(MAX_SECONDS_A_FILE, exit=True, file=nowhere)
        try:
            with quarantine_failures(radiograph.CRASHED):
                return radiograph.read_radiograph(data, polarity)
        finally:
            faulthandler.cancel_dump_traceback_later()


def _stay_with_parent() -> None:
    """A pool's child would otherwise wait for ever for a parent that was killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer
    threading.Thread(target=watch, daemon=True).start()
