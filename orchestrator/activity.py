"""How jobs and `cxr clean` keep out of each other's way.

Guarantee: a job finds the storage as a clean has left it, or that clean knows of the job. Each shows itself first, and
only then looks for the other.
"""

import logging
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from orchestrator.lease import is_held, lease
from orchestrator.runs import within
from workloads.errors import is_disk_full
from workloads.storage import Location

log = logging.getLogger(__name__)

JOBS, CLEANING = "launches/jobs", "launches/cleaning"
KEPT = "kept.json"
RESERVE, RESERVE_BYTES = "launches/reserve", 128 * 1024  # given up so that a clean can make its claim on a full disk


@contextmanager
def working(storage: Location) -> Iterator[Callable[[], None]]:
    """A job that may come to need anything in the storage. Call the result once a run that it holds says what."""
    folder = storage / JOBS / uuid.uuid4().hex
    with ExitStack() as stack:
        stack.callback(_forget, folder)
        stack.enter_context(lease(folder, "this job"))
        if is_held(storage / CLEANING):
            log.warning("`cxr clean` is working on this storage. Waiting for it to finish.")
            while is_held(storage / CLEANING):
                time.sleep(0.5)
        if storage.is_local and not (storage / RESERVE).exists():
            (storage / RESERVE).write_bytes(os.urandom(RESERVE_BYTES))
        yield stack.close


@contextmanager
def cleaning(storage: Location) -> Iterator[bool]:
    """Hold new jobs back. Yields whether any that is `working` came first."""
    with ExitStack() as stack:
        try:
            stack.enter_context(lease(storage / CLEANING, "cleaning this storage"))
        except OSError as error:
            if not is_disk_full(error):
                raise
            (storage / RESERVE).delete()
            stack.enter_context(lease(storage / CLEANING, "cleaning this storage"))
        for folder in _jobs(storage):
            if not is_held(folder):
                _forget(folder)
        yield is_busy(storage)


def is_busy(storage: Location) -> bool:
    return any(map(is_held, _jobs(storage)))


def keep_for(search: Location, places: Iterable[Location]) -> None:
    """Name the stages and cohorts of a search that outlive `cxr clean`."""
    (search / KEPT).write_json(sorted({within(search.parent.parent, place) for place in places}))


def _jobs(storage: Location) -> set[Location]:
    """Those that have made their claim. Any other will see the clean."""
    paths = (file.path.split("/") for file in (storage / JOBS).files())
    return {storage / JOBS / parts[0] for parts in paths if parts[-1].isdecimal()}


def _forget(folder: Location) -> None:
    with suppress(OSError):  # someone is looking whether it is held
        folder.delete()
