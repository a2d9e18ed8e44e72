"""A bounded folder in which a node keeps what it has read from remote storage."""

import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from workloads.errors import InputError
from workloads.fingerprint import fingerprint

DEFAULT_GB = 50
RESERVED_SHARE = 0.1  # of the disk, which Ray and checkpoints need more
BUCKETS = 256  # each keeps to its own share of the bound, so processes need no lock and no common count


def cached(key: str, fetch: Callable[[], bytes]) -> bytes:
    """What `fetch` returns, which must never change for this key. A full or unwritable disk only slows it."""
    name = fingerprint(key)
    file = _folder() / name[:2] / name
    with suppress(OSError):
        if data := file.read_bytes():  # a power cut can leave an empty file
            return data
    data = fetch()
    with suppress(OSError):
        _keep(file, data)
    return data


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
    file.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.parent.mkdir(exist_ok=True)
    disk = os.statvfs(file.parent)
    room = _bound() / BUCKETS - len(data)
    if room < 0 or disk.f_bavail < disk.f_blocks * RESERVED_SHARE:
        return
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
