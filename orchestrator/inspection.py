"""What ingest makes of single files, with no study, cohort or Ray."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import imagecodecs

from workloads.cohort import radiograph
from workloads.cohort.radiograph import Header, Polarity, Rejected, read_radiograph
from workloads.errors import InputError
from workloads.fingerprint import fingerprint
from workloads.storage import Location, file_name

WHITE = 2**16 - 1


@dataclass(frozen=True)
class Source:
    path: str  # as the user would write it
    location: Location
    size: int


@dataclass(frozen=True)
class Inspection:
    path: str
    verdict: Literal["kept", "skipped", "quarantined"]
    reason: str | None = None
    header: Header | None = None
    steps: tuple[str, ...] = ()
    png: str | None = None


def find_sources(places: Sequence[str]) -> list[Source]:
    """The files that `places` name, each once. Within a folder the shortest names come first.

    A copy is usually named "copy of x" or "x (1)", so this order keeps the original.
    """
    sources: dict[Location, Source] = {}
    for place in places:
        for source in sorted(_files(place), key=lambda source: len(source.location.name)):
            sources.setdefault(source.location, source)
    return list(sources.values())


def inspect_sources(
    sources: Sequence[Source], polarity: Polarity | None, pngs: Location | None
) -> Iterator[Inspection]:
    """Files are decoded in a child process, so that a decoder's crash costs only that file's verdict."""
    seen: set[str] = set()
    child = ProcessPoolExecutor(1)
    try:
        for source in sources:
            try:
                result, png = child.submit(_decode, source.path, _read(source), polarity, bool(pngs)).result()
            except Rejected as rejected:
                result, png = Inspection(source.path, rejected.verdict, rejected.reason), None
            except BrokenProcessPool:
                result, png = Inspection(source.path, "quarantined", radiograph.CRASHED), None
                child.shutdown()
                child = ProcessPoolExecutor(1)
            if result.verdict == "kept" and result.header and (uid := result.header.sop_uid):
                if uid in seen:
                    result, png = Inspection(source.path, "skipped", radiograph.COPY), None
                seen.add(uid)
            yield replace(result, png=_save(png, source, pngs)) if png and pngs else result
    finally:
        child.shutdown(cancel_futures=True)


def _files(place: str) -> list[Source]:
    location = Location.of(place)
    if not location.exists():
        raise InputError(f"{place} does not exist. Name a file, a folder or an s3:// address.")
    if location.is_local and Path(location.uri).is_file():
        return [Source(place, location, Path(location.uri).stat().st_size)]
    if not location.is_local and (found := location.filesystem.get_file_info(location.path)).is_file:
        return [Source(place, location, found.size)]
    if not (entries := location.files()):
        raise InputError(f"{place} holds no files. Name a file, or a folder of them.")
    return [Source(f"{place.rstrip('/')}/{each.path}", location / each.path, each.size) for each in entries]


def _read(source: Source) -> bytes:
    if source.size > radiograph.MAX_FILE_BYTES:
        raise radiograph.Quarantined(radiograph.FILE_TOO_LARGE)
    try:
        return source.location.read_bytes()
    except OSError:
        raise radiograph.Quarantined(radiograph.UNREADABLE) from None


def _decode(path: str, data: bytes, polarity: Polarity | None, draw: bool) -> tuple[Inspection, bytes | None]:
    image = read_radiograph(data, polarity)
    result = Inspection(path, "kept", None, image.header, image.steps)
    if image.header.format == "dicom" and image.header.patient_id is None:
        result = replace(result, verdict="quarantined", reason=radiograph.NO_PATIENT)
    if not draw:
        return result, None
    # Twelve bits in sixteen look black in a viewer. A whole factor brightens them and loses nothing.
    return result, bytes(imagecodecs.png_encode(image.pixels * (WHITE // int(image.pixels.max())), level=1))


def _save(png: bytes, source: Source, folder: Location) -> str:
    """The name carries a digest of the whole path, since every disc has its own IM000001."""
    stem = file_name(source.location.name.replace(".", "_")[:40])
    target = folder / f"{stem}-{fingerprint(source.location.uri)[:12]}.png"
    target.write_bytes(png)
    return target.uri
