"""What each Ray Train worker does. PyTorch is imported inside, since the driver and controller load this too."""

import gc
import math
import socket
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero

from orchestrator.cluster import runtime
from orchestrator.cluster.resources import Workers
from orchestrator.train.job import SCORING, Bulletin, Job, Scoring
from workloads.cohort.store import Cohort
from workloads.errors import CxrError, Diverged, InputError, Stopped

if TYPE_CHECKING:
    from workloads.learning.loop import Progress
    from workloads.learning.team import Team

SECONDS_BETWEEN_POSTS = 1.0


class _SharedDevicesBackend(Backend):
    share_cuda_visible_devices = True  # NCCL uses NVLink only between devices that it can see


@dataclass
class SharedDevices(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevicesBackend


def work(config: dict[str, Any]) -> CxrError | None:
    """Do the job. An error that a restart would only repeat is returned, since Ray retries whatever is raised."""
    gc.disable()  # collecting would take a third of the time of importing PyTorch, and find nothing
    from workloads.learning.loop import train_stage

    gc.freeze()
    gc.enable()
    job: Job = config["job"]
    if not job.cohort.exists():  # on a node that joined after the checks
        raise CxrError(f"Node {ray.util.get_node_ip_address()} cannot see {job.cohort}. Mount the storage on it.")
    with _team(config["workers"], config["meeting_folder"]) as team, closing(_Board(job, team)) as board:
        cohort = Cohort.open(job.cohort)
        try:
            for stage in job.stages:
                train_stage(stage, cohort, team, partial(board.check_in, stage.name))
            if job.scoring:
                _score(job.scoring, cohort, team, board)
        except (Diverged, InputError, Stopped) as error:
            return error
    return None


def _score(scoring: Scoring, cohort: Cohort, team: "Team", board: "_Board") -> None:
    from workloads.learning.network import Network
    from workloads.learning.scoring import score

    cases = [case for case in cohort.cases if case.split in scoring.splits]
    board.post(SCORING, 0, len(cases), "images")
    network = Network(scoring.model, scoring.outputs)
    network.load(scoring.weights)
    scores = score(network.to(team.device), cohort, cases, team, partial(board.post, SCORING, note="images"))
    if team.leads:
        scores.save(scoring.scores)
    team.wait()


@contextmanager
def _team(workers: Workers, meeting_folder: str | None) -> Iterator["Team"]:
    import torch
    from ray.train.torch import get_device

    from workloads.learning.team import Team

    context, device = ray.train.get_context(), get_device()
    # Other trials and jobs may hold the rest of the node's cores, and then need as much of its memory.
    neighbours = max(context.get_local_world_size(), runtime.cores() // workers.cpus)
    team = Team(device, context.get_world_rank(), context.get_world_size(), neighbours)
    torch.set_num_threads(1 if workers.gpu else workers.cpus)
    if workers.gpu:
        torch.cuda.set_device(device)
    if team.size == 1:
        yield team
        return
    address = broadcast_from_rank_zero(_meeting_point(meeting_folder) if team.leads else None)
    torch.distributed.init_process_group(
        "nccl" if workers.gpu else "gloo", address, rank=team.rank, world_size=team.size
    )
    yield team
    torch.distributed.destroy_process_group()


def _meeting_point(folder: str | None) -> str:
    """On one machine a file, because PyTorch's TCP store listens on every interface."""
    if folder:
        return f"file://{folder}/{uuid.uuid4().hex}"
    with socket.socket() as probe:
        probe.bind((ray.util.get_node_ip_address(), 0))
        return "tcp://{}:{}".format(*probe.getsockname())


class _Board:
    """The leader's link to the driver, through the storage: progress goes one way, and a request to stop the other.

    A thread does the talking, so that no step waits for an object store.
    """

    def __init__(self, job: Job, team: "Team") -> None:
        self._job, self._leads = job, team.leads
        self._bulletin = Bulletin(uuid.uuid4().hex, team.size)
        self._thread, self._posted, self._stop = ThreadPoolExecutor(1, "board"), 0.0, False
        self._send()

    def post(self, task: str, done: int, total: int, note: str) -> None:
        self._bulletin = replace(self._bulletin, tasks=self._bulletin.tasks | {task: (done, total, note)})
        if done in (0, total) or time.monotonic() - self._posted > SECONDS_BETWEEN_POSTS:
            self._send()

    def check_in(self, stage: str, at: "Progress") -> bool:
        self._bulletin = replace(self._bulletin, images_per_second=at.images_per_second, data_wait=at.data_wait)
        note = f"loss {at.loss:.3f}, {at.images_per_second:.0f} images/s, data wait {at.data_wait:.1%}"
        self.post({"patch": "Patches", "whole": "Whole images"}[stage], at.step, at.steps, note)
        return self._stop

    def close(self) -> None:
        self._thread.shutdown()

    def _send(self) -> None:
        if self._leads:
            self._posted = math.inf  # until this one is through
            self._thread.submit(self._exchange, self._bulletin)

    def _exchange(self, bulletin: Bulletin) -> None:
        with suppress(OSError):  # the next post will do
            self._stop = self._job.stop.exists()
            self._job.post(bulletin)
        self._posted = time.monotonic()
