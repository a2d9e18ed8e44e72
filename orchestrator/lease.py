"""One writer at a time for a folder of the storage. A holder that dies gives the folder up by itself."""

import logging
import os
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from workloads.storage import Location

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 3.0
EXPIRY_SECONDS = 20.0


@contextmanager
def lease(folder: Location, what: str) -> Iterator[None]:
    """Hold `folder`, first waiting for whoever else is working on `what`."""
    hold = _lock_file if folder.is_local else _claim_object
    with hold(folder, f"Another process is working on {what}. Waiting for it to finish."):
        yield


@contextmanager
def _lock_file(folder: Location, waiting: str) -> Iterator[None]:
    Path(folder.path).mkdir(parents=True, exist_ok=True)
    lock = FileLock(Path(folder.path, ".lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.warning(waiting)
        lock.acquire(poll_interval=0.2)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _claim_object(folder: Location, waiting: str) -> Iterator[None]:
    """Object stores have no locks, but list what was just written: write a claim, and hold if it is alone."""
    claim = folder / ".claims" / uuid.uuid4().hex
    if not _stake(claim):
        log.warning(waiting)
        while not _stake(claim):
            time.sleep(random.uniform(0.5, 2))
    released = threading.Event()
    heart = threading.Thread(target=_renew, args=(claim, released), daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        claim.delete()


def _stake(claim: Location) -> bool:
    claim.write_bytes(b"held")
    written = {entry.path: entry.modified_ns / 1e9 for entry in claim.parent.files()}
    now = written.pop(claim.name)  # the store's clock, so the nodes' clocks need not agree
    if any(now - then < EXPIRY_SECONDS for then in written.values()):
        claim.delete()
        return False
    for expired in written:
        (claim.parent / expired).delete()
    return True


def _renew(claim: Location, released: threading.Event) -> None:
    while not released.wait(HEARTBEAT_SECONDS):
        try:
            if not claim.exists():
                log.error("This process stalled and another took over %s. Stopping.", claim.parent.parent)
                os._exit(1)  # any further write could undo the new holder's
            claim.write_bytes(b"held")
        except OSError as error:
            log.warning("Could not renew the claim on %s: %s", claim.parent.parent, error)
