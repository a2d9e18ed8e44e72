"""The files that a user names on the command line, as files, folders or s3:// addresses."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from workloads.errors import InputError
from workloads.fingerprint import fingerprint
from workloads.storage import Location, file_name


@dataclass(frozen=True)
class Source:
    path: str  # as the user would write it
    location: Location
    size: int
    modified_ns: int

    @property
    def own_name(self) -> str:
        """For what is made from it. It carries a digest of the path and the file, since every disc has an IM000001."""
        stem = file_name(self.location.name.replace(".", "_")[:40])
        return f"{stem}-{fingerprint(self.location.uri, self.size, self.modified_ns)[:12]}"


def find_sources(places: Sequence[str]) -> list[Source]:
    """The files that `places` name, each once. Within a folder the shortest names come first.

    A copy is usually named "copy of x" or "x (1)", so this order keeps the original.
    """
    sources: dict[Location, Source] = {}
    for place in places:
        for source in sorted(_files(place), key=lambda source: len(source.location.name)):
            sources.setdefault(source.location, source)
    return list(sources.values())


def _files(place: str) -> list[Source]:
    location = Location.of(place)
    if not location.exists():
        raise InputError(f"{place} does not exist. Name a file, a folder or an s3:// address.")
    if location.is_local and Path(location.uri).is_file():
        status = Path(location.uri).stat()
        return [Source(place, location, status.st_size, status.st_ctime_ns)]
    if not location.is_local and (found := location.filesystem.get_file_info(location.path)).is_file:
        return [Source(place, location, found.size, found.mtime_ns)]
    if not (entries := location.files()):
        raise InputError(f"{place} holds no files. Name a file, or a folder of them.")
    folder = place.rstrip("/")
    return [Source(f"{folder}/{each.path}", location / each.path, each.size, each.modified_ns) for each in entries]
