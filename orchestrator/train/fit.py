"""A job's worker group on Ray Train, without the parts of Ray Train that it has no use for.

Each of those is a Python process that the workers would wait a second or two for. Ray has no settings for them.
"""

import logging
import tempfile
import uuid
from typing import Any

import ray
from ray.train import FailureConfig, Result, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from orchestrator.cluster import runtime
from orchestrator.cluster.resources import Workers, live_nodes
from orchestrator.train.elastic import AllAtOnce, AsManyAsFit
from orchestrator.train.job import Job
from orchestrator.train.worker import SharedDevices, work
from workloads.errors import CxrError

log = logging.getLogger(__name__)

RESTARTS = 3
# Ray trains on a side thread, whose own heap glibc would hand back after each step, and fault in again at the next.
ON_CPU = {"MALLOC_ARENA_MAX": "1"}


def fit_while_it_gets_on(job: Job, workers: Workers) -> None:
    """Ray counts failures over a whole fit, which a long job on preemptible nodes would use up."""
    log.info("Starting %s.", workers)
    if not runtime.is_embedded() and (room := workers.room(live_nodes())) < workers.count:
        log.info("The nodes that are up hold %d. Training starts with one or more, and grows as nodes come.", room)
    while True:
        saved_at = job.saved_at
        try:
            return _fit(job, workers)
        except TrainingFailedError as error:
            if job.saved_at == saved_at:
                raise CxrError(
                    f"The workers failed {RESTARTS + 1} times without reaching a checkpoint. "
                    f"The same command resumes from the last one.\n{error}"
                ) from error


def _fit(job: Job, workers: Workers) -> None:
    # On a cluster only Ray's controller uses this folder, and it runs on this node.
    rays_own = ray.get_runtime_context().get_temp_dir()
    with tempfile.TemporaryDirectory(prefix="train-", dir=rays_own, ignore_cleanup_errors=True) as scratch:
        meeting_folder = scratch if runtime.is_embedded() else None
        trainer = _Trainer(
            work,
            train_loop_config={"job": job, "workers": workers, "meeting_folder": meeting_folder},
            backend_config=SharedDevices(),
            scaling_config=ScalingConfig(
                num_workers=workers.count, use_gpu=workers.gpu, resources_per_worker=workers.resources
            ),
            run_config=RunConfig(  # type: ignore[call-arg]  # annotated as the first version's class
                name=f"{job.folder.name}-{uuid.uuid4().hex[:6]}",
                storage_path=scratch,
                failure_config=FailureConfig(max_failures=RESTARTS),
                worker_runtime_env={"env_vars": {} if workers.gpu else ON_CPU},
            ),
        )
        if refusal := trainer.fit().return_value:  # type: ignore[attr-defined]
            raise refusal


class _Trainer(DataParallelTrainer):
    """TorchTrainer would import PyTorch in the driver and the controller, and open a store on every interface."""

    def _create_default_callbacks(self) -> list[Any]:
        # No Ray dataset is read, and the cleaner works only through the dashboard, which an embedded Ray lacks.
        unused = (DatasetsCallback, PlacementGroupCleanerCallback) if runtime.is_embedded() else DatasetsCallback
        return [each for each in super()._create_default_callbacks() if not isinstance(each, unused)]

    def _initialize_and_run_controller(self, **settings: Any) -> Result:
        assert self.train_loop_config
        scaling: Any = self.scaling_config  # annotated as the first version's class
        workers, job = self.train_loop_config["workers"], self.train_loop_config["job"]
        policy = AllAtOnce(scaling) if runtime.is_embedded() else AsManyAsFit(scaling, workers, job)
        return super()._initialize_and_run_controller(**settings | {"scaling_policy": policy})
