"""The one resize, shared by ingest and prediction."""

import cv2
import numpy as np


def resize(pixels: np.ndarray, size: int) -> np.ndarray:
    """The whole image as a uint16 square, each axis scaled apart."""
    shrinks = min(pixels.shape) >= size
    return cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
