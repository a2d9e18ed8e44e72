"""What each Ray Train worker does. PyTorch is imported inside, since Ray Train's controller loads this file too."""

import gc
import time
import uuid
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero

from orchestrator.cluster import runtime
from orchestrator.cluster.resources import Workers
from orchestrator.train.job import FEATURES, SCORING, TASKS, Job, Scoring, WorkerMetrics
from workloads.cohort.store import Cohort
from workloads.errors import (
    CxrError,
    Damaged,
    Diverged,
    HardwareError,
    InputError,
    Stopped,
    describe_os_error,
    is_disk_full,
)

if TYPE_CHECKING:
    import torch

    from workloads.learning.forecast import Work
    from workloads.learning.loop import Progress
    from workloads.learning.world import World

SECONDS_BETWEEN_REPORTS = 1.0


class _SharedDevices(Backend):
    share_cuda_visible_devices = True  # NCCL uses NVLink only between devices that it can see


@dataclass
class OneMachineConfig(BackendConfig):
    """In place of `TorchConfig`, whose store listens on every interface. The workers meet through a file."""

    backend: str | None = None  # TorchTrainer fills it in

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices


class Relay(ray.train.UserCallback):
    """Runs in Ray Train's controller, and hands the workers' reports and failures to the driver's mailbox."""

    def __init__(self, mailbox: Any) -> None:
        self._mailbox = mailbox

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        self._mailbox.put.remote(metrics[0])

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        """Raising here ends the fit, so an error that a restart would only repeat is not retried."""
        for error in worker_exceptions.values():
            if isinstance(error, Damaged | Diverged | HardwareError | InputError):
                raise error
            if isinstance(error, OSError) and is_disk_full(error):
                raise CxrError(describe_os_error(error))
        self._mailbox.put.remote(repr(next(iter(worker_exceptions.values()))).partition("\\n")[0][:300])


def train_loop(job: Job, workers: Workers, mailbox: Any, scratch: str) -> bool:
    """Returns whether the job is finished. It is not if the driver asked for a stop at a checkpoint."""
    gc.disable()  # collecting would take a third of the time of importing PyTorch, and find nothing
    from workloads.learning.forecast import epochs_of
    from workloads.learning.loop import train_stage

    gc.freeze()
    gc.enable()
    cohort, world = _cohort_of(job), _join_group(workers, scratch)
    reporter = _Reporter(mailbox, world)
    try:
        work = [epochs_of(stage, cohort) for stage in job.stages]
        for turn, stage in enumerate(job.stages):
            ahead = list(chain(*work[turn:]))
            train_stage(
                stage,
                cohort,
                world,
                partial(reporter.training, TASKS[stage.name], ahead),
                partial(reporter.scoring, task=FEATURES),
            )
        if job.scoring:
            _score(job.scoring, cohort, world, reporter)
    except Stopped:
        return False
    return True


def train_here(job: Job, workers: Workers) -> Generator[WorkerMetrics, None, None]:
    """The same loop in a trial's own actor, which needs no process group and outlives the trial."""
    import torch

    from workloads.learning.loop import training

    cohort, group = _cohort_of(job), uuid.uuid4().hex
    world = _world(workers, partial(torch.device, "cuda:0" if workers.gpu else "cpu"))
    for stage in job.stages:
        for at in (steps := training(stage, cohort, world)):
            try:
                yield WorkerMetrics(group, 1, TASKS[stage.name], *at)
            except GeneratorExit:
                with suppress(Stopped):
                    steps.send(True)
                raise


def _cohort_of(job: Job) -> Cohort:
    if not job.cohort.exists():  # on a node that joined after the checks
        raise CxrError(f"Node {ray.util.get_node_ip_address()} cannot see {job.cohort}. Mount the storage on it.")
    return job.view(Cohort.open(job.cohort))


def _score(scoring: Scoring, cohort: Cohort, world: "World", reporter: "_Reporter") -> None:
    from workloads.learning.network import load_network
    from workloads.learning.scoring import score

    cases = scoring.cases(cohort)
    reporter.scoring(0, len(cases))
    network = load_network(scoring.model, scoring.outputs, scoring.weights)
    scores = score(network.to(world.device), cohort, cases, world, reporter.scoring)
    world.on_leader(lambda: scores.save(scoring.file(cohort)) if scores else None)
    reporter.scoring(len(cases), len(cases))


def _world(
    workers: Workers, device: Callable[[], "torch.device"], rank: int = 0, size: int = 1, on_node: int = 1
) -> "World":
    import torch

    from workloads.learning.hardware import require_cuda
    from workloads.learning.world import World

    torch.set_num_threads(1 if workers.gpu else workers.cpus)
    if workers.gpu:
        require_cuda()  # before Ray picks a device, which fails less clearly
        torch.cuda.set_device(device())
    # Other trials and jobs may hold the rest of the node's cores, and then need as much of its memory.
    return World(device(), rank, size, max(on_node, runtime.cores() // workers.cpus), on_node < size)


def _join_group(workers: Workers, scratch: str) -> "World":
    import torch
    from ray.train.torch import get_device

    context = ray.train.get_context()
    place = context.get_world_rank(), context.get_world_size(), context.get_local_world_size()
    world = _world(workers, get_device, *place)
    if world.size > 1 and not torch.distributed.is_initialized():  # see OneMachineConfig
        address = broadcast_from_rank_zero(f"file://{scratch}/{uuid.uuid4().hex}")
        backend = "nccl" if workers.gpu else "gloo"
        torch.distributed.init_process_group(backend, address, rank=world.rank, world_size=world.size)
    return world


class _Reporter:
    """Every worker must call `ray.train.report` equally often, so the leader decides when for all."""

    def __init__(self, mailbox: Any, world: "World") -> None:
        self._mailbox, self._world, self._group = mailbox, world, uuid.uuid4().hex
        self._last, self._reported_at = WorkerMetrics(self._group, world.size), 0.0
        self._began = time.monotonic()
        ray.train.report(asdict(self._last))

    def training(self, task: str, ahead: "list[Work]", at: "Progress") -> bool:
        """Returns whether to stop."""
        from workloads.learning.forecast import seconds_left

        left = seconds_left(ahead, at.step, at.images_per_second)
        return self._report(WorkerMetrics(self._group, self._world.size, task, *at, left))

    def scoring(self, done: int, total: int, task: str = SCORING) -> None:
        if self._world.any(self._report(WorkerMetrics(self._group, self._world.size, task, done, total))):
            raise Stopped

    def _report(self, metrics: WorkerMetrics) -> bool:
        is_news = (metrics.task, metrics.saved_epochs) != (self._last.task, self._last.saved_epochs)
        is_due = metrics.done == metrics.total or time.monotonic() - self._reported_at >= SECONDS_BETWEEN_REPORTS
        if not self._world.any(self._world.leads and (is_news or is_due)):
            return False
        ray.train.report(asdict(metrics) | {"uptime": time.monotonic() - self._began})
        self._last, self._reported_at = metrics, time.monotonic()
        return self._world.leads and bool(ray.get(self._mailbox.stop_requested.remote()))
