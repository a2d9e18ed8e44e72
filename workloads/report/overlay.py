"""A class activation map in colour on its radiograph, at any size. The report and `cxr predict` both draw with this."""

from functools import cache

import cv2
import numpy as np

from workloads.cohort.radiograph.resampling import to_8_bits
from workloads.evaluation.localisation import GRID, heat, peak

WHITE = (255, 255, 255)
OUTLINE = (80, 255, 170)
HOTTEST = 215  # of the colour map's 255, whose end is too pale to tell from bone


def in_grey(pixels: np.ndarray) -> np.ndarray:
    """A radiograph as 8-bit RGB."""
    return cv2.cvtColor(to_8_bits(pixels), cv2.COLOR_GRAY2RGB)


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


def outlined(picture: np.ndarray, mask: np.ndarray, thickness: int) -> np.ndarray:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    scale = np.array(picture.shape[1::-1]) / GRID
    scaled = [((contour + 0.5) * scale).astype(np.int32) for contour in contours]
    return cv2.polylines(picture.copy(), scaled, True, OUTLINE, thickness)


@cache
def _tables(strength: float) -> tuple[np.ndarray, np.ndarray]:
    """For each level of warmth, the colour that is added and the share of the picture that is left."""
    warmth = np.linspace(0, 1, 256).reshape(-1, 1)
    colours = cv2.applyColorMap((warmth * HOTTEST).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    opacity = (warmth * 2).clip(max=1)[..., None].repeat(3, 2) * strength
    return (colours * opacity).round().astype(np.uint8), ((1 - opacity) * 255).round().astype(np.uint8)
