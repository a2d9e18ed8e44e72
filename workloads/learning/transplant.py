"""Copy-paste augmentation: drawn lesions are blended into other training images, so each teaches the maps often."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from workloads.cohort.case import Case, Lesion

SHAM_SHARE = 0.35  # of transplants bring healthy tissue, or the seam would give the label away
MARGIN = 0.01  # of the image's side, around a lesion's bounds
WHOLE, GONE = 0.9, 1.6  # the donor fades out between these multiples of the ellipse in the bounds
CELLS = 32  # to a side, when the chests are aligned
CONTEXT, FURTHEST = 6, 5  # in cells: the anatomy around a lesion that is matched, and how far the lesion may move


class Transplant(NamedTuple):
    donor: Case
    place: Lesion  # the donor's own lesion, or for a sham another image's

    @property
    def is_sham(self) -> bool:
        return self.place not in self.donor.lesions


class Donors:
    def __init__(self, cases: Sequence[Case], healthy: Mapping[str, list[Case]]) -> None:
        """A point does not say how much to take, and a centre without healthy images can give no sham."""
        self._healthy = healthy
        self._lesions = [
            Transplant(case, lesion)
            for case in cases
            for lesion in case.lesions
            if not lesion.is_point and healthy.get(case.centre)
        ]

    def draw(self, random: np.random.Generator) -> Transplant | None:
        if not self._lesions:
            return None
        real = self._lesions[random.integers(len(self._lesions))]
        if random.random() >= SHAM_SHARE:
            return real
        pool = self._healthy[real.donor.centre]
        return real._replace(donor=pool[random.integers(len(pool))])


def align(host: np.ndarray, donor: np.ndarray, place: Lesion) -> Lesion:
    """The lesion, moved to where the host looks most like its surroundings in the donor.

    Lungs lie higher or lower from one image to the next, so the same place may be the host's belly or shoulder.
    """
    lesion = replace(place, outline=None).mask(CELLS)
    window = tuple(slice(max(cells.min() - CONTEXT, 0), cells.max() + 1 + CONTEXT) for cells in lesion.nonzero())
    around, sought = ~lesion[window], _coarse(donor)[window]
    if not around.any():
        return place
    padded = np.pad(_coarse(host), FURTHEST, "edge")[tuple(slice(w.start, w.stop + 2 * FURTHEST) for w in window)]
    likeness = cv2.matchTemplate(padded, sought, cv2.TM_CCOEFF_NORMED, mask=around.view(np.uint8))
    down, across = (np.mgrid[: likeness.shape[0], : likeness.shape[1]] - FURTHEST) / CELLS
    inside = (place.left + across >= 0) & (place.right + across <= 1)
    inside &= (place.top + down >= 0) & (place.bottom + down <= 1)
    # Along an edge many places match alike, and the nearest is the best guess.
    fit = np.where(inside, np.nan_to_num(likeness, posinf=0, neginf=0) - 2 * (down**2 + across**2), -np.inf)
    x, y = (float(shift.flat[fit.argmax()]) for shift in (across, down))
    return replace(place, left=place.left + x, top=place.top + y, right=place.right + x, bottom=place.bottom + y)


def blend(host: np.ndarray, donor: np.ndarray, source: Lesion, place: Lesion) -> None:
    """Copy `source` to `place` in `host`. The donor takes on the host's contrast, and its brightness along the seam."""
    rows, down = _reach(place.top, place.bottom, host.shape[0])
    columns, across = _reach(place.left, place.right, host.shape[1])
    from_rows, from_columns = (
        np.arange(reached.start, reached.stop) + round(shift * len(host))
        for reached, shift in ((rows, source.top - place.top), (columns, source.left - place.left))
    )
    part = donor.take(from_rows, 0, mode="clip").take(from_columns, 1, mode="clip")
    share = ((GONE - np.hypot(down[:, None], across)) / (GONE - WHOLE)).clip(0, 1)
    (level, spread), (own_level, own_spread) = _tone(host), _tone(donor)
    before = host[rows, columns].astype(np.float32)
    change = (part.astype(np.float32) - own_level) * (spread / own_spread) + level - before
    seam = share * (1 - share)
    change -= (change * seam).sum() / max(seam.sum(), 1e-6)
    host[rows, columns] = (before + share * change).round().clip(0, np.iinfo(host.dtype).max)


def _reach(low: float, high: float, size: int) -> tuple[slice, np.ndarray]:
    """The pixels along one axis that a lesion changes, and their distances from its middle, in its radii."""
    distances = ((np.arange(size, dtype=np.float32) + 0.5) / size - (low + high) / 2) / ((high - low) / 2 + MARGIN)
    reached = slice(*np.searchsorted(distances, (-GONE, GONE)))
    return reached, distances[reached]


def _coarse(pixels: np.ndarray) -> np.ndarray:
    step = max(len(pixels) // (4 * CELLS), 1)
    return cv2.resize(pixels[::step, ::step].astype(np.float32), (CELLS, CELLS), interpolation=cv2.INTER_AREA)


def _tone(pixels: np.ndarray) -> tuple[float, float]:
    step = max(len(pixels) // 128, 1)
    sample = pixels[::step, ::step]
    return float(sample.mean()), max(float(sample.std()), 1.0)
