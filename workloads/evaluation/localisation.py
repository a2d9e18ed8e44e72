"""Class activation maps scored against the drawn lesions."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from workloads.cohort.case import Case, Lesion
from workloads.evaluation.intervals import Estimate, share_estimate
from workloads.evaluation.resampling import Resamples
from workloads.evaluation.sample import Sample

GRID = 256  # lesions and maps are compared on this many cells a side
POINT_RADIUS = 0.05  # of the image's side: how near a peak must be to a lesion drawn as a point
REGION = 0.5  # of `heat`: a map marks the area where it is at least this high
FINER = 9  # points to a cell's side, among which its peak is sought
ALL = "all"


@dataclass(frozen=True)
class Localisation:
    """Over image-finding pairs with a drawn lesion, whether or not the image was called positive."""

    pairs: int
    hit_rate: Estimate | None = None  # the map's peak lies in a lesion of its finding
    hit_rate_chance: float | None = None  # of a peak placed at random
    hit_rate_shuffled: float | None = None  # of another image's peak: what knowing the usual place earns
    iou: Estimate | None = None  # points are left out
    iou_chance: float | None = None  # of a region as large as the map's, scattered at random


def highest_cell(activation: np.ndarray) -> tuple[float, float]:
    """Its middle, as shares of the image's width and height."""
    row, column = divmod(int(activation.argmax()), activation.shape[1])
    return (column + 0.5) / activation.shape[1], (row + 0.5) / activation.shape[0]


def peak(activation: np.ndarray) -> tuple[float, float]:
    """The highest point of the highest cell, by bicubic interpolation. A small lesion may hold no cell's middle."""
    (x, y), (rows, columns) = highest_cell(activation), activation.shape
    near = np.arange(-2, 3)
    around = activation.take(int(y * rows) + near, 0, mode="clip").take(int(x * columns) + near, 1, mode="clip")
    fine = cv2.resize(around.astype(np.float32), None, fx=FINER, fy=FINER, interpolation=cv2.INTER_CUBIC)
    across, down = highest_cell(fine[2 * FINER : 3 * FINER, 2 * FINER : 3 * FINER])
    return x + (across - 0.5) / columns, y + (down - 0.5) / rows


def heat(activation: np.ndarray, width: int, height: int) -> np.ndarray:
    """The map enlarged, and scaled so that its median is 0 and its peak is 1."""
    above = activation - np.median(activation)
    return cv2.resize(above / (above.max() or 1), (width, height), interpolation=cv2.INTER_LINEAR)


def lesions_of(case: Case, finding: str) -> list[Lesion]:
    return [lesion for lesion in case.lesions if lesion.finding == finding]


def localisation(sample: Sample, resamples: Resamples) -> dict[str, Localisation]:
    """By finding, and pooled as "all"."""
    pairs = {finding: _score_pairs(sample, i) for i, finding in enumerate(sample.findings)}
    pairs[ALL] = np.concatenate(list(pairs.values()))
    return {name: _summarise(scored, resamples) for name, scored in pairs.items()}


def _score_pairs(sample: Sample, finding: int) -> np.ndarray:
    """For each pair: the case, hit, chance of a hit, shuffled hit rate, IoU and chance IoU."""
    name = sample.findings[finding]
    positives = np.flatnonzero(sample.labels[:, finding] == 1).tolist()
    drawn = [i for i in positives if sample.scores.has_maps and lesions_of(sample.cases[i], name)]
    peaks = np.array([peak(sample.map(i, finding)) for i in drawn]).reshape(-1, 2)
    cells = (peaks * GRID).astype(int) @ [1, GRID]
    rows = []
    for case, cell in zip(drawn, cells, strict=True):
        lesions = lesions_of(sample.cases[case], name)
        target = lesion_mask(lesions)
        activation, area = sample.map(case, finding), np.count_nonzero(target) / target.size
        hit = target.flat[cell] and activation.max() > activation.min()
        others = np.count_nonzero(target.take(cells)) - int(target.flat[cell])
        shuffled = others / (len(drawn) - 1) if len(drawn) > 1 else np.nan
        has_point = any(lesion.is_point for lesion in lesions)
        overlap = (np.nan, np.nan) if has_point else _overlap(activation, target, area)
        rows.append((case, hit, area, shuffled, *overlap))
    return np.array(rows).reshape(-1, 6)


def lesion_mask(lesions: Sequence[Lesion]) -> np.ndarray:
    target = np.zeros((GRID, GRID), bool)
    for lesion in lesions:
        if lesion.is_point:
            middle = int(lesion.left * GRID), int(lesion.top * GRID)
            cv2.circle(target.view(np.uint8), middle, round(POINT_RADIUS * GRID), 1, cv2.FILLED)
        else:
            target |= lesion.mask(GRID)
    return target


def _overlap(activation: np.ndarray, target: np.ndarray, area: float) -> tuple[float, float]:
    region = heat(activation, GRID, GRID) >= REGION
    marked, both = np.count_nonzero(region) / region.size, np.count_nonzero(region & target) / region.size
    return both / (marked + area - both), marked * area / (marked + area - marked * area)


def _summarise(pairs: np.ndarray, resamples: Resamples) -> Localisation:
    cases, hits, chance, shuffled, iou, iou_chance = pairs.T

    def estimate(values: np.ndarray) -> Estimate | None:
        scored = ~np.isnan(values)
        chosen = resamples[cases[scored].astype(int)]
        return share_estimate(chosen.mean(values[scored]), chosen.support()) if scored.any() else None

    def mean(values: np.ndarray) -> float | None:
        return None if np.isnan(values).all() else float(np.nanmean(values))

    return Localisation(len(pairs), estimate(hits), mean(chance), mean(shuffled), estimate(iou), mean(iou_chance))
