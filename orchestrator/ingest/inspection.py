"""What ingest makes of single files, with no study, cohort or Ray."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

import imagecodecs

from workloads.cohort import radiograph
from workloads.cohort.isolation import Child, file_bytes, read_or_die
from workloads.cohort.radiograph import Header, ReadOptions, Rejected
from workloads.cohort.radiograph.content import is_accepted
from workloads.cohort.sources import Source
from workloads.storage import Location

WHITE = 2**16 - 1


@dataclass(frozen=True)
class Inspection:
    path: str
    status: Literal["kept", "skipped", "quarantined"]
    reason: str | None = None
    header: Header | None = None
    steps: tuple[str, ...] = ()
    png: str | None = None


def inspect_sources(
    sources: Sequence[Source], options: ReadOptions, accept: Sequence[str], pngs: Location | None
) -> Iterator[Inspection]:
    """Files are decoded in a child process, so that a decoder's crash costs only that file."""
    seen: set[str] = set()
    with closing(Child()) as child:
        for source in sources:
            try:
                result, png = child.call(_decode, source, options, is_accepted(source.path, accept), bool(pngs))
            except Rejected as rejected:
                result, png = Inspection(source.path, rejected.status, rejected.reason), None
            if result.status == "kept" and result.header and (uid := result.header.sop_uid):
                if uid in seen:
                    result, png = Inspection(source.path, "skipped", radiograph.COPY), None
                seen.add(uid)
            yield replace(result, png=_save(png, source, pngs)) if png and pngs else result


def _decode(source: Source, options: ReadOptions, accepted: bool, draw: bool) -> tuple[Inspection, bytes | None]:
    """A picture that the check refuses is drawn too, so that a user can judge it."""
    image = read_or_die(file_bytes(source.location, source.size), replace(options, accept=True))
    result = Inspection(source.path, "kept", None, image.header, image.steps)
    if image.header.doubt and not accepted:
        result = replace(result, status="skipped", reason=image.header.doubt)
    elif image.header.format == "dicom" and image.header.patient_id is None:
        result = replace(result, status="quarantined", reason=radiograph.NO_PATIENT)
    if not draw:
        return result, None
    # Twelve bits in sixteen look black in a viewer. A whole factor brightens them and loses nothing.
    return result, bytes(imagecodecs.png_encode(image.pixels * (WHITE // int(image.pixels.max())), level=1))


def _save(png: bytes, source: Source, folder: Location) -> str:
    target = folder / f"{source.own_name}.png"
    target.write_bytes(png)
    return target.uri
