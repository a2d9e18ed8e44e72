"""The one training loop, for both stages and any number of workers.

Guarantee: stopped anywhere and called again, it ends with the weights that it would have had.
"""

import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from workloads.cohort.store import Cohort
from workloads.errors import Diverged, HardwareError, Stopped
from workloads.evaluation.history import Epoch, History, best_of
from workloads.learning import hardware
from workloads.learning.batches import Batch, Source, read_ahead
from workloads.learning.checkpoint import EpochTotals, Saver, State, Tensors, load_state, snapshot
from workloads.learning.features import Features
from workloads.learning.learner import Learner
from workloads.learning.optimiser import learning_rate
from workloads.learning.sampling import Sampler
from workloads.learning.scoring import Advance, quick_logits
from workloads.learning.stage import Stage
from workloads.learning.validation import selection_score, steady_auc, validate
from workloads.learning.world import World

STEPS_BETWEEN_CHECKS = 5  # reading the loss makes the processor wait for the GPU


class Progress(NamedTuple):
    step: int  # of the stage
    steps: int
    loss: float  # this and the next two are means over the epoch so far
    images_per_second: float
    data_wait: float  # of the worker that waits longest
    epoch: int
    epochs: int
    validation_auc: float | None  # after the last epoch
    saved_epochs: int  # this and the next are known only on the leader
    checkpoint_time: float


Listener = Callable[[Progress], bool]
"""Called on every worker every few steps. If it answers True on any, all stop at a checkpoint."""
Steps = Generator[Progress, bool | None, None]  # what is sent in is a listener's answer


def train_stage(
    stage: Stage,
    cohort: Cohort,
    world: World,
    listener: Listener = lambda progress: False,
    advance: Advance = lambda done, total: None,
) -> None:
    """Leave the stage's best weights and its history in its folder. `advance` follows a frozen backbone's one pass."""
    with closing(training(stage, cohort, world, advance)) as steps, suppress(StopIteration):
        progress = next(steps)
        while True:
            progress = steps.send(listener(progress))


def training(stage: Stage, cohort: Cohort, world: World, advance: Advance = lambda done, total: None) -> Steps:
    """`train_stage`, a few steps at a time."""
    if not world.any(world.leads and stage.weights.exists()):
        hardware.prepare(world.device)
        try:
            yield from _Loop(stage, cohort, world).run(advance)
        except torch.OutOfMemoryError as error:
            raise HardwareError(
                "The GPU ran out of memory, although the largest step fitted at the start. If no other process uses "
                "it, set a small train.images_per_pass, such as 8. The same command then resumes."
            ) from error


class _Loop:
    def __init__(self, stage: Stage, cohort: Cohort, world: World) -> None:
        self.stage, self.cohort, self.world = stage, cohort, world
        self.sampler = Sampler(stage, cohort)
        self.steps = self.sampler.steps * stage.schedule.epochs
        self.learner = Learner(stage, cohort.findings, world, self.sampler.steps)
        self.features = Features(self.learner.network, cohort) if stage.model.freeze else None
        self.learner.unflatten = self.features.unflatten if self.features else None
        self.state = load_state(stage) or State(
            History(stage.name, hardware.describe(world.device), aligned_transplants=True)
        )
        if self.learner.micro_batches.batch_norm == "frozen":
            self.state.history = replace(self.state.history, frozen_batch_norm=True)
        if self.state.learner:
            self.learner.restore(self.state.learner)
        self.saver, self.saved_at = Saver(stage), time.monotonic()
        self.validation_auc: float | None = None

    def run(self, advance: Advance) -> Steps:
        if self.features:
            cases = [*self.stage.cases(self.cohort, "train"), *self.stage.cases(self.cohort, "validation")]
            self.features.compute(cases, self.world, advance)
        try:
            while (number := len(self.state.history.epochs) + 1) <= self.stage.schedule.epochs:
                yield from self.train_epoch(number)
                epoch, logits = self.validate(number)
                self.keep(epoch)
                self.save(logits)
        except Stopped:
            self.world.on_leader(self.saver.wait)
            raise
        except BaseException:
            self.saver.wait()
            raise
        self.require_finite(self.state.best)
        self.learner.network.note_drawn(self.sampler.taught)
        self.world.on_leader(lambda: self.saver.finish(self.state, self.learner.network.tensors()))

    def train_epoch(self, number: int) -> Steps:
        totals = self.state.totals
        batches = self.sampler.batches(number)[totals.steps :]
        passes = (each for batch in batches for each in self.learner.passes(batch))
        loaded = _timed(read_ahead(self.cohort, passes, self.world.device, self.source(number)), totals)
        losses, since = [], time.monotonic()
        for batch in batches:
            rate = learning_rate(self.stage, self.step, self.steps)
            torch.manual_seed(hash((self.stage.seed, self.step, self.world.rank)))  # so that a resume draws the same
            losses.append(self.learner.step(batch, loaded, self.stage.side(number), rate))
            totals.steps += 1
            # The first step is reported too, so that a slow machine says at once how long it will take.
            if totals.steps % STEPS_BETWEEN_CHECKS and totals.steps < self.sampler.steps and self.step > 1:
                continue
            totals.loss += self.finite(self.world.sum(torch.stack(losses).sum()).item())
            totals.waited = self.world.max(totals.waited)
            totals.seconds += time.monotonic() - since
            yield from self.check_in()
            losses, since = [], time.monotonic()

    def source(self, epoch: int) -> Source:
        return self.features.fetch if self.features else partial(self.cohort.fetch, half=self.stage.reads_halves(epoch))

    def check_in(self) -> Steps:
        totals = self.state.totals
        speed = totals.steps * self.stage.schedule.batch_size / totals.seconds
        means = totals.loss / totals.steps, speed, min(totals.waited / totals.seconds, 1)
        epoch = len(self.state.history.epochs) + 1, self.stage.schedule.epochs, self.validation_auc
        progress = Progress(self.step, self.steps, *means, *epoch, self.saver.saved_epochs, self.saver.saved_time)
        stop = self.world.any(bool((yield progress)))
        if stop or time.monotonic() - self.saved_at >= self.stage.train.checkpoint_seconds:
            self.save()
        if stop:
            raise Stopped(f"Stopped at step {self.step} of the {self.stage.name} stage. The same command resumes it.")

    def validate(self, number: int) -> tuple[Epoch, np.ndarray]:
        started, examples, totals = time.monotonic(), self.sampler.validation, self.state.totals
        side, source = self.stage.side(number), self.source(number)
        logits = quick_logits(self.learner.agreed(), self.cohort, examples, side, self.world, source, self.features)
        self.finite(float(logits.sum()))
        centres = np.array([example.case.centre for example in examples])
        labels = np.array([example.labels for example in examples], np.float32).reshape(logits.shape)
        self.validation_auc = steady_auc(centres, labels, logits)
        epoch = Epoch(
            number=number,
            loss=totals.loss / totals.steps,
            learning_rate=learning_rate(self.stage, self.step - 1, self.steps),
            images=totals.steps * self.stage.schedule.batch_size,
            seconds=totals.seconds,
            validation_seconds=time.monotonic() - started,
            data_wait=min(totals.waited / totals.seconds, 1),
            workers=self.world.size,
            validation=validate(self.cohort.findings, centres, labels, logits),
            score=selection_score(self.stage, number, centres, labels, logits),
        )
        return epoch, logits

    def keep(self, epoch: Epoch) -> None:
        """Add the epoch to the history, and keep its weights unless an earlier one scored higher."""
        epochs = (*self.state.history.epochs, epoch)
        if (best := best_of(epochs)) is epoch:
            self.state.best = snapshot(self.learner.learnt())
        self.state.history = replace(self.state.history, epochs=epochs, best_epoch=best.number)
        self.state.totals = EpochTotals()

    def save(self, validation_logits: np.ndarray | None = None) -> None:
        if self.world.leads:
            self.require_finite(learner := self.learner.state())
            self.saver.save(replace(self.state, learner=learner), validation_logits)
        self.saved_at = time.monotonic()

    def require_finite(self, tensors: Tensors) -> None:
        """A weight can stop being a number while the loss still is one."""
        self.finite(0 if all(tensor.isfinite().all() for tensor in tensors.values()) else math.nan)

    def finite(self, value: float) -> float:
        if not math.isfinite(value):
            name = "patch" if self.stage.name == "patch" else "whole"
            raise Diverged(
                f"Training diverged: by step {self.step} the {self.stage.name} stage's loss or weights are NaN. "
                f"Lower train.{name}.learning_rate from {getattr(self.stage.train, name).learning_rate:g}, "
                "or the largest weights under `loss`."
            )
        return value

    @property
    def step(self) -> int:
        return len(self.state.history.epochs) * self.sampler.steps + self.state.totals.steps


def _timed(batches: Iterator[Batch], totals: EpochTotals) -> Iterator[Batch]:
    """The batches, with the time that each keeps the loop waiting added to the tally."""
    asked = time.monotonic()
    for batch in batches:
        totals.waited += time.monotonic() - asked
        yield batch
        asked = time.monotonic()
