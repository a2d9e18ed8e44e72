import subprocess
import sys

import cv2
import numpy as np
import pytest

from workloads.cohort import burned_in
from workloads.cohort.burned_in import cover_text
from workloads.cohort.radiograph import resize
from workloads.errors import CxrError
from workloads.phantom.cohort import plan_exams
from workloads.phantom.exposure import expose


def chest(number, size):
    return resize(4095 * expose(plan_exams(20, 0)[number], 0, 320)[0], size)


@pytest.mark.parametrize(
    ("size", "scale", "place", "shade"),
    [(256, 0.4, (2, 12), 4095), (256, 0.7, (30, 235), 0), (256, 0.4, (50, 100), 4095), (1024, 0.35, (5, 1015), 0)],
)
def test_every_stroke_of_a_name_is_covered_and_the_stored_picture_is_left_alone(size, scale, place, shade):
    ink = cv2.putText(np.zeros((size, size), np.uint8), "TESTNAME 0048", place, cv2.FONT_HERSHEY_SIMPLEX, scale, (255,))
    square = chest(1, size)
    if not shade:
        square = np.maximum(square, 2000 * cv2.dilate((ink > 0).view(np.uint8), np.ones((15, 15))).astype(np.uint16))
    square = (square + (shade - square.astype(float)) * ink / 255).astype(np.uint16)
    before = square.copy()
    covered = cover_text(square)
    strokes = covered[ink > 128].astype(float)
    between = covered[(ink == 0) & (cv2.dilate(ink, np.ones((3, 3))) > 128)]
    assert abs(strokes.mean() - between.mean()) < 20  # of 4095
    assert (covered != square).mean() < 0.12
    assert np.array_equal(square, before)


@pytest.mark.parametrize("size", [32, 128, 256])
def test_a_chest_without_text_is_not_changed(size):
    for number in range(6):
        assert np.array_equal(cover_text(square := chest(number, size)), square)


def test_without_the_detector_nothing_is_shown(monkeypatch):
    monkeypatch.setattr(burned_in, "DETECTOR", "rapidocr/models/another.onnx")
    burned_in._detector.cache_clear()
    with pytest.raises(CxrError, match="pip install"):
        cover_text(chest(0, 32))


def test_no_code_that_could_download_or_report_is_imported():
    script = (
        "import sys, numpy; from workloads.cohort.burned_in import cover_text; cover_text(numpy.eye(32, dtype='u2'));"
        "print(*{'rapidocr', 'onnxruntime', 'torch'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""
