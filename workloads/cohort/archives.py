"""The files in a folder or in a ZIP, listed and read in the same way. Nothing is unpacked to disk."""

import zipfile
import zlib
from functools import lru_cache

from workloads.cohort.radiograph import Quarantined
from workloads.errors import InputError
from workloads.storage import Entry, Location

MOST_MEMBERS = 2_000_000
DAMAGED = "damaged inside its ZIP, or packed in a way that is not read; copy the ZIP again, or unpack it"
# What zipfile raises for a damaged member, a password, or a compression method that Python lacks.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, ValueError)

Opened = tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]  # with its members by path


def is_zip(place: Location) -> bool:
    return place.name.lower().endswith(".zip") and place.filesystem.get_file_info(place.path).is_file


def list_files(place: Location) -> list[Entry]:
    """Sorted by path. A member's checksum stands in for its time, so packing it again changes nothing."""
    if not is_zip(place):
        return place.files()
    try:
        _, members = _open(place)
    except ZIP_ERRORS:
        raise InputError(f"{place} is damaged, or is not a ZIP file. Copy it again.") from None
    if len(members) > MOST_MEMBERS or any(member.flag_bits & 1 for member in members.values()):
        raise InputError(f"{place} has a password, or over {MOST_MEMBERS:,} files. Unpack it, and name the folder.")
    files = {name: m for name, m in members.items() if not name.endswith("/") and not name.startswith("__MACOSX/")}
    return [Entry(name, files[name].file_size, files[name].CRC) for name in sorted(files)]


def read_file(place: Location, path: str, first: int | None = None) -> bytes:
    """A listed file, or its `first` bytes. A member never gives more than its listed size."""
    if not is_zip(place):
        if first is None:
            return (place / path).read_bytes()
        with (place / path).reading() as stream:
            return stream.read(first)
    try:
        archive, members = _open(place)
        with archive.open(members[path]) as member:
            return member.read(first or members[path].file_size + 1)
    except ZIP_ERRORS:
        raise Quarantined(DAMAGED) from None


def _open(place: Location) -> Opened:
    found = place.filesystem.get_file_info(place.path)
    return _opened(place, found.size, found.mtime_ns)


@lru_cache(maxsize=8)
def _opened(place: Location, size: int, modified_ns: int) -> Opened:
    """Kept open until it changes, since reading the list of a large archive takes seconds."""
    archive = zipfile.ZipFile(place.path if place.is_local else place.reading())
    # Windows PowerShell writes backslashes, which would hide each patient's folder.
    return archive, {member.filename.replace("\\", "/"): member for member in archive.infolist()}
