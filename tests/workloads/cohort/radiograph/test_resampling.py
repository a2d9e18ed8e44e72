import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.workloads.cohort.radiograph.made import picture
from workloads.cohort.radiograph import resize

sides = st.integers(8, 400)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(sides, sides, st.integers(8, 64))
def test_a_pixel_centre_lands_where_scaling_each_axis_puts_it(rows, columns, size):
    centres = (np.arange(size) + 0.5) / size * 60000
    inner = slice(size // 8 + 1, -size // 8 - 1)
    for axis, ramp in enumerate(np.mgrid[:rows, :columns]):
        resized = resize(np.rint((ramp + 0.5) / ramp.shape[axis] * 60000).astype(np.uint16), size)
        assert (resized.shape, resized.dtype) == ((size, size), np.uint16)
        np.testing.assert_allclose(resized.mean(axis=1 - axis)[inner], centres[inner], atol=5)


@pytest.mark.parametrize("side", [110, 156, 166, 178, 192, 220, 268, 900])
def test_grid_lines_leave_about_as_little_moire_as_area_averaging(side):
    def worst_moire(shrink):
        frequencies = np.linspace(0.9 * 64 / side if side > 128 else 0.45, 0.49, 25)
        lines = (2000 + 1000 * np.sin(2 * np.pi * f * np.arange(side)) for f in frequencies)
        return max(shrink(np.tile(line, (side, 1)).astype(np.uint16)).std() for line in lines) / 707

    area = worst_moire(lambda pixels: cv2.resize(pixels, (64, 64), interpolation=cv2.INTER_AREA))
    assert worst_moire(lambda pixels: resize(pixels, 64)) < area + 0.1


def test_a_picture_of_the_right_size_is_unchanged():
    np.testing.assert_array_equal(resize(picture(32, 32), 32), picture(32, 32))
