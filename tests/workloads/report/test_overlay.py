import numpy as np

from tests.models import most_coloured
from workloads.report.overlay import in_grey, with_map

PICTURE = np.full((400, 800, 3), 100, np.uint8)
ACTIVATION = np.pad([[4.0]], [(1, 6), (5, 2)]).astype(np.float32)  # the cell around x 550, y 75


def test_a_map_colours_its_own_place_and_leaves_the_rest():
    drawn = with_map(PICTURE, ACTIVATION, positive=True)
    assert np.allclose(most_coloured(drawn), (550, 75), atol=10)
    assert np.array_equal(drawn[200:], PICTURE[200:])
    assert PICTURE.min() == PICTURE.max()


def test_a_negative_call_is_drawn_faintly():
    strong, faint = (np.ptp(with_map(PICTURE, ACTIVATION, positive), axis=2).max() for positive in (True, False))
    assert 0 < faint < 0.6 * strong


def test_a_few_extreme_pixels_do_not_flatten_the_picture():
    pixels = np.tile(np.arange(1000, 2000, dtype=np.uint16), (300, 1))
    pixels[:10, :10], pixels[-10:, -10:] = 65535, 0
    grey = in_grey(pixels)[..., 0]
    assert np.allclose(grey[150, [0, 500, 999]], (0, 128, 255), atol=1)
    assert (grey[0, 0], grey[-1, -1]) == (255, 0)
