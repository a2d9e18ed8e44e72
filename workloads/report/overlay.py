"""A class activation map in colour on its radiograph, at any size. The report and `cxr predict` both draw with this."""

from functools import cache

import cv2
import numpy as np

from workloads.evaluation.localisation import heat, peak

WHITE = (255, 255, 255)
HOTTEST = 215  # of the colour map's 255, whose end is too pale to tell from bone
SAMPLE_SIDE = 256  # enough pixels to find an image's range


def in_grey(pixels: np.ndarray) -> np.ndarray:
    """A radiograph as 8-bit RGB, stretched so that a few extreme pixels do not flatten it."""
    step = max(min(pixels.shape) // SAMPLE_SIDE, 1)
    low, high = np.percentile(pixels[::step, ::step], [0.5, 99.5])
    gain = 255 / max(high - low, 1)
    return cv2.cvtColor(cv2.addWeighted(pixels, gain, pixels, 0, -low * gain, dtype=cv2.CV_8U), cv2.COLOR_GRAY2RGB)


def with_map(picture: np.ndarray, activation: np.ndarray, positive: bool) -> np.ndarray:
    """Every map has a peak, so that of a negative call is drawn faintly."""
    height, width = picture.shape[:2]
    warmth = cv2.convertScaleAbs(np.maximum(heat(activation, width, height), 0), alpha=255)
    tint, clearness = (cv2.applyColorMap(warmth, table) for table in _tables(0.55 if positive else 0.28))
    return mark_peak(cv2.add(cv2.multiply(picture, clearness, scale=1 / 255), tint), activation)


def mark_peak(picture: np.ndarray, activation: np.ndarray) -> np.ndarray:
    """Draws on `picture` itself."""
    (height, width), (x, y) = picture.shape[:2], peak(activation)
    size, thickness = max(max(width, height) // 40, 9), max(max(width, height) // 500, 1)
    return cv2.drawMarker(picture, (int(x * width), int(y * height)), WHITE, cv2.MARKER_CROSS, size, thickness)


@cache
def _tables(strength: float) -> tuple[np.ndarray, np.ndarray]:
    """For each level of warmth, the colour that is added and the share of the picture that is left."""
    warmth = np.linspace(0, 1, 256).reshape(-1, 1)
    colours = cv2.applyColorMap((warmth * HOTTEST).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    opacity = (warmth * 2).clip(max=1)[..., None].repeat(3, 2) * strength
    return (colours * opacity).round().astype(np.uint8), ((1 - opacity) * 255).round().astype(np.uint8)
