"""Display shutters: the part of the image that a viewer would show (PS3.3 C.7.6.11 and C.7.6.15)."""

import cv2
import numpy as np

from workloads.cohort.radiograph.header import Header
from workloads.cohort.radiograph.tags import Tags

EDGES = ("UpperHorizontal", "LowerHorizontal", "LeftVertical", "RightVertical")
FARTHEST = 2**15  # keeps wild coordinates within what OpenCV can draw
OVERLAY_ROWS, OVERLAY_COLUMNS, OVERLAY_ORIGIN, OVERLAY_DATA = 0x0010, 0x0011, 0x0050, 0x3000


def shutter_openings(tags: Tags, header: Header) -> list[np.ndarray]:
    """For each shutter that hides something, a mask that is not 0 where the image shows.

    A shutter that is incomplete or would hide everything is a device's placeholder, and is ignored.
    """
    named = tags.term("ShutterShape")
    shapes = {"RECTANGULAR": _rectangle, "CIRCULAR": _circle, "POLYGONAL": _polygon, "BITMAP": _bitmap}
    openings = []
    for name, draw in shapes.items():
        if name in named:
            opening = np.zeros((header.rows, header.columns), np.uint8)
            draw(opening, tags, header)
            if 0 < np.count_nonzero(opening) < opening.size:
                openings.append(opening)
    return openings


def _positions(tags: Tags, *keywords: str) -> list[int]:
    """Rows and columns counted from 0, where DICOM counts from 1."""
    values = (value for keyword in keywords for value in tags.numbers(keyword))
    return [int(min(max(value, -FARTHEST), FARTHEST)) - 1 for value in values]


def _rectangle(opening: np.ndarray, tags: Tags, header: Header) -> None:
    edges = [max(edge, 0) for edge in _positions(tags, *(f"Shutter{edge}Edge" for edge in EDGES))]
    if len(edges) == 4 and edges[0] < edges[1] and edges[2] < edges[3]:
        opening[edges[0] : edges[1] + 1, edges[2] : edges[3] + 1] = 1


def _circle(opening: np.ndarray, tags: Tags, header: Header) -> None:
    centre = _positions(tags, "CenterOfCircularShutter")
    radius = min(tags.number("RadiusOfCircularShutter", 0), FARTHEST)
    if len(centre) != 2 or radius <= 0:
        return
    # The radius counts pixels along a row, so where pixels are not square it spans another number of rows.
    ratio = header.spacing or tags.numbers("PixelAspectRatio")
    aspect = ratio[0] / ratio[1] if len(ratio) == 2 and min(ratio) > 0 else 1
    across = radius**2 - ((np.arange(header.rows) - centre[0]) * min(aspect, FARTHEST)) ** 2
    np.less_equal((np.arange(header.columns) - centre[1]) ** 2, across[:, None], out=opening.view(bool))


def _polygon(opening: np.ndarray, tags: Tags, header: Header) -> None:
    values = _positions(tags, "VerticesOfThePolygonalShutter")
    vertices = list(zip(values[1::2], values[::2], strict=False))  # OpenCV wants the column first
    if len(set(vertices)) >= 3:
        cv2.fillPoly(opening, [np.array(vertices, np.int32)], (1,))


def _bitmap(opening: np.ndarray, tags: Tags, header: Header) -> None:
    """The set bits of an overlay plane hide the image."""
    group = tags.word("ShutterOverlayGroup") << 16
    rows, columns = tags.word(group | OVERLAY_ROWS), tags.word(group | OVERLAY_COLUMNS)
    data, origin = tags.words(group | OVERLAY_DATA), tags.words(group | OVERLAY_ORIGIN).view(np.int16)
    if not 0 < rows * columns <= 16 * len(data):
        return
    plane = np.unpackbits(data.astype("<u2").view(np.uint8), count=rows * columns, bitorder="little")
    top, left = (int(value) - 1 for value in origin) if len(origin) == 2 else (0, 0)
    hidden = plane.reshape(rows, columns)[max(-top, 0) :, max(-left, 0) :]
    covered = opening[max(top, 0) :, max(left, 0) :][: hidden.shape[0], : hidden.shape[1]]
    opening[:] = 1
    covered -= hidden[: covered.shape[0], : covered.shape[1]]
