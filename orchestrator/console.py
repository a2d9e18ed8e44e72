"""Logs and progress bars. Both go to stderr, so that stdout holds only the result."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.logging import RichHandler
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

# No markup or emoji codes: a centre called "[red]" or ":x:" is text.
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False)
stdout = Console(markup=False, emoji=False, highlight=False)

SECONDS_BETWEEN_LINES = 15
TIME = "%H:%M:%S"  # begins each line of a job's log, which Ray does not stamp

Advance = Callable[[str, int, int, str], None]
"""Called with a task's name, the work done, the total, and a note."""


def start_logging() -> None:
    handler: logging.Handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", TIME))
    if stderr.is_terminal:
        handler = RichHandler(console=stderr, show_time=False, show_level=False, show_path=False)
        handler.highlighter = None  # type: ignore[assignment]
    for package in "orchestrator", "workloads":
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)


@contextmanager
def progress() -> Iterator[Advance]:
    """A bar for each task on a terminal; in a job's log, a line now and then."""
    if not stderr.is_terminal:
        yield _lines()
        return
    name, note = (TextColumn(field, markup=False) for field in ("{task.description:<14}", "{task.fields[note]}"))
    with Progress(name, BarColumn(24), MofNCompleteColumn(), TimeElapsedColumn(), note, console=stderr) as bars:
        tasks = {}

        def advance(task: str, done: int, total: int, note: str) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task, note=note)
            bars.update(tasks[task], completed=done, total=total, note=note)

        yield advance


def _lines() -> Advance:
    shown: dict[str, tuple[float, int]] = {}

    def advance(task: str, done: int, total: int, note: str) -> None:
        when, before = shown.get(task, (-SECONDS_BETWEEN_LINES, -1))
        if done != before and (done == total or time.monotonic() - when >= SECONDS_BETWEEN_LINES):
            shown[task] = time.monotonic(), done
            stderr.print(f"{time.strftime(TIME)} {task}: {done}/{total} {note}".rstrip(), soft_wrap=True)

    return advance
