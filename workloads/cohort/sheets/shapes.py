"""Points, boxes, polygons and masks in an image's pixels, and the lesions that they become."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from workloads.cohort.case import Lesion
from workloads.cohort.sheets.faults import Faults
from workloads.cohort.sheets.records import SourceImage
from workloads.errors import InputError

if TYPE_CHECKING:
    from workloads.cohort.sheets.masks import Runs

MOST_PIXELS = 200_000_000  # of a mask
SLACK = 1.0  # pixels: tools differ on whether they count from 0 or from 1
SAME_PROPORTIONS = 0.02  # allows for the rounding of a resized copy's sides


class BadDrawing(Exception):
    """A drawing cannot be read. The message quotes nothing from the file."""


@contextmanager
def malformed(faults: Faults, row: int | None, private: str) -> Iterator[None]:
    """Record a failure as a fault of the row. Parsers raise all sorts on bad input, in words that may quote it."""
    rows = [row] if row else []
    try:
        yield
    except BadDrawing as error:
        faults.add(str(error), rows, private)
    except (InputError, MemoryError, ImportError):
        raise
    except Exception as error:
        faults.add("it is damaged, or not as its tool writes it. Export it again.", rows, f"{private}: {error!r}")


@dataclass(frozen=True, slots=True)
class Shape:
    left: float
    top: float
    right: float
    bottom: float
    outline: bytes | None = None
    drawn_on: tuple[float, float] | None = None  # the rows and columns of the picture, where they are known
    stretches: bool = False  # that picture is known to be the whole image, whatever its proportions

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        return self.left, self.top, self.right, self.bottom

    @property
    def is_on_square(self) -> bool:
        return bool(self.drawn_on and self.drawn_on[0] == self.drawn_on[1])

    def on(self, rows: Any, columns: Any) -> "Shape":
        """The shape with its picture's size as a file states it, which may be blank or zero."""
        size = float(rows or 0), float(columns or 0)
        if not math.isfinite(sum(self.bounds) + sum(size)):
            raise BadDrawing("a coordinate is not a number. Export it again.")
        if min(size) <= 0 < max(size):
            raise BadDrawing("its picture has a width or a height, but not both. Fill in the other.")
        return replace(self, drawn_on=size) if min(size) > 0 else self

    def has_proportions_of(self, image: SourceImage) -> bool:
        rows, columns = self.drawn_on or (image.rows, image.columns)
        return math.isclose(rows * image.columns, columns * image.rows, rel_tol=SAME_PROPORTIONS)

    def scaled_to(self, image: SourceImage) -> "Shape":
        rows, columns = self.drawn_on or (image.rows, image.columns)
        down, across = image.rows / rows, image.columns / columns
        return replace(
            self, left=self.left * across, top=self.top * down, right=self.right * across, bottom=self.bottom * down
        )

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
        if outline and (left, top, right, bottom) != self.bounds:
            bits = np.unpackbits(np.frombuffer(outline, np.uint8)).reshape(Lesion.OUTLINE, Lesion.OUTLINE)
            rows = _cells(top - self.top, bottom - self.top, self.bottom - self.top)
            columns = _cells(left - self.left, right - self.left, self.right - self.left)
            outline = np.packbits(bits[np.ix_(rows, columns)]).tobytes()
        across, down = image.columns, image.rows
        return Lesion(finding, left / across, top / down, right / across, bottom / down, size_mm, outline)


@dataclass(frozen=True, slots=True)
class Mark:
    """What a row, or any tool's export, says of an image."""

    image: str
    word: str = ""  # for the finding; blank where the image is only listed
    # None for a label of the whole image. Called only for a wanted finding, so others cost nothing.
    shapes: "Callable[[], Sequence[Shape | Runs]] | None" = None
    reader: str = ""
    row: int = 0


@dataclass(frozen=True, slots=True)
class Drawing:
    """A row of the lesion sheet, for one finding."""

    image: str  # the text of the image cell
    row: int
    finding: int
    shapes: "Sequence[Shape | Runs]"
    reader: str = ""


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


def from_box(left: float, top: float, right: float, bottom: float, *, degrees: float = 0) -> Shape:
    """A box, turned clockwise about its centre."""
    if right < left or bottom < top:
        raise BadDrawing("the box ends before it starts. Give its top left corner as x and y.")
    if not degrees % 360:
        return Shape(left, top, right, bottom)
    corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    return from_polygons([turned(corners, degrees, corners.mean(axis=0))])


def from_ellipse(x: float, y: float, across: float, down: float, *, degrees: float = 0) -> Shape:
    """From its centre and its two radii, turned clockwise."""
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    rim = np.column_stack([x + across * np.cos(angles), y + down * np.sin(angles)])
    return from_polygons([turned(rim, degrees, (x, y))])


def from_points(points: Any) -> list[Shape]:
    return [Shape(x, y, x, y) for x, y in np.array(points, float).reshape(-1, 2).tolist()]


def from_line(points: Any) -> list[Shape]:
    """The area that a line goes round. An arrow or a ruler goes round none, and does not say where the lesion is."""
    import cv2

    corners = np.array(points, float).reshape(-1, 2)
    if len(corners) < 4:
        return []
    _, (length, width), _ = cv2.minAreaRect(contour := corners.astype(np.float32))
    return [from_polygons([corners])] if cv2.contourArea(contour) > length * width / 4 else []


def from_turns(counts: Sequence[int], rows: int, columns: int) -> np.ndarray:
    """A mask from runs of outside and inside that take turns along its rows."""
    if rows * columns > MOST_PIXELS or sum(counts) != rows * columns or min(counts) < 0:
        raise BadDrawing(f"the runs should add up to the mask's size, of at most {MOST_PIXELS:,} pixels.")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(rows, columns)


def turned(points: np.ndarray, degrees: float, pivot: Any) -> np.ndarray:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.round((points - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot, 6)


def from_polygons(polygons: Sequence[Any]) -> Shape:
    """One shape from the corners (x, y) of its parts."""
    import cv2

    if any(np.size(polygon) < 6 or np.size(polygon) % 2 or not np.isfinite(polygon).all() for polygon in polygons):
        raise BadDrawing("a polygon needs x and y for each of three corners or more.")
    polygons = [np.reshape(polygon, (-1, 2)) for polygon in polygons]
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
