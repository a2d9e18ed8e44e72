"""Find text that is burned into a picture, and cover it.

The detector is PaddleOCR's (Apache-2.0), whose weights come in RapidOCR's wheel. OpenCV runs that file: RapidOCR's own
code can download models, and ONNX Runtime sends telemetry unless it is told not to.
"""

import threading
from collections.abc import Iterator
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import cv2
import numpy as np

from workloads.cohort.radiograph import resize
from workloads.cohort.radiograph.resampling import to_8_bits
from workloads.errors import CxrError

PACKAGE, DETECTOR = "rapidocr", "rapidocr/models/PP-OCRv6_det_small.onnx"
WHOLE_SIDE, MOST_ENLARGED = 416, 1.75  # the whole picture is searched at this side, or as near as it can be enlarged
STRIDE = 32  # the detector's input is a multiple of this
BORDER = 16  # pixels added around the picture, so that text at its edge is found
OUTLINE, SURE = 0.1, 0.85  # probabilities: where a line of text ends, and what it must reach somewhere
# The detector marks only a line's core. In thicknesses of it: what is added all round, and how far letters may go on.
MARGIN, REACH = 0.7, 6
# It also takes a lung, a port or an electrode for one letter. `_is_text` tells them apart, by shares of the side.
THICK, THICKEST, RIM = 0.07, 0.15, 0.15
WORD, LINE = 2, 2.5  # the least length of each, in thicknesses
SHARP, FINE_PRINT = 70, 25  # local contrasts in grey levels: of all strokes, and of the thinnest

_one_at_a_time = threading.Lock()  # a network holds its input


def network_input(pixels: np.ndarray, size: int, mask_text: bool) -> np.ndarray:
    """The square that ingest stores and prediction scores."""
    square = resize(pixels, size)
    return cover_text(square) if mask_text else square


def cover_text(square: np.ndarray) -> np.ndarray:
    """A copy, in which each line of text is a flat patch as bright as its background."""
    text = np.zeros(square.shape, np.uint8)
    for corners in _text_in(to_8_bits(square)):
        cv2.fillConvexPoly(text, np.rint(corners).astype(np.int32), (1,))
    covered, (count, patches) = square.copy(), cv2.connectedComponents(text)
    for inside in (patches == number for number in range(1, count)):
        covered[inside] = np.median(square[inside])
    return covered


def _text_in(grey: np.ndarray) -> Iterator[np.ndarray]:
    """The corners of each line. The whole picture is searched, and then at full size each part with fine print left."""
    side = min(WHOLE_SIDE, round(MOST_ENLARGED * len(grey)))
    whole = cv2.resize(grey, (side, side), interpolation=cv2.INTER_CUBIC if side > len(grey) else cv2.INTER_AREA)
    found = list(_lines(whole, 0, 0, side, side))
    full = max(grey, whole, key=len)
    fine = _fine_print(full).view(np.uint8)
    for corners in found:
        cv2.fillConvexPoly(fine, np.rint(corners * len(full)).astype(np.int32), (0,))
    _, _, parts, _ = cv2.connectedComponentsWithStats(cv2.dilate(fine, np.ones((STRIDE, 2 * STRIDE), np.uint8)))
    found += [corners for part in parts[1:, :4].tolist() for corners in _lines(full, *part)]
    return (corners * len(grey) for corners in found)


def _strokes(grey: np.ndarray, window: int) -> np.ndarray:
    """What is thinner than half the window. Shading and the edges of broad shapes, such as the heart, are gone."""
    return 1.5 * (grey.astype(np.float32) - cv2.medianBlur(grey, window))


def _fine_print(grey: np.ndarray) -> np.ndarray:
    return _contrast(_strokes(grey, 9)) >= FINE_PRINT


def _contrast(strokes: np.ndarray) -> np.ndarray:
    return np.sqrt(np.abs(cv2.blur(np.square(strokes), (9, 9))))


def _lines(picture: np.ndarray, x: int, y: int, width: int, height: int) -> Iterator[np.ndarray]:
    """The corners of each line in this part of the picture, as shares of the picture's side."""
    borders = [(BORDER, BORDER + -each % STRIDE) for each in (height, width)]
    grey, origin = np.pad(picture[y : y + height, x : x + width], borders, "edge"), np.array([x, y]) - BORDER
    strokes = _strokes(grey, 31)
    with _one_at_a_time:
        _detector().setInput(np.tile((strokes / 127).clip(-1, 1), (1, 3, 1, 1)))
        text = _detector().forward()[0, 0].copy()
    if text.max() < SURE:
        return
    contrast, fine = _contrast(strokes), _fine_print(grey)
    _, patches = cv2.connectedComponents((text > OUTLINE).view(np.uint8))
    for number in np.unique(patches[text >= SURE]):
        inside = patches == number
        core = _rectangle(inside)
        if _is_text((origin + core[0]) / len(picture), np.divide(core[1], len(picture)), contrast[inside].mean()):
            # Where the detector stops short of a line's end, the letters that follow are still fine print.
            along = cv2.fillConvexPoly(np.zeros(text.shape, np.uint8), _grown(core, REACH, 0).astype(np.int32), (1,))
            _, parts = cv2.connectedComponents(((along > 0) & fine | inside).view(np.uint8))
            yield (origin + _grown(_rectangle(parts == parts[inside][0]), MARGIN, MARGIN)) / len(picture)


def _is_text(middle: np.ndarray, sides: np.ndarray, contrast: float) -> bool:
    """A long, thin line is text. Anything else must be sharp, and a lone letter must also lie at the picture's rim."""
    thickness, length = sorted(sides)
    if length >= LINE * thickness and thickness <= THICK:
        return True
    at_rim = min(*middle, *(1 - middle)) <= RIM
    return contrast >= SHARP and thickness <= THICKEST and (length >= WORD * thickness or at_rim)


def _rectangle(mask: np.ndarray) -> cv2.typing.RotatedRect:
    return cv2.minAreaRect(cv2.findNonZero(mask.view(np.uint8)))


def _grown(rectangle: cv2.typing.RotatedRect, at_ends: float, at_sides: float) -> np.ndarray:
    """The corners, after adding so many times its thickness."""
    middle, sides, angle = rectangle
    grown = [each + 2 * (min(sides) + 1) * (at_ends if each > min(sides) else at_sides) for each in sides]
    return cv2.boxPoints((middle, grown, angle))


@cache
def _detector() -> cv2.dnn.Net:
    try:
        weights = Path(str(distribution(PACKAGE).locate_file(DETECTOR))).read_bytes()
    except (PackageNotFoundError, OSError):
        raise CxrError(
            f"The text detector ({DETECTOR}) is not installed, so burned-in names cannot be covered. "
            f"Add it with: pip install '{PACKAGE}==3.10.*'"
        ) from None
    return cv2.dnn.readNetFromONNX(np.frombuffer(weights, np.uint8))
