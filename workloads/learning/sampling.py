"""Which examples an epoch holds, and in what order.

Guarantee: the list depends on the seed, the stage and the epoch alone: not on the workers, nor on a restart.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workloads.cohort.case import Case, Lesion
from workloads.cohort.store import Cohort
from workloads.learning.crops import PATCH, Augmentation, Crop, patch_crop, whole_crop
from workloads.learning.stage import BRANCH_SHARE, FEWEST_BRANCH_STEPS, Stage
from workloads.learning.transplant import Donors, Transplant

FEWEST_TO_TEACH = 5  # lesions


class Example(NamedTuple):
    case: Case
    crop: Crop
    labels: tuple[bool | None, ...]
    transplant: Transplant | None = None


class Region(NamedTuple):
    """A whole image, or the part of it where a lesion lies: its own, or for a healthy patch another image's."""

    case: Case
    around: Lesion | None = None


class Sampler:
    def __init__(self, stage: Stage, cohort: Cohort) -> None:
        self._stage, self._findings = stage, cohort.findings
        training, validation = stage.cases(cohort, "train"), stage.cases(cohort, "validation")
        drawn = Counter(lesion.finding for case in training for lesion in case.lesions)
        self._drawn = set(drawn)
        # For each finding, whether drawn lesions teach its map.
        self.taught = [bool(stage.loss.map_weight) and drawn[name] >= FEWEST_TO_TEACH for name in self._findings]
        self._augmentation = Augmentation(zoom_in=stage.train.zoom, mirror=stage.train.mirror)
        self._donors = Donors(training, _healthy(training))
        random = self._random(0)
        if stage.name == "patch":
            self._classes = _patch_classes(training, self._findings, random)
            held_out = [region for group in _patch_classes(validation, self._findings, random) for region in group]
        else:
            self._classes = _everyone(training) if stage.train.sampling == "all" else _whole_classes(training)
            held_out = [Region(case) for case in validation]
        self.validation = [self._example(region, _still(region)) for region in held_out]
        self.steps = -(-len(self._draw(random)) // stage.schedule.batch_size)
        if stage.name == "branch":
            trunk = self.steps * stage.train.whole.epochs
            self.steps = max(round(BRANCH_SHARE * trunk), min(FEWEST_BRANCH_STEPS, trunk))

    def batches(self, epoch: int) -> list[list[Example]]:
        """Whole batches: the last is filled up from the start."""
        random, size = self._random(epoch), self._stage.schedule.batch_size
        drawn = self._draw(random)
        regions = [drawn[i] for i in np.resize(random.permutation(len(drawn)), self.steps * size)]
        examples = [self._example(region, self._moved(region, random)) for region in regions]
        if self._stage.name != "patch" and not self._stage.model.freeze:
            examples = [self._transplanted(example, random) for example in examples]
        return [examples[start : start + size] for start in range(0, len(examples), size)]

    def _draw(self, random: np.random.Generator) -> list[Region]:
        if self._stage.train.sampling == "smallest":
            return _under_sampled(self._classes, random)
        return [region for group in self._classes for region in group]

    def _random(self, epoch: int) -> np.random.Generator:
        return np.random.default_rng([self._stage.seed, ("whole", "patch", "branch").index(self._stage.name), epoch])

    def _moved(self, region: Region, random: np.random.Generator) -> Crop:
        if self._stage.model.freeze:
            return Crop()
        if region.around is None:
            return whole_crop(self._augmentation, random)
        return patch_crop(region.around, self._augmentation, random)

    def _transplanted(self, example: Example, random: np.random.Generator) -> Example:
        """An image with a lesion of its own is left alone, since a transplant could cover it."""
        if example.case.lesions or random.random() >= self._stage.train.transplant_share:
            return example
        if (transplant := self._donors.draw(random)) is None:
            return example
        labels = dict(zip(self._findings, example.labels, strict=True))
        if labels[transplant.place.finding]:
            return example
        if not transplant.is_sham:
            labels[transplant.place.finding] = True
        return example._replace(labels=tuple(labels.values()), transplant=transplant)

    def _example(self, region: Region, crop: Crop) -> Example:
        case = region.case
        if region.around is None:
            return Example(case, crop, case.labels)
        return Example(case, crop, patch_labels(case, crop, self._findings, self._drawn))


def _still(region: Region) -> Crop:
    return Crop() if region.around is None else Crop(*region.around.middle, side=PATCH)


def patch_labels(case: Case, crop: Crop, findings: Sequence[str], drawn: set[str]) -> tuple[bool | None, ...]:
    """Positive for a lesion in view. A finding elsewhere in the image, or never drawn at all, is unknown."""
    inside = {lesion.finding for lesion in case.lesions if crop.holds(lesion)}
    return tuple(
        None if finding not in drawn else True if finding in inside else False if label is False else None
        for finding, label in zip(findings, case.labels, strict=True)
    )


def _everyone(cases: Sequence[Case]) -> list[list[Region]]:
    """Every image, and once more those with a drawn lesion, which alone teach the maps."""
    return [[Region(case) for case in cases], [Region(case) for case in cases if case.lesions]]


def _whole_classes(cases: Sequence[Case]) -> list[list[Region]]:
    """The images of each finding, and the healthy. An image with two findings is in two classes."""
    classes = [[Region(case) for case in cases if case.labels[i]] for i in range(len(cases[0].labels))]
    classes.append([Region(case) for case in cases if not any(case.labels)])
    return [group for group in classes if group]


def _patch_classes(cases: Sequence[Case], findings: Sequence[str], random: np.random.Generator) -> list[list[Region]]:
    """The lesions of each finding, and healthy patches from the same places and centres, so neither is a clue."""
    classes = [
        [Region(case, lesion) for case in cases for lesion in case.lesions if lesion.finding == finding]
        for finding in findings
    ]
    healthy = _healthy(cases)
    classes.append(
        [
            Region(pool[random.integers(len(pool))], lesion)
            for group in classes
            for case, lesion in group
            if (pool := healthy[case.centre])
        ]
    )
    return [group for group in classes if group]


def _healthy(cases: Sequence[Case]) -> dict[str, list[Case]]:
    """By centre."""
    healthy = defaultdict(list)
    for case in cases:
        if not any(case.labels):
            healthy[case.centre].append(case)
    return healthy


def _under_sampled(classes: Sequence[Sequence[Region]], random: np.random.Generator) -> list[Region]:
    """As many of each class as the smallest has."""
    smallest = min(map(len, classes))
    return [group[i] for group in classes for i in random.permutation(len(group))[:smallest]]
