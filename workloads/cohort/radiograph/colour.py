"""Grey pictures that were stored as colour."""

import math

import cv2
import numpy as np

from workloads.cohort.radiograph import reasons
from workloads.cohort.radiograph.reasons import Quarantined, Skipped

SAMPLED_SIDE = 128
VISIBLE_TINT = 1 / 16  # of the brightest sample; JPEG's noise stays well below it
MOST_TINTED = 0.1  # of the pixels: leaves room for coloured arrows and letters
WEAKEST_CHANNEL = 0.7  # how fast it must rise with brightness, in a grey picture with a colour cast
YCBCR_TO_RGB = np.array([[1, 1, 1], [0, -0.344, 1.772], [1.402, -0.714, 0]])  # but for an offset


def to_grey(samples: np.ndarray, bits: int) -> np.ndarray:
    """The brightness of RGB or YCbCr samples. A picture of more than one hue is skipped.

    Tags and JPEG markers often name the wrong space. The samples cannot: grey is either three equal
    channels, or two channels that stay at their midpoint.
    """
    if samples.itemsize > 2:
        raise Quarantined(reasons.UNKNOWN_CODING)
    stride = max(1, math.isqrt(samples[..., 0].size) // SAMPLED_SIDE)
    first, second, third = np.moveaxis(samples[::stride, ::stride].astype(np.int32), -1, 0)
    as_rgb = np.maximum(abs(first - second), abs(third - second))
    as_ycbcr = 2 * np.maximum(abs(second - (1 << bits - 1)), abs(third - (1 << bits - 1)))
    is_rgb = as_rgb.sum() <= as_ycbcr.sum()
    brightest = max(first.max(), second.max(), third.max())
    if np.mean((as_rgb if is_rgb else as_ycbcr) > VISIBLE_TINT * brightest) > MOST_TINTED:
        colours = samples[::stride, ::stride].reshape(-1, 3).astype(np.float64)
        is_rgb = _is_one_tint(colours, brightest)
        if not is_rgb and not _is_one_tint(colours @ YCBCR_TO_RGB, brightest):
            raise Skipped(reasons.COLOUR)
    return cv2.cvtColor(samples, cv2.COLOR_RGB2GRAY) if is_rgb else np.ascontiguousarray(samples[..., 0])


def _is_one_tint(colours: np.ndarray, brightest: int) -> bool:
    """Whether red, green and blue all rise in step with brightness, as in a scan of blue film."""
    colours = colours - colours.mean(axis=0)
    grey = colours.mean(axis=1, keepdims=True)
    slopes = (grey * colours).sum(axis=0) / max(np.square(grey).sum(), 1)
    off_line = np.ptp(colours - grey * slopes, axis=1) > VISIBLE_TINT * brightest
    return bool(slopes.min() > WEAKEST_CHANNEL and off_line.mean() <= MOST_TINTED)
