"""One writer at a time for a folder of the storage, on any disk or object store.

Guarantee: of two processes that both believe they hold a folder, the earlier one stops.

Claims are numbered files that only one process can create, and the highest number holds. A holder renews its own
claim, so a write that arrives late can never displace a successor's.
"""

import logging
import os
import platform
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from workloads.storage import Location

log = logging.getLogger(__name__)

FOLDER = ".lease"
HEARTBEAT_SECONDS = 3.0
EXPIRY_SECONDS = 20.0
DOUBT_SECONDS = 17.0  # without a renewal, after which a holder stops: before anyone may take over
RELEASED = "released"


@contextmanager
def lease(folder: Location, what: str) -> Iterator[None]:
    """Hold `folder`, first waiting for whoever else is working on `what`."""
    waiting = False
    while True:
        with try_lease(folder) as held:
            if held:
                yield
                return
        if not waiting:
            log.warning("Another process is working on %s. Waiting for it to finish.", what)
        waiting = True
        time.sleep(random.uniform(0.1, 0.3 if folder.is_local else 2))


@contextmanager
def try_lease(folder: Location) -> Iterator[bool]:
    """Hold `folder` if nobody else does."""
    claims = folder / FOLDER
    with ExitStack() as stack:
        # A file lock ends with its process, so a holder on this machine need not be waited for once it has died.
        # It cannot replace the claims: on GPFS and some Lustre mounts it keeps out no other machine.
        try:
            machine = stack.enter_context(_file_lock(claims)) if folder.is_local else ""
        except Timeout:
            yield False
            return
        holder = f"{machine} {uuid.uuid4().hex}".encode()
        if claim := _claim(claims, holder, machine):
            stack.enter_context(_renewing(claim, holder))
        yield claim is not None


def is_held(folder: Location) -> bool:
    """Whether anyone holds `folder`. It makes no claim, and works on a storage that can only be read."""
    claims = folder / FOLDER
    if not (numbered := [file for file in claims.files() if file.path.isdecimal()]):
        return False
    last = max(numbered, key=lambda file: int(file.path))
    try:
        if (claims / last.path).read_bytes() == RELEASED.encode():
            return False
        with _file_lock(claims) if folder.is_local else nullcontext("") as machine:
            return not _has_ended(claims / last.path, machine)
    except Timeout:
        return True
    except FileNotFoundError:  # a successor has just cleared it away
        return bool(_numbers(claims))
    except OSError:
        return time.time() - last.modified_ns / 1e9 < EXPIRY_SECONDS


@contextmanager
def _file_lock(claims: Location) -> Iterator[str]:
    """Yields a name for this lock under this kernel."""
    Path(claims.path).mkdir(parents=True, exist_ok=True)
    boot = Path("/proc/sys/kernel/random/boot_id")
    with FileLock(Path(claims.path, "lock"), timeout=0):
        yield boot.read_text().strip() if boot.exists() else platform.node()


def _claim(claims: Location, holder: bytes, machine: str) -> Location | None:
    last = max(_numbers(claims), default=0)
    with suppress(FileNotFoundError):  # a successor has just cleared it away
        if last and not _has_ended(claims / str(last), machine):
            return None
        claim = claims / str(last + 1)
        if claim.create(holder) and _holds(claim, holder):
            for number in _numbers(claims) - {last + 1}:
                (claims / str(number)).delete()
            return claim
    return None


def _has_ended(claim: Location, machine: str) -> bool:
    holder = claim.read_bytes().decode(errors="replace")  # this also refreshes what NFS has cached of its times
    if holder == RELEASED or (machine and holder.startswith(f"{machine} ")):
        return True
    (claim.parent / "now").write_bytes(b"")  # the store's clock, so the nodes' clocks need not agree
    seconds = {file.path: file.modified_ns / 1e9 for file in claim.parent.files()}
    return seconds["now"] - seconds.get(claim.name, seconds["now"]) >= EXPIRY_SECONDS


def _numbers(claims: Location) -> set[int]:
    return {int(file.path) for file in claims.files() if file.path.isdecimal()}


def _holds(claim: Location, holder: bytes) -> bool:
    """The content is read too, since a store without conditional writes lets two processes create one claim."""
    return max(_numbers(claim.parent), default=0) == int(claim.name) and claim.read_bytes() == holder


@contextmanager
def _renewing(claim: Location, holder: bytes) -> Iterator[None]:
    """One thread renews the claim. Another counts the time since, as a renewal may hang."""
    released, doubt = threading.Event(), 0.0

    def renew() -> None:
        nonlocal doubt
        while not released.wait(HEARTBEAT_SECONDS):
            before = doubt
            try:
                if not _holds(claim, holder) and not released.is_set():
                    _stop(f"Another process has taken over {claim.parent.parent}")
                os.utime(claim.path) if claim.is_local else claim.write_bytes(holder)
                doubt -= before
            except OSError as error:
                log.warning("Could not renew the claim on %s: %s", claim.parent.parent, error)

    def count() -> None:
        # In ticks, so that a laptop that slept first looks whether anyone took over.
        nonlocal doubt
        while not released.wait(tick := HEARTBEAT_SECONDS / 6):
            if (doubt := doubt + tick) >= DOUBT_SECONDS:
                _stop(f"The claim on {claim.parent.parent} could not be renewed, so another process may take over")

    threads = [threading.Thread(target=each, daemon=True) for each in (renew, count)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        released.set()
        threads[0].join(HEARTBEAT_SECONDS)
        with suppress(OSError):  # then it expires
            if claim.exists():
                claim.write_bytes(RELEASED.encode())


def _stop(cause: str) -> None:
    log.error("%s. Stopping. The same command resumes the work.", cause)
    os._exit(1)  # any further write could undo the new holder's
