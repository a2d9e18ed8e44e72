from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pydicom.data
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.cbook import get_sample_data

from tests.hospital import chest
from tests.workloads.cohort.radiograph.made import dicom
from workloads.cohort.case import Lesion
from workloads.cohort.radiograph import ReadOptions, Skipped, read_radiograph, reasons
from workloads.cohort.radiograph.content import doubt, is_accepted
from workloads.cohort.radiograph.orientation import BY_DIRECTIONS
from workloads.cohort.radiograph.read import decode
from workloads.errors import InputError
from workloads.phantom.cohort import plan_exams
from workloads.phantom.exposure import expose

DATA = Path(__file__).parents[5] / "shared/data"
CHEST = (4000 * (chest(96, 80) - chest(96, 80).min())).astype(np.uint16)
CLOCKWISE = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}
TURNED = {90: reasons.TURNED_90, 180: reasons.TURNED_180, 270: reasons.TURNED_270}


def png(pixels):
    return imagecodecs.png_encode(pixels)


def reason(data, **options):
    with pytest.raises(Skipped) as caught:
        read_radiograph(data, ReadOptions(**options))
    return caught.value.reason


def lying(upright, along_row, down_column):
    """By the tag's definition: an upright frontal has the patient's left at its right, and the feet at its bottom."""
    picture = upright[:: -1 if "H" in (along_row, down_column) else 1, :: -1 if "R" in (along_row, down_column) else 1]
    return np.ascontiguousarray(picture.T if along_row in "HF" else picture)


def test_the_phantom_passes_with_every_finding():
    assert {doubt((4095 * expose(exam, 7, 96)[0]).astype(np.uint16)) for exam in plan_exams(100, 7)} == {None}


def test_a_marker_far_brighter_than_bone_changes_nothing():
    marked = CHEST.copy()
    marked[2:10, 2:12] = 65535
    assert doubt(marked) is None


@pytest.mark.parametrize("degrees", CLOCKWISE)
def test_a_turned_picture_is_refused_with_the_setting_that_sets_it_upright(degrees):
    data = png(cv2.rotate(CHEST, CLOCKWISE[degrees]))
    assert reason(data) == TURNED[degrees]
    assert np.array_equal(read_radiograph(data, ReadOptions(turned=degrees)).pixels, CHEST)


def test_a_negative_is_refused_unless_declared_and_a_wrong_declaration_is_refused_too():
    data = png(CHEST.max() - CHEST)
    assert reason(data) == reason(png(CHEST), negative=True) == reasons.NEGATIVE
    assert np.array_equal(read_radiograph(data, ReadOptions(negative=True)).pixels, CHEST)
    assert read_radiograph(data, ReadOptions(accept=True)).header.doubt == reasons.NEGATIVE


def test_only_quarter_turns_can_be_declared():
    with pytest.raises(InputError, match="turned: 45"):
        ReadOptions(turned=45)


def test_real_pictures_of_other_things_are_refused():
    scans = [pydicom.data.get_testdata_file(name, download=False) for name in ("CT_small.dcm", "MR_small.dcm")]
    pictures = [pydicom.dcmread(scan).pixel_array for scan in scans]
    pictures.append(cv2.imread(str(get_sample_data("grace_hopper.jpg", asfileobj=False)), cv2.IMREAD_GRAYSCALE))
    assert all(doubt(picture.astype(np.uint16)) for picture in pictures)


@pytest.mark.parametrize("shape", [(1, 2), (2, 900), (64, 64)])
def test_noise_of_any_shape_is_refused(shape):
    assert doubt(np.random.default_rng(0).integers(0, 4096, shape, np.uint16))


@pytest.mark.skipif(not DATA.exists(), reason="needs real radiographs")
def test_real_laterals_and_a_hip_are_refused_and_frontals_are_not():
    def refused(files):
        return np.mean([doubt(decode(file.read_bytes()).pixels) is not None for file in files])

    assert refused((DATA / "laterals").iterdir()) >= 0.95
    assert refused((DATA / "cohort/indiana/images").iterdir()) <= 0.005
    assert reason((DATA / "dicom/RG2_JPLL.dcm").read_bytes().replace(b"CS\x04\0HIP ", b"CS\x04\0LUNG"))


@pytest.mark.parametrize("directions", BY_DIRECTIONS)
def test_patient_orientation_is_applied(directions):
    stored = lying(CHEST, *directions)
    image = read_radiograph(dicom(stored, PatientOrientation=[directions[0] + "P", directions[1]]))
    assert np.array_equal(image.pixels, CHEST)
    assert (image.header.rows, image.header.columns) == stored.shape
    assert np.array_equal(image.header.orientation.as_in_file(image.pixels), stored)


@pytest.mark.parametrize("tag", [["F", "R"], ["R", "H"], ["L", "L"], ["L"], ["X", "Y"]])
def test_an_upright_picture_stays_so_whatever_turn_its_tag_claims(tag):
    assert np.array_equal(read_radiograph(dicom(CHEST, PatientOrientation=tag)).pixels, CHEST)


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(list(BY_DIRECTIONS)), st.integers(0, 64), st.integers(0, 64), st.integers(0, 2**32))
def test_a_lesion_turns_with_its_picture(directions, left, top, seed):
    outline = np.random.default_rng(seed).bytes(Lesion.OUTLINE**2 // 8)
    drawn = Lesion("nodule", left / 128, top / 128, (left + 64) / 128, (top + 64) / 128, 9.0, outline)
    upright = BY_DIRECTIONS[directions].upright_lesion(drawn)
    assert np.array_equal(lying(upright.mask(128), *directions), drawn.mask(128))
    assert upright.size_mm == 9


@pytest.mark.parametrize(
    ("pattern", "named"),
    [("a/x [1].png", True), ("x [1].png", True), ("a/*", True), ("*", True), ("[1].png", False), ("x 1.png", False)],
)
def test_a_file_is_named_by_its_path_its_name_or_a_pattern(pattern, named):
    assert is_accepted("a/x [1].png", [pattern]) == named
