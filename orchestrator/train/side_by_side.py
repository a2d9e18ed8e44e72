"""Independent runs that fill the cluster together. Each has a thread of the driver and a fit of its own."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from orchestrator.cluster import runtime
from orchestrator.console import Advance, progress

log = logging.getLogger(__name__)

GRACE_SECONDS = 20  # within the 30 that Kubernetes and Slurm allow after SIGTERM
T = TypeVar("T")


@dataclass(frozen=True)
class Slot:
    """A run's place among the others."""

    name: str
    runs: int  # that share the cluster
    advance: Advance
    stop: threading.Event


SLOT = ContextVar[Slot | None]("slot", default=None)


def side_by_side(tasks: Sequence[tuple[str, Callable[[], T]]], at_once: int) -> list[T]:
    """The named tasks' results, in order. After a failure or Ctrl-C, the others stop at a checkpoint."""
    runtime.connect()  # Ray's processes would end with the thread that started them
    stop, turns, waiting = threading.Event(), threading.Lock(), list(enumerate(tasks))
    results: dict[int, T] = {}
    failures: list[BaseException] = []

    def work(advance: Advance) -> None:
        while not stop.is_set():
            with turns:
                if not waiting:
                    return
                number, (name, task) = waiting.pop(0)
            log.info("Run %d of %d: %s", number + 1, len(tasks), name)
            SLOT.set(Slot(f"Run {number + 1}", len(tasks), advance, stop))
            try:
                results[number] = task()
            except BaseException as error:
                failures.append(error)
                stop.set()

    with progress() as advance:
        threads = [in_background(partial(work, advance)) for _ in range(at_once)]
        try:
            while wait(threads, 1).not_done and not stop.is_set():
                pass
        finally:
            stop.set()
            wait(threads, GRACE_SECONDS + 5)
    if failures:
        raise failures[0]
    return [results[number] for number in range(len(tasks))]


def in_background(function: Callable[[], T]) -> Future[T]:
    """On a daemon thread, which Ctrl-C need not wait for, and where Ray installs no handler that exits with 0."""
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future
