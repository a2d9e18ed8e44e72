import struct
from io import BytesIO

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.pixels import apply_modality_lut, apply_voi, apply_windowing

from tests.workloads.cohort.radiograph.made import PICTURE, assert_reads_as, dicom, outcome, table, words
from workloads.cohort.radiograph import reasons
from workloads.cohort.radiograph.read import decode

SQUARES = np.arange(4096) ** 2 // 256
FALLING = 4095 - np.arange(4096)
MONO1 = {"PhotometricInterpretation": "MONOCHROME1"}
SIGNED = PICTURE.astype(np.int16) - 2048


def with_hidden(hidden, array=PICTURE):
    return np.where(hidden, 0, array.astype(int) - array[~hidden].min())


@pytest.mark.parametrize(
    "attributes",
    [
        MONO1,
        MONO1 | {"PresentationLUTShape": "INVERSE"},
        MONO1 | {"PresentationLUTSequence": table(FALLING, bits=12)},
        {"RescaleSlope": -2, "RescaleIntercept": 10},
        {"RescaleSlope": ("DS", b"-1,0")},
        {"ModalityLUTSequence": table(FALLING)},
    ],
)
def test_a_negative_is_turned_over_once(attributes):
    assert_reads_as(dicom(4095 - PICTURE, **attributes))


@pytest.mark.parametrize(
    "attributes",
    [
        MONO1 | {"RescaleSlope": -1},
        {"RescaleSlope": 0},
        {"RescaleSlope": 2.5, "RescaleIntercept": -1024},
        {"WindowCenter": 100, "WindowWidth": 10},
        {"VOILUTSequence": []},
    ],
)
def test_linear_changes_leave_the_stored_depth_alone(attributes):
    assert_reads_as(dicom(**attributes))


@pytest.mark.parametrize(
    ("attributes", "trusting_photometric"),
    [
        ({"PresentationLUTShape": "INVERSE"}, PICTURE),
        ({"PresentationLUTSequence": table(FALLING, bits=12)}, PICTURE),
        (MONO1 | {"PresentationLUTShape": "IDENTITY"}, 4095 - PICTURE),
    ],
)
def test_contradicting_polarity_is_quarantined_until_settled(attributes, trusting_photometric):
    data = dicom(**attributes)
    assert outcome(data) == ("quarantined", reasons.POLARITY)
    assert_reads_as(data, trusting_photometric, polarity="photometric")
    assert_reads_as(data, 4095 - trusting_photometric, polarity="presentation")


def test_the_polarity_setting_leaves_consistent_files_alone():
    assert_reads_as(dicom(4095 - PICTURE, **MONO1), polarity="presentation")


def test_polarity_is_never_guessed():
    assert outcome(dicom(PhotometricInterpretation=None)) == ("quarantined", reasons.NO_PHOTOMETRIC)


def test_tables_agree_with_pydicom():
    data = dicom(
        ModalityLUTSequence=table(SQUARES[:3000] // 16, first=500),
        VOILUTSequence=table(SQUARES[:2000], first=100) + table(FALLING),
    )
    parsed = pydicom.dcmread(BytesIO(data))
    assert_reads_as(data, apply_voi(apply_modality_lut(parsed.pixel_array, parsed), parsed))


@pytest.mark.parametrize(
    ("data", "entries"),
    [
        (dicom(VOILUTSequence=table(SQUARES, vr="US")), SQUARES),
        (dicom(VOILUTSequence=table(np.resize(SQUARES, 2**16))), SQUARES),
        (dicom(SIGNED, ModalityLUTSequence=table(SQUARES, first=-2048)), SQUARES),
        (dicom(SIGNED, VOILUTSequence=table(SQUARES, first=-2048)), SQUARES),
        (dicom(RescaleIntercept=-1000, VOILUTSequence=table(SQUARES, first=-1000)), SQUARES),
        (dicom(RescaleSlope=2, VOILUTSequence=table(np.repeat(SQUARES, 2))), SQUARES),
        (dicom(PICTURE + 40000, BitsStored=16, VOILUTSequence=table(SQUARES, first=40000)), SQUARES),
        (dicom(syntax=uid.ImplicitVRLittleEndian, VOILUTSequence=table(SQUARES)), SQUARES),
        (dicom(VOILUTSequence=table(SQUARES >> 8, bits=8)), SQUARES >> 8),
        (dicom(VOILUTSequence=table(SQUARES, bits=8, data=bytes((SQUARES >> 8).tolist()))), SQUARES >> 8),
        (dicom(PresentationLUTSequence=table(SQUARES)), SQUARES),
        (dicom(VOILUTSequence=table(SQUARES), **MONO1), SQUARES[-1] - SQUARES),
    ],
    ids=lambda value: "",
)
def test_every_way_of_writing_a_table_is_read(data, entries):
    assert_reads_as(data, entries[PICTURE])


def test_a_table_sent_as_unknown_bytes_is_read():
    elements = ((0x3002, words(4096, 0, 16)), (0x3006, words(*SQUARES)))
    item = b"".join(struct.pack("<HHI", 0x28, element, len(value)) + value for element, value in elements)
    sequence = struct.pack("<HHI", 0xFFFE, 0xE000, len(item)) + item
    assert_reads_as(dicom(VOILUTSequence=("UN", sequence)), SQUARES[PICTURE])


def test_a_short_table_is_quarantined():
    data = dicom(VOILUTSequence=table(SQUARES, data=words(*SQUARES[:100])))
    assert outcome(data) == ("quarantined", reasons.BAD_LUT)


@pytest.mark.parametrize(
    ("array", "fill", "attributes"),
    [
        (PICTURE, [9000], {"BitsStored": 14, "PixelPaddingValue": 9000}),
        (
            PICTURE,
            [9000, 9004],
            {"BitsStored": 14, "PixelPaddingValue": 9004, "PixelPaddingRangeLimit": 9000},
        ),
        (PICTURE, [65535], {"PixelPaddingValue": 65535}),
        (PICTURE + 40000, [65535], {"BitsStored": 16, "PixelPaddingValue": 65535}),
        (SIGNED, [-3000], {"BitsStored": 16, "PixelPaddingValue": -3000}),
        (SIGNED, [-32768], {"PixelPaddingValue": -32768}),
        (
            4195 - PICTURE,
            [0, 50],
            MONO1 | {"BitsStored": 14, "PixelPaddingValue": 0, "PixelPaddingRangeLimit": 50},
        ),
    ],
)
def test_padding_is_black(array, fill, attributes):
    hidden, padded = np.zeros(PICTURE.shape, bool), array.copy()
    hidden[:4], padded[:4] = True, np.resize(fill, PICTURE.shape[1])
    attributes = {name: ("US", words(value)) if "Pad" in name else value for name, value in attributes.items()}
    assert_reads_as(dicom(padded, **attributes), with_hidden(hidden))


ROW, COLUMN = np.mgrid[1:31, 1:23]
EDGES = ("UpperHorizontal", "LowerHorizontal", "LeftVertical", "RightVertical")
CIRCLE = {"CenterOfCircularShutter": [14, 10], "RadiusOfCircularShutter": 9}
BEYOND_CIRCLE = np.hypot(ROW - 14, COLUMN - 10) > 9
BEYOND_BOX = (ROW < 3) | (ROW > 20) | (COLUMN < 5) | (COLUMN > 21)


def box(*edges):
    return {f"Shutter{name}Edge": edge for name, edge in zip(EDGES, edges, strict=True)}


def overlay(plane, origin):
    return {
        "ShutterOverlayGroup": 0x6002,
        "x60020010": ("US", words(plane.shape[0])),
        "x60020011": ("US", words(plane.shape[1])),
        "x60020050": ("SS", words(*origin)),
        "x60023000": ("OW", np.packbits(plane, bitorder="little").tobytes()),
    }


@pytest.mark.parametrize(
    ("shape", "attributes", "hidden"),
    [
        ("RECTANGULAR", box(3, 20, 5, 21), BEYOND_BOX),
        ("RECTANGULAR", box(-5, 20, 0, 9999), ROW > 20),
        ("CIRCULAR", CIRCLE, BEYOND_CIRCLE),
        ("CIRCULAR", CIRCLE | {"PixelSpacing": [0.4, 0.2]}, np.hypot(2 * (ROW - 14), COLUMN - 10) > 9),
        ("POLYGONAL", {"VerticesOfThePolygonalShutter": [3, 5, 3, 21, 20, 21, 20, 5]}, BEYOND_BOX),
        (["CIRCULAR", "RECTANGULAR"], CIRCLE | box(3, 20, 5, 21), BEYOND_BOX | BEYOND_CIRCLE),
        ("BITMAP", overlay(BEYOND_CIRCLE, (1, 1)), BEYOND_CIRCLE),
        ("BITMAP", overlay(np.ones((8, 40), bool), (-2, 6)), (ROW <= 5) & (COLUMN >= 6)),
        ("RECTANGULAR", box(0, 0, 0, 0), ROW < 0),
        ("RECTANGULAR", box(50, 90, 50, 90), ROW < 0),
        ("CIRCULAR", {}, ROW < 0),
    ],
)
def test_what_a_shutter_hides_is_black(shape, attributes, hidden):
    white = np.where(hidden, 4095, PICTURE)
    assert_reads_as(dicom(white, ShutterShape=shape, **attributes), with_hidden(hidden))
    assert_reads_as(dicom(4095 - white, ShutterShape=shape, **attributes, **MONO1), with_hidden(hidden))


def test_a_picture_with_nothing_inside_its_shutter_is_blank():
    data = dicom(np.where(BEYOND_BOX, PICTURE, 7), ShutterShape="RECTANGULAR", **box(3, 20, 5, 21))
    assert outcome(data) == ("quarantined", reasons.BLANK)


def test_steps_say_what_was_done():
    data = dicom(VOILUTSequence=table(SQUARES), ShutterShape="CIRCULAR", **CIRCLE, **MONO1)
    assert decode(data).steps == (
        "DICOM, uncompressed, 12 bits",
        "blackened outside the shutter",
        "VOI LUT applied",
        "inverted",
    )


@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
def test_a_sigmoid_window_agrees_with_pydicom(photometric):
    window = {"VOILUTFunction": "SIGMOID", "WindowCenter": [1800, 5], "WindowWidth": [2500, 5]}
    data = dicom(**window, PhotometricInterpretation=photometric)
    shown = apply_windowing(PICTURE, pydicom.dcmread(BytesIO(data)))
    assert_reads_as(data, shown - shown.min() if photometric == "MONOCHROME2" else shown.max() - shown, tolerance=1)


def test_a_sigmoid_without_a_width_is_ignored():
    assert_reads_as(dicom(VOILUTFunction="SIGMOID", WindowCenter=1800, WindowWidth=0))
