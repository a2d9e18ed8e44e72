import numpy as np

from tests.models import most_coloured
from workloads.report.overlay import in_grey, map_layer, with_map

PICTURE = np.full((400, 800, 3), 100, np.uint8)
ACTIVATION = np.pad([[4.0]], [(1, 6), (5, 2)]).astype(np.float32)  # the cell around x 550, y 75


def test_a_map_colours_its_own_place_and_leaves_the_rest():
    drawn = with_map(PICTURE, ACTIVATION, probability=1)
    assert np.allclose(most_coloured(drawn), (550, 75), atol=10)
    assert np.array_equal(drawn[200:], PICTURE[200:])
    assert PICTURE.min() == PICTURE.max()


def test_colour_rises_with_the_probability_and_not_with_the_height_of_the_map():
    colour = [np.ptp(with_map(PICTURE, ACTIVATION, p), axis=2).max() for p in (0, 0.01, 0.1, 0.5, 1)]
    assert colour[0] == 0 < colour[1] < 0.1 * colour[-1]
    assert colour == sorted(set(colour))
    assert np.array_equal(with_map(PICTURE, 8 * ACTIVATION - 32, 0.3), with_map(PICTURE, ACTIVATION, 0.3))


def test_a_layer_laid_over_the_picture_looks_like_the_drawn_map():
    layer, picture = map_layer(ACTIVATION, 0.6, 400).astype(float), PICTURE[:, :400]
    laid = layer[..., :3] * layer[..., 3:] / 255 + picture * (1 - layer[..., 3:] / 255)
    drawn = with_map(picture, ACTIVATION, 0.6)
    assert np.abs(laid - drawn)[drawn.min(axis=2) < 255].max() <= 1.5


def test_a_few_extreme_pixels_do_not_flatten_the_picture():
    pixels = np.tile(np.arange(1000, 2000, dtype=np.uint16), (300, 1))
    pixels[:10, :10], pixels[-10:, -10:] = 65535, 0
    grey = in_grey(pixels)[..., 0]
    assert np.allclose(grey[150, [0, 500, 999]], (0, 128, 255), atol=1)
    assert (grey[0, 0], grey[-1, -1]) == (255, 0)
