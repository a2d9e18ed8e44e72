"""The Pixel Data element as an array of stored samples (PS3.5 section 8 and annex A.4)."""

from dataclasses import dataclass
from io import BytesIO

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.encaps import generate_fragments

from workloads.cohort.radiograph import codestreams, reasons
from workloads.cohort.radiograph.reasons import Quarantined, quarantine_failures
from workloads.cohort.radiograph.tags import UNDEFINED_LENGTH, DicomFile, PixelData, Tags

ITEM = b"\xfe\xff\x00\xe0"
ENCAPSULATED_UNCOMPRESSED = "1.2.840.10008.1.2.1.98"
LOSSY_SYNTAXES = {uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K}
RLE_HEADER_BYTES = 64


@dataclass(frozen=True)
class Samples:
    array: np.ndarray  # rows x columns, or rows x columns x 3; spare bits are as the file had them
    bits: int
    signed: bool
    coding: str


@dataclass(frozen=True)
class Layout:
    rows: int
    columns: int
    channels: int
    sample_bytes: int
    bits: int
    signed: bool

    @property
    def size(self) -> int:
        return self.rows * self.columns * self.channels * self.sample_bytes


def read_samples(file: DicomFile) -> Samples:
    tags, element = file.tags, file.pixel_data
    if element is None:
        raise Quarantined(reasons.NO_PIXELS)
    layout = _layout(tags)
    value = memoryview(element.file)[element.start :][: element.length]
    if element.length != UNDEFINED_LENGTH and len(value) < element.length:
        raise Quarantined(reasons.CUT_SHORT)
    encapsulated = element.length == UNDEFINED_LENGTH or (value[:4] == ITEM and len(value) != layout.size)
    if not encapsulated:
        return Samples(_native(value, element, layout, tags), layout.bits, layout.signed, "uncompressed")
    frame = _frame(element)
    if frame.startswith(codestreams.STARTS):
        return _decoded(frame, layout, lossy=file.transfer_syntax in LOSSY_SYNTAXES)
    if frame[:8] == np.array([layout.channels * layout.sample_bytes, RLE_HEADER_BYTES], "<u4").tobytes():
        return Samples(_run_length(frame, layout), layout.bits, layout.signed, "RLE")
    if file.transfer_syntax == ENCAPSULATED_UNCOMPRESSED:
        return Samples(_native(memoryview(frame), element, layout, tags), layout.bits, layout.signed, "uncompressed")
    raise Quarantined(reasons.UNKNOWN_CODING if frame else reasons.CUT_SHORT)


def _layout(tags: Tags) -> Layout:
    rows, columns, channels = tags.word("Rows"), tags.word("Columns"), tags.word("SamplesPerPixel", 1)
    allocated = tags.word("BitsAllocated")
    if not (rows and columns and allocated):
        raise Quarantined(reasons.BAD_HEADER)
    codestreams.require_sane_size(rows, columns)
    if channels not in (1, 3) or allocated not in (*range(8, 17), 32):
        raise Quarantined(reasons.UNKNOWN_CODING)
    bits, signed = min(tags.word("BitsStored") or allocated, allocated), tags.word("PixelRepresentation") == 1
    return Layout(rows, columns, channels, (allocated + 7) // 8, bits, signed)


def _native(value: memoryview, element: PixelData, layout: Layout, tags: Tags) -> np.ndarray:
    rows, columns, width = layout.rows, layout.columns, layout.sample_bytes
    if not element.little_endian and element.in_words and width == 1:
        value = np.frombuffer(value, "u2", len(value) // 2).byteswap().view("u1").data
    order = "<" if element.little_endian else ">"
    flat = np.require(np.frombuffer(value, f"{order}u{width}", len(value) // width), f"=u{width}", ["ALIGNED"])
    is_422 = tags.term("PhotometricInterpretation").endswith("_422") and columns % 2 == 0
    halved = is_422 and layout.channels == 3 and len(value) < layout.size
    count = rows * columns * (2 if halved else layout.channels)
    if len(flat) < count or not _rest_is_padding(flat, count, rows):
        raise Quarantined(reasons.WRONG_SIZE)
    if halved:  # each pair of pixels is Y, Y, Cb, Cr
        return flat[:count].reshape(-1, 4)[:, [0, 2, 3, 1, 2, 3]].reshape(rows, columns, 3)
    return _shaped(flat[:count], layout, planar=tags.word("PlanarConfiguration") == 1)


def _rest_is_padding(flat: np.ndarray, count: int, rows: int) -> bool:
    """Whether the samples beyond `count` are spare, and no sign of a wrong height or width."""
    spare, declared, implied = flat[count:], count // rows, len(flat) // rows
    if len(spare) <= 1:
        return True
    if rows == 1 or (len(spare) >= declared and spare.any()):
        return False
    # At the true width each row resembles the next; at any other the picture is sheared.
    return implied == declared or _roughness(flat[:count], declared) < _roughness(flat[:count], implied)


def _roughness(flat: np.ndarray, row_length: int) -> float:
    above, below = flat[:-row_length], flat[row_length:]
    return float(np.mean(np.maximum(above, below) - np.minimum(above, below))) if len(above) else 0.0


def _shaped(flat: np.ndarray, layout: Layout, planar: bool) -> np.ndarray:
    if layout.channels == 1:
        return flat.reshape(layout.rows, layout.columns)
    if planar:
        return np.moveaxis(flat.reshape(3, layout.rows, layout.columns), 0, -1)
    return flat.reshape(layout.rows, layout.columns, 3)


def _frame(element: PixelData) -> bytes:
    stream = BytesIO(element.file)
    stream.seek(element.start)
    with quarantine_failures(reasons.BAD_PIXELS):
        fragments = list(generate_fragments(stream))
    # The first item is the offset table, though a few writers leave it out.
    has_table = bool(fragments) and not fragments[0].startswith(codestreams.STARTS)
    return b"".join(fragments[has_table:])


def _decoded(frame: bytes, layout: Layout, lossy: bool) -> Samples:
    stream = codestreams.describe(frame)
    if (stream.rows, stream.columns) != (layout.rows, layout.columns):
        raise Quarantined(reasons.WRONG_SIZE)
    array = codestreams.decode(stream)
    # Only JPEG 2000 can state a sign of its own, and where it does it holds (PS3.5 8.2.4).
    signed, bits = layout.signed or array.dtype.kind == "i", min(layout.bits, 8 * array.itemsize)
    if stream.coding == "JPEG" or stream.components == 3:  # neither can carry an overlay in spare bits
        bits = stream.precision
    elif lossy and stream.precision > bits:
        array = _without_overshoot(array, bits)
    return Samples(array.view(f"u{array.itemsize}"), bits, signed, stream.coding)


def _without_overshoot(array: np.ndarray, bits: int) -> np.ndarray:
    """Lossy coding can lift white just past BitsStored, where masking would turn it black."""
    low = -(1 << bits - 1) if array.dtype.kind == "i" else 0
    high = low + (1 << bits) - 1
    return np.clip(array, low, high) if array.max() <= high + (1 << bits) // 4 else array


def _run_length(frame: bytes, layout: Layout) -> np.ndarray:
    """A segment holds one byte of every pixel, the most significant first (PS3.5 annex G)."""
    count, pixels = layout.channels * layout.sample_bytes, layout.rows * layout.columns
    if len(frame) < RLE_HEADER_BYTES:
        raise Quarantined(reasons.CUT_SHORT)
    starts = np.frombuffer(frame, "<u4", count, offset=4).tolist()
    planes = np.empty((layout.channels, pixels, layout.sample_bytes), np.uint8)
    for number, (start, end) in enumerate(zip(starts, [*starts[1:], len(frame)], strict=True)):
        with quarantine_failures(reasons.BAD_PIXELS):
            segment = imagecodecs.packbits_decode(frame[start:end], out=pixels + 1)
        if len(segment) < pixels:
            raise Quarantined(reasons.CUT_SHORT)
        channel, byte = divmod(number, layout.sample_bytes)
        planes[channel, :, -1 - byte] = np.frombuffer(segment, np.uint8, pixels)
    return _shaped(planes.view(f"<u{layout.sample_bytes}"), layout, planar=True)
