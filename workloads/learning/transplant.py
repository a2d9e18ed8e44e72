"""Drawn lesions, blended into other training images at the same place, so that each teaches the maps many times."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from workloads.cohort.case import Case, Lesion

SHAM_SHARE = 0.35  # of transplants bring healthy tissue, or the seam would give the label away
MARGIN = 0.01  # of the image's side, around a lesion's bounds
WHOLE, GONE = 0.9, 1.6  # the donor fades out between these multiples of the ellipse in the bounds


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


def blend(host: np.ndarray, donor: np.ndarray, place: Lesion) -> None:
    """Change `host` in place. The donor takes on its contrast, and its brightness along the seam."""
    rows, down = _reach(place.top, place.bottom, host.shape[0])
    columns, across = _reach(place.left, place.right, host.shape[1])
    share = ((GONE - np.hypot(down[:, None], across)) / (GONE - WHOLE)).clip(0, 1)
    (level, spread), (own_level, own_spread) = _tone(host), _tone(donor)
    before = host[rows, columns].astype(np.float32)
    change = (donor[rows, columns].astype(np.float32) - own_level) * (spread / own_spread) + level - before
    seam = share * (1 - share)
    change -= (change * seam).sum() / max(seam.sum(), 1e-6)
    host[rows, columns] = (before + share * change).round().clip(0, np.iinfo(host.dtype).max)


def _reach(low: float, high: float, size: int) -> tuple[slice, np.ndarray]:
    """The pixels along one axis that a lesion changes, and their distances from its middle, in its radii."""
    distances = ((np.arange(size, dtype=np.float32) + 0.5) / size - (low + high) / 2) / ((high - low) / 2 + MARGIN)
    reached = slice(*np.searchsorted(distances, (-GONE, GONE)))
    return reached, distances[reached]


def _tone(pixels: np.ndarray) -> tuple[float, float]:
    step = max(len(pixels) // 128, 1)
    sample = pixels[::step, ::step]
    return float(sample.mean()), max(float(sample.std()), 1.0)
