"""JPEG, JPEG-LS and JPEG 2000 codestreams, known by their content: transfer syntaxes get mislabelled."""

import logging
import re
import struct
import sys
import threading
from dataclasses import dataclass
from functools import partial
from typing import Literal

import imagecodecs
import numpy as np

from workloads.cohort.radiograph import reasons
from workloads.cohort.radiograph.limits import MAX_PIXELS
from workloads.cohort.radiograph.reasons import Quarantined, quarantine_failures

Coding = Literal["JPEG", "JPEG Lossless", "JPEG-LS", "JPEG 2000", "HTJ2K"]

JPEG_START = b"\xff\xd8\xff"
J2K_START = b"\xff\x4f\xff\x51"
JP2_START = b"\0\0\0\x0cjP  "
STARTS = (JPEG_START, J2K_START, JP2_START)
END_MARKER = b"\xff\xd9"
FILLER = bytes(range(1, 128))
TILE_PART = b"\xff\x90"
HIGH_THROUGHPUT = 0x4000  # in Rsiz
SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
START_OF_SCAN = 0xDA
FRAME_MARKERS: dict[int, Coding] = {
    **dict.fromkeys((0xC0, 0xC1, 0xC2, 0xC9, 0xCA), "JPEG"),
    0xC3: "JPEG Lossless",
    0xF7: "JPEG-LS",
}

logging.getLogger("imagecodecs").disabled = True  # libpng's warnings quote names from the file
_unraisable_hook = threading.Lock()


@dataclass(frozen=True)
class Codestream:
    """A whole codestream, and what its own header says."""

    data: bytes
    coding: Coding
    rows: int
    columns: int
    components: int
    precision: int


def require_sane_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_PIXELS:
        raise Quarantined(reasons.TOO_MANY_PIXELS)


def describe(data: bytes) -> Codestream:
    """Decoders trust the declared size and make up what is missing, so both are checked before they run."""
    with quarantine_failures(reasons.BAD_PIXELS):
        stream = _describe_jpeg(data) if data.startswith(JPEG_START) else _describe_j2k(data)
    require_sane_size(stream.rows, stream.columns)
    if stream.components not in (1, 3):
        raise Quarantined(reasons.UNKNOWN_CODING)
    return stream


def decode(stream: Codestream) -> np.ndarray:
    """Rows x columns, or rows x columns x 3 in whichever colour space the encoder used."""
    with quarantine_failures(reasons.BAD_PIXELS):
        match stream.coding:
            case "JPEG" | "JPEG Lossless":
                samples = _decode_jpeg(stream)
            case "JPEG-LS":
                samples = imagecodecs.jpegls_decode(stream.data)
            case "HTJ2K":
                samples = _decode_htj2k(stream)
            case "JPEG 2000":
                samples = imagecodecs.jpeg2k_decode(stream.data, planar=False, numthreads=1)
    if samples.shape[:2] != (stream.rows, stream.columns):
        raise Quarantined(reasons.WRONG_SIZE)
    return samples


def _decode_jpeg(stream: Codestream) -> np.ndarray:
    # The same space in and out turns off libjpeg's conversion, which rests on a guess.
    space = "RGB" if stream.components == 3 else None
    decoded = partial(imagecodecs.jpeg8_decode, colorspace=space, outcolorspace=space)
    samples = decoded(stream.data)
    # When a scan ends early, libjpeg silently fills the rest with mid-grey. A picture may end so too,
    # but then further bytes in the scan change nothing.
    if (samples[-1] == 1 << stream.precision - 1).all():
        longer = stream.data[: stream.data.rindex(END_MARKER)] + FILLER + END_MARKER
        if not np.array_equal(samples, decoded(longer)):
            raise Quarantined(reasons.CUT_SHORT)
    return samples


def _decode_htj2k(stream: Codestream) -> np.ndarray:
    """On a damaged block imagecodecs tells only the unraisable hook, and returns part of a picture."""
    failures: list[object] = []
    with _unraisable_hook:
        usual, sys.unraisablehook = sys.unraisablehook, failures.append
        try:
            samples = imagecodecs.htj2k_decode(stream.data, planar=False)
        finally:
            sys.unraisablehook = usual
    if failures:
        raise Quarantined(reasons.BAD_PIXELS)
    return samples


def _describe_jpeg(data: bytes) -> Codestream:
    """Walks from segment to segment, since a thumbnail inside one has markers of its own."""
    stream, position = None, 2
    while segment := SEGMENT.search(data, position):
        marker = segment[1][0]
        position = segment.start(2) + int.from_bytes(segment[2])
        if marker in FRAME_MARKERS and stream is None and position <= len(data):
            precision, rows, columns, components = struct.unpack_from(">BHHB", data, segment.end())
            stream = Codestream(data, FRAME_MARKERS[marker], rows, columns, components, precision)
        if marker == START_OF_SCAN:
            break
    if data.rfind(END_MARKER, position) < 0:
        raise Quarantined(reasons.CUT_SHORT)
    if stream is None:
        raise Quarantined(reasons.UNKNOWN_CODING)
    return stream


def _describe_j2k(data: bytes) -> Codestream:
    # A JP2 wrapper is dropped: in DICOM the tags, and not its boxes, say what the samples mean.
    data = data[data.index(J2K_START) :]
    if not _reaches_its_end(data):
        raise Quarantined(reasons.CUT_SHORT)
    profile, right, bottom, left, top, components, depth = struct.unpack_from(">6xH4I16xHB", data)
    coding: Coding = "HTJ2K" if profile & HIGH_THROUGHPUT else "JPEG 2000"
    return Codestream(data, coding, abs(bottom - top), abs(right - left), components, (depth & 0x7F) + 1)


def _reaches_its_end(j2k: bytes) -> bool:
    """Whether the stated lengths of the header's segments and the tile parts lead to an end marker."""
    position = 2
    while j2k.startswith(b"\xff", position) and not j2k.startswith(END_MARKER, position):
        if not j2k.startswith(TILE_PART, position):
            position += 2 + int.from_bytes(j2k[position + 2 : position + 4])
        elif length := int.from_bytes(j2k[position + 6 : position + 10]):
            position += length
        else:  # the last part need not state its length
            break
    return j2k.find(END_MARKER, position) >= 0
