"""A mask image as shapes, one for each connected region."""

from dataclasses import replace

import numpy as np

from workloads.cohort.sheets.shapes import MOST_PIXELS, Shape, from_pixels
from workloads.storage import Location

MOST_REGIONS = 200
JPEG = b"\xff\xd8"


def read_mask(cell: str, folder: Location) -> list[Shape] | str:
    """The shapes, or else the fault, which leaves out the mask's name because that may identify someone."""
    import cv2

    path = cell.replace("\\", "/").removeprefix("./")
    try:
        data = (Location.of(path) if path.startswith("/") or "://" in path else folder / path).read_bytes()
    except (OSError, ValueError):
        return "the mask cannot be opened. Give its path from the lesion sheet's folder."
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        pixels = None
    if pixels is None:
        return "the mask is damaged, or is no PNG, TIFF or JPEG. Save it again as a PNG."
    if pixels.shape[0] * pixels.shape[1] > MOST_PIXELS:
        return f"the mask is past the limit of {MOST_PIXELS:,} pixels. Save it at its image's size."
    inside = _foreground(pixels, lossy=data.startswith(JPEG))
    count, regions, boxes, _ = cv2.connectedComponentsWithStats(inside.astype(np.uint8))
    if count > MOST_REGIONS + 1 or inside[[0, 0, -1, -1], [0, -1, 0, -1]].all():
        return f"the mask should be zero (black) outside the lesions, and have at most {MOST_REGIONS} regions."
    return [
        replace(from_pixels(regions[y : y + height, x : x + width] == n, x, y), drawn_on=regions.shape[:2])
        for n, (x, y, width, height, _) in enumerate(boxes.tolist())
        if n
    ]


def _foreground(pixels: np.ndarray, lossy: bool) -> np.ndarray:
    if pixels.ndim == 3:
        transparent = pixels.shape[2] == 4 and not pixels[..., 3].all()
        pixels = pixels[..., 3] if transparent else pixels[..., :3].max(axis=2)
    return pixels > (pixels.max() / 2 if lossy else 0)  # JPEG leaves faint ripples round an edge
