"""The paper's Figures 3 to 5: the radiograph, its drawn lesions and a class activation map, side by side."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import cv2
import numpy as np

from workloads.cohort.store import Cohort
from workloads.evaluation.localisation import lesion_mask, lesions_of
from workloads.evaluation.sample import Sample
from workloads.report.choosing import Shown, standing
from workloads.report.drawing import INK, MUTED, captioned_png, label
from workloads.report.overlay import in_grey, in_proportion, outlined, with_map
from workloads.report.shown import shown_pixels

TILE = 224  # pixels, of the longer side
GAP = 4
KEY = "Original, any drawn lesion, and map. A peak goes from clear through purple to yellow as the probability rises."


@dataclass(frozen=True, eq=False)
class Strip:
    """One image as a row of tiles: the original, its lesions if any are drawn, and a map for each model."""

    image_id: str
    finding: str
    standing: str  # among the first model's hits, misses or false alarms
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
    original = in_grey(in_proportion(shown_pixels(cohort, case), case.rows, case.columns, TILE))
    lesions = lesions_of(case, finding)
    mask = lesion_mask(lesions)
    maps, calls = [], []
    for sample in samples:
        probability, threshold = sample.probabilities[shown], sample.thresholds[shown.finding]
        positive = probability >= threshold
        maps.append(outlined(with_map(original, sample.map(*shown), probability), mask, 1))
        calls.append(
            f"called {'positive' if positive else 'negative'} at {probability:.3f} (threshold {threshold:.3f})"
        )
    present = "present" if lesions else "present, not drawn"
    truth = {1: present, 0: "absent"}.get(samples[0].labels[shown], "unknown")
    tiles = tuple(map(_squared, (original, *([outlined(original, mask, 2)] if lesions else []), *maps)))
    return Strip(case.image_id, finding, standing(samples[0], shown), truth, tuple(calls), tiles)


def sheet(title: str, strips: Sequence[Strip]) -> bytes:
    """Strips of one model in two columns, as a PNG."""
    top, margin, width, height = 56, 16, 3 * (TILE + GAP) + 16, TILE + 50
    size = margin + 2 * width, top + max(ceil(len(strips) / 2) * height, 30)
    canvas = np.full((size[1], size[0], 3), 255, np.uint8)
    texts = [(margin, 24, title, 17, INK), (margin, 44, KEY if strips else "There is no such test image.", 13, MUTED)]
    for i, one in enumerate(strips):
        x, y = margin + i % 2 * width, top + i // 2 * height
        canvas[y : y + TILE, x : x + len(one.tiles) * (TILE + GAP)] = one.pixels
        name = ", ".join(filter(None, (label(one.finding), one.standing)))
        texts.append((x, y + TILE + 17, f"{name}: {one.truth}; {one.calls[0]}", 12, INK))
        texts.append((x, y + TILE + 33, f"image {one.image_id}", 11, MUTED))
    return captioned_png(canvas, texts)


def _squared(picture: np.ndarray) -> np.ndarray:
    spare = [TILE - side for side in picture.shape[:2]]
    return np.pad(picture, [*((n // 2, n - n // 2) for n in spare), (0, 0)])
