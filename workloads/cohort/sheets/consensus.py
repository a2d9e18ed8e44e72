"""One answer from several readers: their votes, their drawings, and how far they agree."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from workloads.cohort.centre import Rule
from workloads.cohort.sheets.records import Labels
from workloads.cohort.sheets.shapes import Shape

SAME_LESION = 0.25  # the intersection over union from which two readers mean one lesion


def vote(readings: Sequence[Labels], rule: Rule) -> Labels:
    """A reader who is uncertain abstains from a majority. A tie is unknown."""
    return tuple(_decide(answers, rule) for answers in zip(*readings, strict=True))


def _decide(answers: Sequence[bool | None], rule: Rule) -> bool | None:
    yes, no = answers.count(True), answers.count(False)
    if rule == "any":
        return True if yes else False if no == len(answers) else None
    if rule == "all":
        return False if no else True if yes == len(answers) else None
    return None if yes == no else yes > no


def agreement(images: Iterable[Sequence[bool | None]]) -> dict[str, float | None] | None:
    """For one finding: the share of images with one answer only, and Fleiss' kappa. Each image needs two answers."""
    counts = np.array([(each.count(True), each.count(False)) for each in images]).reshape(-1, 2)
    if not len(counts := counts[counts.sum(1) > 1]):
        return None
    readers = counts.sum(1)
    observed = ((counts * (counts - 1)).sum(1) / (readers * (readers - 1))).mean()
    by_chance = np.square(counts.sum(0) / readers.sum()).sum()
    kappa = round(float((observed - by_chance) / (1 - by_chance)), 3) if by_chance < 1 else None
    return {"unanimous": round(float((counts.min(1) == 0).mean()), 3), "kappa": kappa}


def merge_shapes(drawn: Iterable[tuple[str, Shape]], margin: float) -> list[Shape]:
    """One shape for each lesion, from (reader, shape). `margin` widens shapes, so that near points overlap too."""
    groups: list[dict[str, Shape]] = []
    for reader, shape in sorted(set(drawn), key=lambda pair: (pair[0], pair[1].bounds)):
        fits = [(_overlap(_mean(group), shape, margin), n) for n, group in enumerate(groups) if reader not in group]
        best, place = max(fits, default=(0, 0))
        if best >= SAME_LESION:
            groups[place][reader] = shape
        else:
            groups.append({reader: shape})
    return [_mean(group) for group in groups]


def _mean(group: dict[str, Shape]) -> Shape:
    """The mean bounds, with the outline of the shape that is nearest to them."""
    left, top, right, bottom = np.mean([shape.bounds for shape in group.values()], axis=0).tolist()
    mean = Shape(left, top, right, bottom)
    return replace(mean, outline=max(group.values(), key=lambda shape: _overlap(mean, shape, 1)).outline)


def _overlap(one: Shape, other: Shape, margin: float) -> float:
    across = min(one.right, other.right) - max(one.left, other.left) + 2 * margin
    down = min(one.bottom, other.bottom) - max(one.top, other.top) + 2 * margin
    shared = max(across, 0) * max(down, 0)
    areas = sum((each.right - each.left + 2 * margin) * (each.bottom - each.top + 2 * margin) for each in (one, other))
    return shared / (areas - shared)
