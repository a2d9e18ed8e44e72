"""A job on Ray Train's `TorchTrainer`, as one fit after another until it is finished.

Ray places the workers, restarts them, and shrinks the group when nodes are lost. Two of its habits are avoided:

- An elastic fit gets only what no earlier fit has reserved, and a killed driver's reservation lasts three minutes.
  So a fit is elastic only while the whole group has no room.
- Ray grows a group at any moment, and the steps since the last checkpoint are lost. So its own growing is switched
  off: when room comes free, the workers save a checkpoint and end the fit, and the next one is larger.
"""

import asyncio
import logging
import tempfile
import time
import uuid
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError, WorkerGroupError
from ray.util.placement_group import placement_group, remove_placement_group

from orchestrator.cluster import runtime
from orchestrator.cluster.resources import Workers
from orchestrator.train.job import TASKS, Job, WorkerMetrics
from orchestrator.train.side_by_side import GRACE_SECONDS, in_background
from orchestrator.train.worker import OneMachineConfig, Relay, train_loop
from workloads.errors import CxrError

log = logging.getLogger(__name__)

RESTARTS = 3
NEVER = 1e9
PLACING_SECONDS = 2.0
PATIENCE_SECONDS = 5.0  # before a job says that it is waiting
GROWTH_SECONDS = 5.0  # between looks for room
SETTLING_SECONDS = 25.0  # Ray's elastic scaling learns of a new node within 20
# Ray trains on a side thread, whose own heap glibc would hand back after each step, and fault in again at the next.
ON_CPU = {"MALLOC_ARENA_MAX": "1"}


def fit_until_finished(
    job: Job, workers: Workers, meanwhile: Callable[[], object]
) -> Generator[WorkerMetrics, None, None]:
    """Yields what the workers report, and calls `meanwhile` as they start. Closing it stops them at a checkpoint."""
    log.info("Starting %s.", workers)
    growth, idle_fits = _Growth(workers), 0
    while True:
        room = yield from _wait_for_room(workers)
        saved_at = job.saved_at
        try:
            if (yield from _fit(job, workers, room < workers.count, growth, meanwhile)):
                return
        except TrainingFailedError as error:
            if isinstance(cause := getattr(error, "controller_failure", None), CxrError):
                raise cause from None
            # Ray counts failures over a whole fit, which a long job on preemptible nodes would use up.
            idle_fits = idle_fits + 1 if job.saved_at == saved_at else 0
            if idle_fits > (0 if isinstance(error, WorkerGroupError) else RESTARTS):
                raise CxrError(
                    f"The workers failed {RESTARTS + 1} times without reaching a checkpoint. "
                    f"The same command resumes from the last one.\n{error}"
                ) from error


def _fit(
    job: Job, workers: Workers, elastic: bool, growth: "_Growth", meanwhile: Callable[[], object]
) -> Generator[WorkerMetrics, None, bool]:
    context = ray.get_runtime_context()
    mailbox: Any = _mailbox().options(label_selector={"ray.io/node-id": context.get_node_id()}).remote()
    # Checkpoints go to the stages' folders, so only Ray's controller uses this one, and it runs on this node.
    with tempfile.TemporaryDirectory(prefix="train-", dir=context.get_temp_dir(), ignore_cleanup_errors=True) as own:
        fitting = in_background(_trainer(job, workers, elastic, mailbox, own).fit)
        fitting.add_done_callback(lambda _: mailbox.put.remote(None))
        try:
            meanwhile()
            while (message := ray.get(mailbox.get.remote())) is not None:
                if isinstance(message, str):
                    log.warning("A worker failed: %s", message)
                    continue
                yield (metrics := WorkerMetrics(**message))
                if elastic and metrics.task in TASKS.values() and growth.is_due(metrics.workers):
                    mailbox.request_stop.remote()
        except BaseException as error:
            mailbox.request_stop.remote()
            if isinstance(error, KeyboardInterrupt):
                log.warning("Saving a checkpoint. The same command resumes from it.")
            wait([fitting], GRACE_SECONDS)
            raise
        return bool(fitting.result().return_value)


def _trainer(job: Job, workers: Workers, elastic: bool, mailbox: Any, scratch: str) -> Any:
    from ray.train.torch import TorchTrainer

    # Ray's annotations are those of its first version of Train.
    return TorchTrainer(
        partial(train_loop, job, workers, mailbox, scratch),  # type: ignore[arg-type]
        torch_config=OneMachineConfig() if runtime.is_embedded() else None,  # type: ignore[arg-type]
        scaling_config=ScalingConfig(  # type: ignore[call-arg]
            num_workers=(1, workers.count) if elastic else workers.count,  # type: ignore[arg-type]
            use_gpu=workers.gpu,
            resources_per_worker=workers.resources,
            elastic_resize_monitor_interval_s=NEVER,
        ),
        run_config=RunConfig(  # type: ignore[call-arg]
            name=f"{job.name}-{uuid.uuid4().hex[:6]}",
            storage_path=scratch,
            # A group of fixed size that finds no room ends its fit, and the next one is elastic.
            failure_config=FailureConfig(RESTARTS, controller_failure_limit=-1 if elastic else 0),  # type: ignore[call-arg]
            callbacks=[Relay(mailbox)],  # type: ignore[list-item]
            worker_runtime_env={"env_vars": {} if workers.gpu else ON_CPU},
        ),
    )


def _mailbox() -> Any:
    """The class is nested so that it travels by value, and its process imports nothing."""

    @ray.remote(num_cpus=0)
    class Mailbox:
        """Reports go from the workers to the driver, and a request to stop goes the other way."""

        def __init__(self) -> None:
            self._messages, self._stop = asyncio.Queue[object](), False

        async def put(self, message: object) -> None:
            self._messages.put_nowait(message)

        async def get(self) -> object:
            return await self._messages.get()

        async def request_stop(self) -> None:
            self._stop = True

        async def stop_requested(self) -> bool:
            return self._stop

    return Mailbox


def _wait_for_room(workers: Workers) -> Generator[WorkerMetrics, None, int]:
    """How many workers have room, once any has. On one machine no node will come or go, so it waits for all."""
    least, patient_until = workers.count if runtime.is_embedded() else 1, time.monotonic() + PATIENCE_SECONDS
    with _asking_for_room(workers, workers.count) as granted:
        while (room := granted(PLACING_SECONDS)) < least:
            if time.monotonic() > patient_until:
                yield WorkerMetrics()
    return room


@contextmanager
def _asking_for_room(workers: Workers, count: int) -> Iterator[Callable[[float], int]]:
    """A placement group for each worker. Those that get no place show an autoscaler what is wanted."""
    groups = [placement_group([workers.resources]) for _ in range(count)]

    def granted(seconds: float) -> int:
        deadline = time.monotonic() + seconds
        return sum(group.wait(max(deadline - time.monotonic(), 0.05)) for group in groups)

    try:
        yield granted
    finally:
        for group in groups:
            remove_placement_group(group)


class _Growth:
    """When to end a fit for a larger one."""

    def __init__(self, workers: Workers) -> None:
        self._workers, self._next_look = workers, 0.0
        self._offer, self._offered_at = (0, 0), 0.0

    def is_due(self, size: int) -> bool:
        if size == self._workers.count or time.monotonic() < self._next_look:
            return False
        with _asking_for_room(self._workers, self._workers.count - size) as granted:
            spare = granted(0.5)
        self._next_look = (now := time.monotonic()) + GROWTH_SECONDS
        if (size, spare) != self._offer:
            self._offer, self._offered_at = (size, spare), now
        if size + spare == self._workers.count:
            return True
        if due := spare > 0 and now - self._offered_at >= SETTLING_SECONDS:
            self._offered_at = NEVER + now  # Ray may keep that room for another job, so each offer is tried once
        return due
