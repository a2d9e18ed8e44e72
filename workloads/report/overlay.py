"""A class activation map in colour on its radiograph, at any size. The report and `cxr predict` both draw with this."""

from functools import cache

import cv2
import numpy as np

from workloads.cohort.radiograph.resampling import to_8_bits
from workloads.evaluation.localisation import GRID, heat, peak

WHITE = (255, 255, 255)
OUTLINE = (80, 255, 170)
HOTTEST = 215  # of the colour map's 255, whose end is too pale to tell from bone
OPACITY = 0.55


def in_grey(pixels: np.ndarray) -> np.ndarray:
    """A radiograph as 8-bit RGB."""
    return cv2.cvtColor(to_8_bits(pixels), cv2.COLOR_GRAY2RGB)


def in_proportion(square: np.ndarray, rows: int, columns: int, side: int) -> np.ndarray:
    """A stored picture in its original's proportions, with this many pixels along the longer side."""
    size = [max(round(side * (each or 1) / max(rows, columns, 1)), 1) for each in (columns, rows)]
    return cv2.resize(square, size, interpolation=cv2.INTER_AREA)


def with_map(picture: np.ndarray, activation: np.ndarray, probability: float) -> np.ndarray:
    """Every map has a peak, so the peak's colour stands for the image's probability, on one scale for all images."""
    warmth = _warmth(activation, probability, *picture.shape[1::-1])
    tint, clearness = (cv2.applyColorMap(warmth, table) for table in _tables())
    return mark_peak(cv2.add(cv2.multiply(picture, clearness, scale=1 / 255), tint), activation)


def map_layer(activation: np.ndarray, probability: float, side: int) -> np.ndarray:
    """The same colours as RGBA, for a page to lay over the picture."""
    return colour_scale()[_warmth(activation, probability, side, side)]


@cache
def colour_scale() -> np.ndarray:
    """RGBA for 256 probabilities from 0 to 1. It starts steeply, since a rare finding's threshold is low."""
    level = np.sqrt(np.linspace(0, 1, 256)).reshape(-1, 1)
    colours = cv2.applyColorMap((level * HOTTEST).astype(np.uint8), cv2.COLORMAP_INFERNO)[:, 0, ::-1]
    return np.hstack([colours, (1.5 * level).clip(max=1) * OPACITY * 255]).round().astype(np.uint8)


def _warmth(activation: np.ndarray, probability: float, width: int, height: int) -> np.ndarray:
    # Squared, so that on the scale's square root the colour falls off from the peak as the map does.
    return cv2.convertScaleAbs(np.maximum(heat(activation, width, height), 0) ** 2, alpha=255 * float(probability))


def mark_peak(picture: np.ndarray, activation: np.ndarray) -> np.ndarray:
    """Draws on `picture` itself."""
    (height, width), (x, y) = picture.shape[:2], peak(activation)
    size, thickness = max(max(width, height) // 40, 9), max(max(width, height) // 500, 1)
    return cv2.drawMarker(picture, (int(x * width), int(y * height)), WHITE, cv2.MARKER_CROSS, size, thickness)


def outlines(mask: np.ndarray) -> list[np.ndarray]:
    """Each as points x 2, in shares of the image's width and height."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return [(contour[:, 0] + 0.5) / GRID for contour in contours]


def outlined(picture: np.ndarray, mask: np.ndarray, thickness: int) -> np.ndarray:
    scaled = [(points * picture.shape[1::-1]).astype(np.int32) for points in outlines(mask)]
    return cv2.polylines(picture.copy(), scaled, True, OUTLINE, thickness)


@cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """For each level of warmth, the colour that is added and the share of the picture that is left."""
    colours, opacity = colour_scale()[:, None, :3], colour_scale()[:, None, 3:].repeat(3, 2)
    return (colours * (opacity / 255)).round().astype(np.uint8), 255 - opacity
