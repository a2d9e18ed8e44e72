"""Read a file so that a decoder which crashes or hangs costs only that file."""

import errno
import faulthandler
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar

from workloads.cohort import radiograph
from workloads.cohort.radiograph import Quarantined, Radiograph, ReadOptions
from workloads.cohort.radiograph.reasons import CRASHED, INTERRUPTED, quarantine_failures
from workloads.errors import CxrError
from workloads.storage import Location

MAX_SECONDS_A_FILE = 300
# The watchdog's exit code, and the signals of faulty code. Any other death, such as a kill, came from outside.
DECODERS_FAULT = (1, -signal.SIGSEGV, -signal.SIGBUS, -signal.SIGABRT, -signal.SIGFPE, -signal.SIGILL)

BACKOFF_SECONDS = (0.5, 1, 2, 4)  # between attempts to read a file

Item = TypeVar("Item")
Result = TypeVar("Result")


class Died(Quarantined):
    """The process ended in the middle of a call."""


class ReadFailed(CxrError):
    """The disk, the network or the machine failed. Only `path` names the file, and it is for the private folder."""

    def __init__(self, cause: str, path: str = "") -> None:
        super().__init__(cause)
        self.path = path


class Child:
    """A process that takes one call at a time. It starts with the first, and is replaced when it dies.

    A process pool would not say how its child died, and waits for ever for one that died while answering.
    """

    def __init__(self) -> None:
        self._running: tuple[BaseProcess, Connection] | None = None
        self._closed = False

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Raises `Died` only if the call also kills a process that has taken no other."""
        if self._running:
            with suppress(Died):
                return self._call_once(function, *arguments)
        return self._call_once(function, *arguments)

    def _call_once(self, function: Callable[..., Result], *arguments: object) -> Result:
        process, pipe = self._running = self._running or _start()
        if self._closed:
            process.kill()
        try:
            pipe.send((function, arguments))
            result, error = pipe.recv()
        except (EOFError, OSError):
            self._running = None
            process.join()
            if self._closed:
                raise CancelledError from None
            raise Died(CRASHED if process.exitcode in DECODERS_FAULT else INTERRUPTED) from None
        if error:
            raise error
        return result

    def close(self) -> None:
        """End it for good, even in the middle of another thread's call."""
        self._closed = True
        if running := self._running:
            running[0].kill()
            running[0].join()


def share_out(
    children: Sequence[Child], task: Callable[[Child, Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """Each task's result as it ends, from a thread for each child. Stopping early closes the children."""
    idle: SimpleQueue[Child] = SimpleQueue()
    for child in children:
        idle.put(child)

    def in_turn(item: Item) -> Result:
        child = idle.get()
        try:
            return task(child, item)
        finally:
            idle.put(child)

    with ThreadPoolExecutor(len(children)) as threads:
        try:
            for done in as_completed([threads.submit(in_turn, item) for item in items]):
                yield done.result()
        except BaseException:  # or Ctrl-C would wait for a decoder that hangs
            threads.shutdown(wait=False, cancel_futures=True)
            for child in children:
                child.close()
            raise


def file_bytes(file: Location, size: int, read: Callable[[], bytes] | None = None) -> bytes:
    """A forbidden file or a broken link is quarantined. Any other error is retried, and then raises `ReadFailed`."""
    if size > radiograph.MAX_FILE_BYTES:
        raise Quarantined(radiograph.FILE_TOO_LARGE)
    for pause in (*BACKOFF_SECONDS, 0):
        try:
            return read() if read else file.read_bytes()
        except OSError as error:
            if isinstance(error, PermissionError) or (not size and error.errno in (errno.ENOENT, errno.ELOOP)):
                raise Quarantined(radiograph.UNREADABLE) from None
            cause = os.strerror(error.errno) if error.errno else "the object store did not send it"
        time.sleep(pause)
    raise ReadFailed(f"reading a file failed {len(BACKOFF_SECONDS) + 1} times: {cause}")


def read_or_die(data: bytes, options: ReadOptions) -> Radiograph:
    """`read_radiograph` for a process that can be spared: it ends if the decoder hangs."""
    with Path(os.devnull).open("w") as nowhere:
        # The only watchdog that can end a decoder which holds the interpreter's lock.
        faulthandler.dump_traceback_later(MAX_SECONDS_A_FILE, exit=True, file=nowhere)
        try:
            with quarantine_failures(INTERRUPTED):  # OpenCV has an error of its own for lack of memory
                return radiograph.read_radiograph(data, options)
        finally:
            faulthandler.cancel_dump_traceback_later()


def _start() -> tuple[BaseProcess, Connection]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs,), daemon=True)
    with theirs:
        process.start()
    try:
        ours.recv()
    except EOFError:  # which is no fault of a file
        raise CxrError("a process for reading files could not start, probably for lack of memory") from None
    return process, ours


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        pipe.send("ready")
        while True:
            function, arguments = pipe.recv()
            try:
                pipe.send((function(*arguments), None))
            except Exception as error:
                error.add_note(traceback.format_exc())
                pipe.send((None, error))


def _end_with_parent() -> None:
    """A killed parent's lease is free, so its child must write no more."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
