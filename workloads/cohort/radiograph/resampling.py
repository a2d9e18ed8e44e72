"""The one resize, shared by ingest and prediction."""

import cv2
import numpy as np

# Up to this ratio, bilinear interpolation aliases about as little as averaging over areas does.
MOST_BILINEAR_SHRINK = 1.3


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


def _stepping_stone(side: int, size: int) -> int:
    while side > MOST_BILINEAR_SHRINK * size:
        size *= 2
    return size
