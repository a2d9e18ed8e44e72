"""The paper's Figures 3 to 5: the radiograph, its drawn lesions and a class activation map, side by side."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import cv2
import numpy as np
from matplotlib.figure import Figure

from workloads.cohort.store import Cohort
from workloads.evaluation.localisation import lesion_mask, lesions_of
from workloads.evaluation.sample import Sample
from workloads.report.choosing import Shown
from workloads.report.drawing import MUTED, label
from workloads.report.overlay import in_grey, outlined, with_map
from workloads.report.shown import shown_pixels

TILE = 224  # pixels, of the longer side
GAP = 4
SHEET_DPI = 100


@dataclass(frozen=True, eq=False)
class Strip:
    """One image as a row of tiles: the original, its lesions, and a map for each model."""

    finding: str
    truth: str
    calls: tuple[str, ...]  # for each map
    tiles: tuple[np.ndarray, ...]  # RGB

    @property
    def pixels(self) -> np.ndarray:
        return np.hstack([np.pad(t, [(0, 0), (0, GAP), (0, 0)], constant_values=255) for t in self.tiles])

    @property
    def sources(self) -> list[str]:
        """The tiles, for `img` elements."""
        coded = (cv2.imencode(".jpg", t[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1] for t in self.tiles)
        return [f"data:image/jpeg;base64,{b64encode(jpeg.tobytes()).decode()}" for jpeg in coded]


def strip(cohort: Cohort, samples: Sequence[Sample], shown: Shown) -> Strip:
    """`samples` are the same images as scored by each model."""
    case, finding = samples[0].cases[shown.case], samples[0].findings[shown.finding]
    original = _radiograph(shown_pixels(cohort, case), case.rows or 1, case.columns or 1)
    lesions = lesions_of(case, finding)
    mask = lesion_mask(lesions)
    maps, calls = [], []
    for sample in samples:
        probability, threshold = sample.probabilities[shown], sample.thresholds[shown.finding]
        positive = probability >= threshold
        maps.append(outlined(with_map(original, sample.map(*shown), positive), mask, 1))
        calls.append(
            f"called {'positive' if positive else 'negative'} at {probability:.3f} (threshold {threshold:.3f})"
        )
    present = "present" if lesions else "present, not drawn"
    tiles = tuple(map(_squared, (original, outlined(original, mask, 2), *maps)))
    return Strip(finding, present if samples[0].labels[shown] == 1 else "absent", tuple(calls), tiles)


def sheet(title: str, strips: Sequence[Strip]) -> Figure:
    """Strips of one model in two columns, to be saved at SHEET_DPI."""
    top, margin, width, height = 56, 16, 3 * (TILE + GAP) + 16, TILE + 34
    size = margin + 2 * width, top + max(ceil(len(strips) / 2) * height, 30)
    figure = Figure((size[0] / SHEET_DPI, size[1] / SHEET_DPI), SHEET_DPI)
    canvas = np.full((size[1], size[0], 3), 255, np.uint8)

    def write(x: int, y: int, text: str, points: int = 9, colour: str | None = None) -> None:
        figure.text(x / size[0], 1 - y / size[1], text, size=points, color=colour)

    write(margin, 24, title, 12)
    write(margin, 44, "Original, drawn lesion, map." if strips else "There is no such test image.", 9, MUTED)
    for i, one in enumerate(strips):
        x, y = margin + i % 2 * width, top + i // 2 * height
        canvas[y : y + TILE, x : x + 3 * (TILE + GAP)] = one.pixels
        write(x, y + TILE + 17, f"{label(one.finding)}: {one.truth}; {one.calls[0]}")
    figure.figimage(canvas, zorder=-1)
    return figure


def _radiograph(pixels: np.ndarray, rows: int, columns: int) -> np.ndarray:
    size = [max(round(TILE * side / max(rows, columns)), 1) for side in (columns, rows)]
    return in_grey(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))


def _squared(picture: np.ndarray) -> np.ndarray:
    spare = [TILE - side for side in picture.shape[:2]]
    return np.pad(picture, [*((n // 2, n - n // 2) for n in spare), (0, 0)])
