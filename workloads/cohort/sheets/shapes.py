"""Points, boxes, polygons and masks in an image's pixels, and the lesions that they become."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workloads.cohort.case import Lesion
from workloads.cohort.sheets.records import SourceImage

MOST_PIXELS = 200_000_000  # of a mask
SLACK = 1.0  # pixels: tools differ on whether they count from 0 or from 1


@dataclass(frozen=True, slots=True)
class Shape:
    left: float
    top: float
    right: float
    bottom: float
    outline: bytes | None = None
    drawn_on: tuple[int, int] | None = None  # the rows and columns of the picture, where the file says

    def centred_in(self, image: SourceImage) -> bool:
        x, y = (self.left + self.right) / 2, (self.top + self.bottom) / 2
        return 0 <= x <= image.columns and 0 <= y <= image.rows

    def overhangs(self, image: SourceImage) -> bool:
        return max(-self.left, -self.top, self.right - image.columns, self.bottom - image.rows) > SLACK

    def lesion(self, finding: str, image: SourceImage) -> Lesion:
        """The part of the shape that lies inside the image."""
        left, top = max(self.left, 0), max(self.top, 0)
        right, bottom = min(self.right, image.columns), min(self.bottom, image.rows)
        size_mm = None
        if image.spacing:
            size_mm = max((bottom - top) * image.spacing[0], (right - left) * image.spacing[1]) or None
        outline = self.outline
        if outline and (left, top, right, bottom) != (self.left, self.top, self.right, self.bottom):
            bits = np.unpackbits(np.frombuffer(outline, np.uint8)).reshape(Lesion.OUTLINE, Lesion.OUTLINE)
            rows = _cells(top - self.top, bottom - self.top, self.bottom - self.top)
            columns = _cells(left - self.left, right - self.left, self.right - self.left)
            outline = np.packbits(bits[np.ix_(rows, columns)]).tobytes()
        across, down = image.columns, image.rows
        return Lesion(finding, left / across, top / down, right / across, bottom / down, size_mm, outline)


@dataclass(frozen=True, slots=True)
class Drawing:
    """A row of the lesion sheet, for one finding."""

    image: str  # the text of the image cell
    row: int
    finding: int
    shapes: Sequence[Shape]


def _cells(start: float, stop: float, length: float) -> np.ndarray:
    """The cells of an outline `length` pixels long that cover `start` to `stop`."""
    centres = start + (np.arange(Lesion.OUTLINE) + 0.5) * (stop - start) / Lesion.OUTLINE
    return (centres / length * Lesion.OUTLINE).astype(int)


def from_pixels(inside: np.ndarray, left: int = 0, top: int = 0) -> Shape:
    """The shape of a boolean array's true pixels, of which there must be one. It starts at (left, top)."""
    import cv2

    x, y, width, height = cv2.boundingRect(inside.astype(np.uint8))
    crop = inside[y : y + height, x : x + width].astype(np.float32)
    cover = cv2.resize(crop, (Lesion.OUTLINE, Lesion.OUTLINE), interpolation=cv2.INTER_AREA)
    outline = np.packbits(cover >= cover.max() / 2).tobytes()
    return Shape(left + x, top + y, left + x + width, top + y + height, outline)


def from_polygons(polygons: Sequence[np.ndarray]) -> Shape:
    """One shape from the corners (x, y) of its parts."""
    import cv2

    corners = np.concatenate(polygons)
    low, high = corners.min(axis=0), corners.max(axis=0)
    left, top, right, bottom = map(float, (*low, *high))
    if (high == low).any():
        return Shape(left, top, right, bottom)
    fine = 4  # fillPoly paints every cell that an edge touches, which on a coarse grid would swell the shape
    canvas = np.zeros((Lesion.OUTLINE * fine,) * 2, np.uint8)
    for polygon in polygons:  # one at a time, or overlapping parts would cancel
        points = np.rint((polygon - low) / (high - low) * (len(canvas) - 1)).astype(np.int32)
        cv2.fillPoly(canvas, [points], (1,))
    outline = np.packbits(canvas[fine // 2 :: fine, fine // 2 :: fine]).tobytes()
    return Shape(left, top, right, bottom, outline)
