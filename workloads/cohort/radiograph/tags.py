"""A DICOM file's attributes. pydicom finds the elements; values stay raw until they are asked for.

pydicom's own conversion raises, or warns in words that quote the value, on much that hospitals send.
"""

import logging
import math
import re
import threading
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import keyword_dict
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filereader import read_dataset
from pydicom.uid import DeflatedExplicitVRLittleEndian
from pydicom.values import convert_SQ

from workloads.cohort.radiograph import reasons
from workloads.cohort.radiograph.limits import MAX_FILE_BYTES
from workloads.cohort.radiograph.reasons import Quarantined, quarantine_failures

PREAMBLE = 128
PIXEL_DATA = keyword_dict["PixelData"]
UNDEFINED_LENGTH = 0xFFFFFFFF
# A file without a preamble opens with a low element of the meta group or of group 8, in either byte order.
BARE_START = re.compile(rb"[\x02\x08]\0[\0-\x60]\0([A-Z]{2}|..\0\0)|\0\x08\0[\0-\x60][A-Z]{2}", re.DOTALL)
BIG_ENDIAN_GROUP = re.compile(rb"\0[^\0]")
INFLATE_STEP = 4096

logging.getLogger("pydicom").disabled = True  # its lines quote values from the file
_warning_filters = threading.RLock()


@contextmanager
def without_warnings() -> Iterator[None]:
    """Warnings quote values too. Their filters belong to the whole process, hence the lock."""
    with _warning_filters, warnings.catch_warnings(action="ignore"):
        yield


class Tags:
    """A data set's attributes, by keyword or number. What is absent or malformed reads as empty."""

    def __init__(self, dataset: Dataset) -> None:
        # Plain ints hash and compare many times quicker than pydicom's tags.
        self._elements = {int(tag): element for tag, element in dataset.items()}

    def _element(self, key: str | int) -> DataElement | RawDataElement | None:
        return self._elements.get(keyword_dict[key] if isinstance(key, str) else key)

    def _raw(self, key: str | int) -> RawDataElement | None:
        element = self._element(key)
        whole = isinstance(element, RawDataElement) and element.value and len(element.value) == element.length
        return element if whole else None  # type: ignore[return-value]

    def raw(self, key: str | int) -> bytes:
        element = self._raw(key)
        return element.value or b"" if element else b""

    def representation(self, key: str | int) -> str | None:
        """The VR, where the file spells it out."""
        element = self._element(key)
        return element.VR if element else None

    def text(self, key: str) -> str:
        raw = self.raw(key).strip(b" \0")
        if raw.isascii() and b"\x1b" not in raw:
            return raw.decode()
        return _decode(raw, self.raw("SpecificCharacterSet").decode("latin-1").strip(" \0"))

    def term(self, key: str) -> str:
        return self.text(key).upper()

    def numbers(self, key: str) -> list[float]:
        """The values of a decimal or integer string."""
        try:
            numbers = [float(part) for part in self.raw(key).strip(b" \0").replace(b",", b".").split(b"\\")]
        except ValueError:
            return []
        return numbers if all(map(math.isfinite, numbers)) else []

    def number(self, key: str, default: float) -> float:
        return next(iter(self.numbers(key)), default)

    def words(self, key: str | int) -> NDArray[np.uint16]:
        """The values of a US, SS or OW element, unsigned: writers get the VR wrong, but not the bits."""
        element, raw = self._raw(key), self.raw(key)
        order = ">" if element and not element.is_little_endian else "<"
        return np.frombuffer(raw + bytes(len(raw) % 2), f"{order}u2").astype(np.uint16, copy=False)

    def word(self, key: str | int, default: int = 0) -> int:
        element = self._raw(key)
        if element is None:
            return default
        return int.from_bytes(self.raw(key)[:2], "little" if element.is_little_endian else "big")

    def first_item(self, key: str) -> "Tags | None":
        """A sequence's first item. A damaged sequence is quarantined."""
        element = self._element(key)
        if element is None or not element.value:
            return None
        with quarantine_failures(reasons.BAD_HEADER), without_warnings():
            items: Any = element.value
            if isinstance(element, RawDataElement):
                # A sequence that was passed on as UN holds implicit little endian (PS3.5 6.2.2).
                unknown = element.VR == "UN"
                items = convert_SQ(
                    self.raw(key), element.is_implicit_VR or unknown, element.is_little_endian or unknown
                )
            return Tags(items[0]) if items else None


@dataclass(frozen=True)
class PixelData:
    """The Pixel Data element, not copied out of the file."""

    file: bytes
    start: int
    length: int
    little_endian: bool
    in_words: bool


@dataclass(frozen=True)
class DicomFile:
    sop_class: str
    transfer_syntax: str
    tags: Tags
    pixel_data: PixelData | None


def has_dicom_prefix(data: bytes) -> bool:
    return data.startswith(b"DICM", PREAMBLE)


def is_bare_dicom(data: bytes) -> bool:
    return data.startswith(b"DICM\x02\0") or BARE_START.match(data) is not None


def parse(data: bytes) -> DicomFile:
    stream = BytesIO(data)
    stream.seek(PREAMBLE + 4 if has_dicom_prefix(data) else 4 if data.startswith(b"DICM") else 0)
    with quarantine_failures(reasons.BAD_HEADER), without_warnings():
        meta = Tags(read_dataset(stream, False, True, stop_when=lambda tag, vr, length: tag >> 16 != 2))
        syntax, start = meta.text("TransferSyntaxUID"), stream.tell()
        if syntax == DeflatedExplicitVRLittleEndian and not BARE_START.match(data, start):
            data, start = _inflate(memoryview(data)[start:]), 0
        tags, pixel_data = _read_body(data, start)
    return DicomFile(tags.text("SOPClassUID") or meta.text("MediaStorageSOPClassUID"), syntax, tags, pixel_data)


def _read_body(data: bytes, start: int) -> tuple[Tags, PixelData | None]:
    """The transfer syntax may be absent or wrong, so the first element tells how the rest is written."""
    little_endian = not BIG_ENDIAN_GROUP.match(data, start)
    implicit = not data[start + 4 : start + 6].isalpha()
    stream = BytesIO(data)
    stream.seek(start)
    found: list[PixelData] = []

    def at_pixels(tag: int, vr: str | None, length: int) -> bool:
        if int(tag) == PIXEL_DATA:
            found.append(PixelData(data, stream.tell(), length, little_endian, vr == "OW"))
        # An interrupted copy can end in megabytes of zeros, which would parse as a million empty elements.
        return bool(found) or not (tag or length)

    tags = Tags(read_dataset(stream, implicit, little_endian, stop_when=at_pixels))
    return tags, found[-1] if found else None


def _inflate(deflated: memoryview) -> bytes:
    """Measure in small steps first, so that a bomb is refused before it takes memory."""
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    for start in range(0, len(deflated), INFLATE_STEP):
        size += len(inflater.decompress(deflated[start : start + INFLATE_STEP]))
        if size > MAX_FILE_BYTES:
            raise Quarantined(reasons.FILE_TOO_LARGE)
        if inflater.eof:
            return zlib.decompress(deflated, -zlib.MAX_WBITS, size)
    raise Quarantined(reasons.CUT_SHORT)


def _decode(raw: bytes, declared: str) -> str:
    """Text beyond ASCII. Korean systems often write UTF-8 or EUC-KR, and declare Latin-1 or nothing."""
    if b"\x1b" not in raw:
        with suppress(UnicodeDecodeError):
            return raw.decode()
    if declared in ("", "ISO_IR 6", "ISO_IR 100") or "149" in declared:
        with suppress(UnicodeDecodeError):
            return raw.replace(b"\x1b$)C", b"").replace(b"\x1b(B", b"").decode("euc_kr")
    with without_warnings(), suppress(LookupError, ValueError):
        text = decode_bytes(raw, convert_encodings(declared.split("\\")), set())
        # Two patients' ids must not become one row of replacement characters.
        if "\N{REPLACEMENT CHARACTER}" not in text:
            return text
    return raw.decode("latin-1")
