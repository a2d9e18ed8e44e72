"""A bounded folder in which a node keeps what it has read from remote storage."""

import logging
import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from workloads.errors import InputError
from workloads.fingerprint import fingerprint

log = logging.getLogger(__name__)

DEFAULT_GB = 50
RESERVED_SHARE = 0.16  # of the disk: Kubernetes evicts pods when 15% of the one that holds its images is free
BUCKETS = 256  # each keeps to its own share of the bound, so processes need no lock and no common count


def cached(key: str, fetch: Callable[[], bytes]) -> bytes:
    """What `fetch` returns, which must never change for this key. A full or unwritable disk only slows it."""
    name = fingerprint(key)
    file = _folder() / name[:2] / name
    with suppress(OSError):
        if data := file.read_bytes():  # a power cut can leave an empty file
            return data
    data = fetch()
    try:
        _keep(file, data)
    except FileNotFoundError:
        pass  # another process was clearing the same bucket
    except OSError as error:
        _warn_once(_folder(), error.strerror or str(error))
    return data


@cache
def _warn_once(folder: Path, cause: str) -> None:
    log.warning(
        "Cannot keep pictures in %s (%s), so each epoch fetches them again. Set CXR_CACHE to a folder with room.",
        folder,
        cause,
    )


def empty_cache() -> None:
    shutil.rmtree(_folder(), ignore_errors=True)


def _folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("CXR_CACHE") or home / "cxr") / "pixels"


def _bound() -> float:
    given = os.environ.get("CXR_CACHE_GB") or DEFAULT_GB
    try:
        return float(given) * 1e9
    except ValueError:
        raise InputError(f"CXR_CACHE_GB is {given!r}. Give a plain number of gigabytes, such as 50.") from None


def _keep(file: Path, data: bytes) -> None:
    if (room := _bound() / BUCKETS - len(data)) < 0:
        return
    file.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.parent.mkdir(exist_ok=True)
    disk = shutil.disk_usage(file.parent)
    if disk.free < disk.total * RESERVED_SHARE:
        raise OSError(f"under {RESERVED_SHARE:.0%} of its disk is free")
    held = [(entry.stat(), entry.path) for entry in os.scandir(file.parent)]
    for status, path in sorted(held, key=lambda pair: -pair[0].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            Path(path).unlink(missing_ok=True)
    draft = file.with_name(uuid.uuid4().hex)
    try:
        draft.write_bytes(data)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
