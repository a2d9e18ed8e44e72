"""Presentation states and segmentations, as highdicom writes them."""

import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes
from pydicom.uid import JPEGLSLossless, generate_uid

from tests.hospital import write_dicom
from workloads.cohort.centre import Centre
from workloads.cohort.sheets import SourceImage, read_sheets
from workloads.errors import InputError

hd = pytest.importorskip("highdicom")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROWS, COLUMNS = 300, 200
BOX, OTHER = [40, 100, 120, 140], [130, 220, 190, 280]
MAKER = {"manufacturer": "m", "manufacturer_model_name": "m", "software_versions": "1", "device_serial_number": "1"}


@pytest.fixture
def image(tmp_path):
    tags = {"StudyInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid(), "PatientOrientation": ["L", "F"]}
    tags |= dict.fromkeys(["StudyID", "StudyTime", "PatientSex", "ReferringPhysicianName"], "")
    write_dicom(tmp_path / "IM1", np.ones((ROWS, COLUMNS), np.uint16), "p", **tags)
    return pydicom.dcmread(tmp_path / "IM1")


def identity():
    return {"series_instance_uid": hd.UID(), "sop_instance_uid": hd.UID(), "series_number": 2, "instance_number": 1}


def read(folder, image, *files, **sheet):
    """The lesions' bounds by finding, with the files saved among the images."""
    for number, file in enumerate(files):
        file.save_as(folder / f"PR{number}")
    (folder / "labels.csv").write_text("image,nodule,effusion\nIM1,1,1\n")
    centre = Centre(images=folder, labels=folder / "labels.csv", lesions={"file": folder, **sheet}, ignore="lung")
    source = SourceImage("IM1", image.SOPInstanceUID, rows=ROWS, columns=COLUMNS)
    lesions = read_sheets("AMC", centre, ["nodule", "effusion"]).match([source]).annotations["IM1"].lesions
    return sorted((n.finding, [n.left * COLUMNS, n.top * ROWS, n.right * COLUMNS, n.bottom * ROWS]) for n in lesions)


def near(box):
    return pytest.approx(box, abs=0.1)


def graphic(kind, points, units="PIXEL"):
    return hd.pr.GraphicObject(kind, np.array(points, float), units)


def outline(left, top, right, bottom, units="PIXEL"):
    return graphic("POLYLINE", [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)], units)


def state(image, graphics, texts=(), layer="DRAWINGS", reader=None):
    own = hd.pr.GraphicLayer(layer, 1)
    texts = [hd.pr.TextObject(text, "PIXEL", anchor_point=place) for text, place in texts]
    drawn = hd.pr.GraphicAnnotation([image], own, graphic_objects=graphics, text_objects=texts or None)
    content = {"graphic_layers": [own], "graphic_annotations": [drawn], "content_creator_name": reader}
    return hd.pr.GrayscaleSoftcopyPresentationState([image], content_label="SAVED", **content, **identity(), **MAKER)


@pytest.mark.parametrize(
    ("drawn", "box"),
    [
        (lambda: outline(*BOX), BOX),
        (lambda: outline(0.2, 1 / 3, 0.6, 7 / 15, "DISPLAY"), BOX),
        (lambda: graphic("ELLIPSE", [(40, 120), (120, 120), (80, 100), (80, 140)]), BOX),
        (lambda: graphic("ELLIPSE", [(80, 80), (80, 160), (60, 120), (100, 120)]), [60, 80, 100, 160]),
        (lambda: graphic("CIRCLE", [(80, 120), (80, 140)]), [60, 100, 100, 140]),
        (lambda: graphic("POINT", [(80.5, 120.5)]), [80.5, 120.5, 80.5, 120.5]),
    ],
)
def test_a_graphic_comes_back_in_its_place(tmp_path, image, drawn, box):
    assert read(tmp_path, image, state(image, [drawn()], layer="NODULE")) == [("nodule", near(box))]


def test_each_graphic_takes_the_nearest_text_and_a_ruler_is_no_lesion(tmp_path, image):
    graphics = [outline(*BOX), outline(*OTHER), graphic("POLYLINE", [(40, 100), (120, 140)])]
    texts = [("Effusion", (160, 210)), ("31.2 mm", (80, 120)), ("Nodule 12 x 8 mm", (80, 90))]
    assert read(tmp_path, image, state(image, graphics, texts)) == [("effusion", near(OTHER)), ("nodule", near(BOX))]


def test_a_graphic_with_no_known_word_needs_the_finding(tmp_path, image):
    saved = state(image, [outline(*BOX)], [("Hong Gildong", (9, 9))])
    with pytest.raises(InputError, match="file 1: a word is not a known finding") as raised:
        read(tmp_path, image, saved)
    assert "Hong" not in str(raised.value)
    assert read(tmp_path, image, saved, finding="nodule") == [("nodule", near(BOX))]


def test_two_radiologists_outlines_become_one(tmp_path, image):
    states = (state(image, [outline(*np.add(BOX, by))], layer="NODULE", reader=f"R^{by}") for by in (-3, 3))
    assert read(tmp_path, image, *states) == [("nodule", near(BOX))]


@pytest.mark.parametrize(
    ("kind", "coding"),
    [("BINARY", {}), ("FRACTIONAL", {}), ("LABELMAP", {}), ("LABELMAP", {"transfer_syntax_uid": JPEGLSLossless})],
)
def test_each_segment_comes_back_in_its_place(tmp_path, image, kind, coding):
    values = np.zeros((1, ROWS, COLUMNS), np.uint8)
    for number, (left, top, right, bottom) in enumerate([BOX, OTHER, [0, 0, 30, 30]], 1):
        values[0, top:bottom, left:right] = number
    named = [("Segment_1", codes.SCT.Nodule), ("Effusion", codes.SCT.Tissue), ("Lung", codes.SCT.Lung)]
    segments = [
        hd.seg.SegmentDescription(number, label, codes.SCT.Tissue, code, "MANUAL")
        for number, (label, code) in enumerate(named, 1)
    ]
    saved = hd.seg.Segmentation([image], values, kind, segments, **coding, **identity(), **MAKER)
    assert read(tmp_path, image, saved) == [("effusion", near(OTHER)), ("nodule", near(BOX))]


def test_one_finding_stands_for_numbered_segments_but_not_for_different_things(tmp_path, image):
    values = np.zeros((1, ROWS, COLUMNS), np.uint8)
    for number, (left, top, right, bottom) in enumerate([BOX, OTHER], 1):
        values[0, top:bottom, left:right] = number

    def saved(*labels):
        tissue = codes.SCT.Tissue
        segments = [hd.seg.SegmentDescription(n, label, tissue, tissue, "MANUAL") for n, label in enumerate(labels, 1)]
        return hd.seg.Segmentation([image], values, "BINARY", segments, **identity(), **MAKER)

    found = read(tmp_path, image, saved("Segment_1", "Segment_2"), finding="nodule")
    assert found == [("nodule", near(BOX)), ("nodule", near(OTHER))]
    with pytest.raises(InputError, match="not a known finding"):
        read(tmp_path, image, saved("Nodule", "Heart"), finding="nodule")
