import logging
import struct
import tracemalloc
import warnings
import zlib

import imagecodecs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from tests.workloads.cohort.radiograph.made import (
    PICTURE,
    assert_reads_as,
    dataset,
    dicom,
    outcome,
    picture,
    table,
)
from workloads.cohort.radiograph import Rejected, reasons
from workloads.cohort.radiograph.read import decode

REASONS = {value for name, value in vars(reasons).items() if name.isupper() and isinstance(value, str)}
JPEG = imagecodecs.jpeg8_encode(PICTURE, lossless=True, bitspersample=12)
J2K = imagecodecs.jpeg2k_encode(PICTURE, codecformat="j2k", reversible=True)
PNG = imagecodecs.png_encode(PICTURE)
BUSY = {
    "SpecificCharacterSet": ["", "ISO 2022 IR 149"],
    "SeriesDescription": "흉부",
    "ViewCodeSequence": [dataset(CodeValue="272479007")],
    "VOILUTSequence": table(range(0, 4096, 256), first=1000),
    "RescaleSlope": 1.5,
    "PixelSpacing": [0.2, 0.2],
    "PixelPaddingValue": 0,
    "ShutterShape": ["CIRCULAR", "POLYGONAL"],
    "CenterOfCircularShutter": [14, 10],
    "RadiusOfCircularShutter": 12,
    "VerticesOfThePolygonalShutter": [1, 1, 1, 20, 30, 10],
}
FILES = [
    dicom(**BUSY),
    dicom(syntax=uid.ImplicitVRLittleEndian, **BUSY),
    dicom(syntax=uid.DeflatedExplicitVRLittleEndian),
    dicom(syntax=uid.RLELossless),
    dicom(syntax=uid.JPEGLosslessSV1, frame=JPEG),
    dicom(syntax=uid.JPEG2000Lossless, frame=J2K),
    PNG,
    imagecodecs.jpeg8_encode(picture(bits=8)),
]


def overwritten(data, marker, offset, new):
    start = data.index(marker) + offset
    return data[:start] + new + data[start + len(new) :]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", ("quarantined", reasons.EMPTY)),
        (bytes(5000), ("quarantined", reasons.EMPTY)),
        (b"Insert the disc", ("skipped", reasons.NOT_AN_IMAGE)),
        (b"PK\x03\x04" + dicom(), ("skipped", reasons.ARCHIVE)),
        (zlib.compress(dicom(), wbits=31), ("skipped", reasons.ARCHIVE)),
        (dicom(PixelData=None), ("quarantined", reasons.NO_PIXELS)),
    ],
    ids=lambda value: "",
)
def test_what_holds_no_image_says_what_it_is(data, expected):
    assert outcome(data) == expected


@pytest.mark.parametrize("data", [dicom()[128:], dicom()[132:], b"II*\0" + dicom()[4:]], ids=len)
def test_the_preamble_does_not_matter(data):
    assert_reads_as(data)


@pytest.mark.parametrize("data", FILES, ids=len)
def test_a_file_cut_anywhere_is_quarantined(data):
    # The last few bytes are delimiters and checksums, without which the picture is still whole.
    assert {outcome(data[:end])[0] for end in range(132, len(data) - 12, 13)} == {"quarantined"}


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.sampled_from(FILES),
    st.lists(st.tuples(st.integers(0, 900), st.integers(0, 255)), min_size=1, max_size=4),
)
def test_damage_gives_a_picture_or_a_reason_from_the_vocabulary(data, changes):
    damaged = bytearray(data)
    for position, value in changes:
        damaged[position % len(data)] = value
    try:
        image = decode(bytes(damaged))
    except Rejected as rejected:
        assert rejected.reason in REASONS
    else:
        assert image.pixels.shape == (image.header.rows, image.header.columns)
        assert image.pixels.min() == 0 < image.pixels.max()


def deflate_bomb():
    meta = dicom(syntax=uid.DeflatedExplicitVRLittleEndian)
    packer = zlib.compressobj(wbits=-15)
    megabyte = packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH)
    return meta[: 144 + int.from_bytes(meta[140:144], "little")] + megabyte * 2000 + packer.flush()


HUGE_JPEG = overwritten(JPEG, b"\xff\xc3", 5, struct.pack(">HH", 60000, 60000))
HUGE_J2K = overwritten(J2K, b"\xff\x51", 6, struct.pack(">II", 60000, 60000))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (dicom(Rows=60000, Columns=60000), reasons.TOO_MANY_PIXELS),
        (dicom(syntax=uid.JPEGLosslessSV1, frame=HUGE_JPEG), reasons.TOO_MANY_PIXELS),
        (dicom(syntax=uid.JPEG2000Lossless, frame=HUGE_J2K), reasons.TOO_MANY_PIXELS),
        (HUGE_JPEG, reasons.TOO_MANY_PIXELS),
        (overwritten(PNG, b"IHDR", 4, struct.pack(">II", 60000, 60000)), reasons.TOO_MANY_PIXELS),
        (deflate_bomb(), reasons.FILE_TOO_LARGE),
    ],
    ids=lambda value: "",
)
def test_huge_sizes_are_refused_before_memory_is_taken(data, reason):
    tracemalloc.start()
    try:
        assert outcome(data) == ("quarantined", reason)
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()


def test_running_out_of_memory_is_no_verdict_on_the_file(monkeypatch):
    def exhausted(*arguments, **options):
        raise MemoryError

    monkeypatch.setattr(imagecodecs, "jpeg8_decode", exhausted)
    with pytest.raises(MemoryError):
        decode(dicom(syntax=uid.JPEGLosslessSV1, frame=JPEG))


def test_nothing_from_a_file_is_logged_or_warned_of(caplog, capfd):
    data = dicom(**BUSY).replace(b"ISO 2022 IR 149", b"SECRET SECRET  ")
    chunk = b"iCCP" + b"SECRET\0\0" + zlib.compress(b"short" * 40)
    png = PNG[:33] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + PNG[33:]
    with caplog.at_level(logging.DEBUG), warnings.catch_warnings(record=True, action="always") as warned:
        assert decode(data).header.view == "PA"
        assert_reads_as(png)
    assert (caplog.text, warned, *capfd.readouterr()) == ("", [], "", "")
