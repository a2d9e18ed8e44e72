"""Logs and progress bars. Both go to stderr, so that stdout holds only the result."""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from html import escape
from importlib import import_module
from typing import Any

from rich.console import Console
from rich.logging import RichHandler
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

# No markup or emoji codes: a centre called "[red]" or ":x:" is text.
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False)
stdout = Console(markup=False, emoji=False, highlight=False)

SECONDS_BETWEEN_LINES = 15
TIME = "%H:%M:%S"  # begins each line of a job's log, which Ray does not stamp
EVENT = "\x1e"  # begins a line of progress for a Python caller to draw
SECONDS_BETWEEN_EVENTS = 0.2

Advance = Callable[[str, int, int, str], None]
"""Called with a task's name, the work done, the total, and a note."""

_sending_events = False


def send_events() -> None:
    global _sending_events
    _sending_events = True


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
    """A bar for each task on a terminal and in a notebook; in a job's log, a line now and then."""
    if _sending_events or stderr.is_jupyter:
        yield _now_and_then(_send if _sending_events else _notebook_bars(), SECONDS_BETWEEN_EVENTS)
        return
    if not stderr.is_terminal:
        yield _now_and_then(_line, SECONDS_BETWEEN_LINES)
        return
    name, note = (TextColumn(field, markup=False) for field in ("{task.description:<14}", "{task.fields[note]}"))
    with Progress(name, BarColumn(24), MofNCompleteColumn(), TimeElapsedColumn(), note, console=stderr) as bars:
        tasks = {}

        def advance(task: str, done: int, total: int, note: str) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task, note=note)
            bars.update(tasks[task], completed=done, total=total, note=note)

        yield advance


def _now_and_then(show: Advance, seconds: float) -> Advance:
    shown: dict[str, tuple[float, int]] = {}

    def advance(task: str, done: int, total: int, note: str) -> None:
        when, before = shown.get(task, (-seconds, -1))
        if done != before and (done == total or time.monotonic() - when >= seconds):
            shown[task] = time.monotonic(), done
            show(task, done, total, note)

    return advance


def _line(task: str, done: int, total: int, note: str) -> None:
    stderr.print(f"{time.strftime(TIME)} {task}: {done}/{total} {note}".rstrip(), soft_wrap=True)


def _send(task: str, done: int, total: int, note: str) -> None:
    with suppress(BrokenPipeError):  # the caller has gone, and the job is about to be told to stop
        sys.stderr.write(f"{EVENT}{json.dumps([task, done, total, note])}\n")


def _notebook_bars() -> Advance:
    """Plain HTML, since Rich's bars would need widgets."""
    ipython = import_module("IPython.display")
    handles: dict[str, Any] = {}

    def advance(task: str, done: int, total: int, note: str) -> None:
        text = f"{task}: {done}/{total} {note}"
        bar = {"text/plain": text, "text/html": f'<progress value="{done}" max="{total}"></progress> {escape(text)}'}
        if task in handles:
            handles[task].update(bar, raw=True)
        else:
            handles[task] = ipython.DisplayHandle()
            handles[task].display(bar, raw=True)

    return advance
