"""A folder's checksums, written before the file that marks it finished and compared whenever it is reused."""

from collections.abc import Iterable

import xxhash

from workloads.errors import Damaged
from workloads.storage import Location

CHECKSUMS = "checksums.json"


def checksum(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def write_checksums(folder: Location, names: Iterable[str]) -> None:
    (folder / CHECKSUMS).write_json({name: checksum((folder / name).read_bytes()) for name in names})


def read_checksums(folder: Location) -> dict[str, str]:
    """By file name. There are none if they were never written, or are themselves damaged."""
    try:
        return (folder / CHECKSUMS).read_json()
    except (FileNotFoundError, Damaged):
        return {}


def first_damaged(folder: Location) -> Location | None:
    """A file that is missing, or is not as it was written."""
    for name, expected in read_checksums(folder).items():
        if not (file := folder / name).exists() or checksum(file.read_bytes()) != expected:
            return file
    return None
