"""The one resize, shared by ingest and prediction, and the one way to make a picture fit for a screen."""

import cv2
import numpy as np

# Up to this ratio, bilinear interpolation aliases about as little as averaging over areas does.
MOST_BILINEAR_SHRINK = 1.3
SAMPLE_SIDE = 256  # enough pixels to find an image's range


def resize(pixels: np.ndarray, size: int) -> np.ndarray:
    """The whole image as a uint16 square, each axis scaled apart, anti-aliased where it shrinks.

    OpenCV's area averaging is quick only at whole ratios, and quickest when it halves. At any other
    ratio one gentle bilinear step leads to `size` times a power of two, and halvings do the rest.
    """
    pixels = pixels.astype(np.uint16, copy=False)
    if not any(side % size for side in pixels.shape):
        return cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA)
    rows, columns = (_stepping_stone(side, size) for side in pixels.shape)
    pixels = cv2.resize(pixels, (columns, rows), interpolation=cv2.INTER_LINEAR)
    while max(rows, columns) > size:
        rows, columns = max(rows // 2, size), max(columns // 2, size)
        pixels = cv2.resize(pixels, (columns, rows), interpolation=cv2.INTER_AREA)
    return pixels


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Stretched so that a few extreme pixels do not flatten the picture."""
    step = max(min(pixels.shape) // SAMPLE_SIDE, 1)
    low, high = np.percentile(pixels[::step, ::step], [0.5, 99.5])
    gain = 255 / max(high - low, 1)
    return cv2.addWeighted(pixels, gain, pixels, 0, -low * gain, dtype=cv2.CV_8U)


def _stepping_stone(side: int, size: int) -> int:
    while side > MOST_BILINEAR_SHRINK * size:
        size *= 2
    return size
