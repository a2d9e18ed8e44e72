"""How much work stages hold, and how long it takes on the device at hand."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from workloads.cohort.store import Cohort
from workloads.errors import InputError
from workloads.learning import hardware
from workloads.learning.batches import blank_batch, group_size
from workloads.learning.learner import Learner
from workloads.learning.sampling import Sampler
from workloads.learning.scoring import infer
from workloads.learning.stage import Stage
from workloads.learning.world import World

FORWARD_SHARE = 1 / 3  # of a training step's time
TIMED_SECONDS = 0.8  # the most that one timed step should take; a longer one is scaled up from a smaller one
PILOT_SIDE = 128


class Work(NamedTuple):
    """An epoch."""

    side: int
    steps: float
    trained: float  # images, as is the next
    validated: float

    @property
    def pixels(self) -> float:
        return self.side**2 * (self.trained + FORWARD_SHARE * self.validated)


def epochs_of(stage: Stage, cohort: Cohort, scale: float = 1) -> list[Work]:
    """`scale` is for a cohort that is only a sample."""
    sampler, schedule = Sampler(stage, cohort), stage.schedule
    steps, validated = scale * sampler.steps, scale * len(sampler.validation)
    return [Work(stage.side(n + 1), steps, steps * schedule.batch_size, validated) for n in range(schedule.epochs)]


def seconds_left(epochs: Sequence[Work], step: int, images_per_second: float) -> float:
    """After so many steps of these epochs, if each pixel takes as long as it does now."""
    ends = np.cumsum([0, *(epoch.steps for epoch in epochs)]), np.cumsum([0, *(epoch.pixels for epoch in epochs)])
    now = epochs[max(int(np.searchsorted(ends[0], step)) - 1, 0)]
    return float(ends[1][-1] - np.interp(step, *ends)) / (images_per_second * now.side**2)


@dataclass(frozen=True)
class Speed:
    """Of one worker, in seconds."""

    device: str
    parameters: int
    feature_bytes: float  # of an image
    training: dict[int, float]  # for an image, by its side
    update: float  # for the optimiser's step
    scoring: float  # for a whole image

    def seconds(self, epochs: Sequence[Work], scored: float, workers: int) -> float:
        sides = sorted(self.training)
        each = partial(np.interp, xp=np.square(sides), fp=[self.training[side] for side in sides])
        images = sum(float(each(epoch.side**2)) * epoch.pixels / epoch.side**2 for epoch in epochs)
        return (images + self.scoring * scored) / workers + self.update * sum(epoch.steps for epoch in epochs)


def time_steps(stages: Sequence[Stage], findings: Sequence[str], world: World, workers: int) -> Speed:
    """Build the network and train it on made-up images, as one of so many workers. A mistake shows at once."""
    hardware.prepare(world.device)
    stage, size = stages[-1], stages[-1].model.image_size
    share = stage.schedule.model_copy(update={"batch_size": -(-stage.schedule.batch_size // workers)})
    train = stage.train.model_copy(update={"whole": share, "compile": False})
    learner = Learner(replace(stage, train=train, previous=None), findings, world, 1)
    timed, pilot = partial(_seconds, world.device), min(size, PILOT_SIDE)
    try:
        a_pixel = timed(partial(learner.rehearse, 2, pilot)) / (2 * pilot**2)
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"model.backbone: {stage.model.backbone} cannot take a training step at {pilot} px "
            f"({' '.join(str(error).split())[:200]}). Choose another, such as resnet50."
        ) from error
    if not infer(learner.network, blank_batch(1, 1, pilot, world.device).pixels).logits.isfinite().all():
        raise InputError("model.weights give scores that are not numbers. Give another weights file.")

    def an_image(step: Callable[[int, int], object], side: int, most: int) -> float:
        # A GPU's pilot is all overhead, and its largest step takes under a second anyway.
        affordable = TIMED_SECONDS / a_pixel if world.device.type == "cpu" else most * side**2
        small = min(max(int((affordable / 2) ** 0.5 / 32) * 32, pilot), side)
        images = min(max(int(affordable / small**2), 2), most)
        return timed(partial(step, images, small)) / images * (side / small) ** 2

    def score(images: int, side: int) -> None:
        infer(learner.network, blank_batch(images, 1, side, world.device).pixels)

    shape = learner.network.description
    sides = {min(each.side(1) for each in stages), size}
    return Speed(
        hardware.describe(world.device),
        sum(each.numel() for each in learner.network.parameters()),
        2 * (size / shape.stride) ** 2 * (shape.channels[-1] + 4 * sum(shape.channels[:-1])),
        {side: an_image(learner.rehearse, side, learner.micro_batches.largest) for side in sides},
        timed(partial(learner.update, 0)),
        an_image(score, size, group_size(size, world.device)),
    )


def _seconds(device: torch.device, step: Callable[[], object]) -> float:
    """The second call's, since the first chooses kernels and maps memory."""
    for _ in range(2):
        started = time.perf_counter()
        step()
        torch.ones((), device=device).item()  # waits for a GPU
    return time.perf_counter() - started
