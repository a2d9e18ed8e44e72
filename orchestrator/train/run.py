"""Run a job on Ray Train, following its progress from the driver.

The workers keep their checkpoints in the stages' own folders, so Ray's part is to place and restart them.
"""

import logging
import tempfile
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, suppress

from orchestrator.cluster import runtime
from orchestrator.cluster.resources import Workers, live_nodes
from orchestrator.console import progress
from orchestrator.lease import lease
from orchestrator.train.job import Job
from orchestrator.train.watch import Watch
from workloads.errors import CxrError
from workloads.storage import UNFINISHED

log = logging.getLogger(__name__)

RESTARTS = 3
POLL_SECONDS = 0.3
GRACE_SECONDS = 20  # within the 30 that Kubernetes and Slurm allow after SIGTERM


def run_job(job: Job, workers: Callable[[], Workers], watch: Callable[[], None]) -> None:
    """Finish whatever of the job is still to do, calling `watch` now and then. If nothing is, Ray does not start."""
    with lease(job.folder, "this run"), ExitStack() as shared:
        # Other runs may need the same patch stage, and can go on as soon as it is there.
        borrowed = [stage for stage in job.stages if stage.folder != job.folder]
        for stage in borrowed:
            shared.enter_context(lease(stage.folder, f"the {stage.name} stage"))
        if job.is_done:
            return
        runtime.connect()
        _clear_up(job)
        fitting = _in_background(_fit_while_it_gets_on, job, workers())
        try:
            with closing(Watch(job)) as gauges:
                while not fitting.done():
                    with suppress(OSError):  # a storage that is busy is no reason to end the workers
                        if borrowed and all(stage.weights.exists() for stage in borrowed):
                            shared.close()
                            borrowed = []
                    wait([fitting], POLL_SECONDS)
                    gauges.look()
                    watch()
        except KeyboardInterrupt:
            log.warning("Saving a checkpoint. The same command resumes from it.")
            job.stop.write_bytes(b"")
            wait([fitting], GRACE_SECONDS)
            raise
        job.progress.delete()
        fitting.result()


def run_job_with_bars(job: Job, workers: Callable[[], Workers]) -> None:
    def show() -> None:
        with suppress(OSError):
            for task, (done, total, note) in job.progress.read_json()["tasks"].items():
                advance(task, done, total, note)

    with progress() as advance:
        run_job(job, workers, show)


def _clear_up(job: Job) -> None:
    """What an earlier launch left: its signals, and any checkpoint that it was killed while writing."""
    folders = (stage.folder for stage in job.stages)
    drafts = [folder / each.path for folder in folders for each in folder.files() if each.path.endswith(UNFINISHED)]
    for file in job.stop, job.progress, *drafts:
        file.delete()


def _fit_while_it_gets_on(job: Job, workers: Workers) -> None:
    """Ray counts failures over a whole fit, which a long job on preemptible nodes would use up."""
    from ray.train import TrainingFailedError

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
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    from orchestrator.train.elastic import ElasticTrainer
    from orchestrator.train.worker import SharedDevices, work

    embedded = runtime.is_embedded()
    # On a cluster only Ray's controller uses this folder, and it runs on this node.
    with tempfile.TemporaryDirectory(prefix="cxr-train-", ignore_cleanup_errors=True) as scratch:
        # TorchTrainer would import PyTorch here and in the controller, and open a store on every interface.
        trainer = (DataParallelTrainer if embedded else ElasticTrainer)(
            work,
            train_loop_config={"job": job, "workers": workers, "meeting_folder": scratch if embedded else None},
            backend_config=SharedDevices(),
            scaling_config=ScalingConfig(
                num_workers=workers.count, use_gpu=workers.gpu, resources_per_worker=workers.resources
            ),
            run_config=RunConfig(
                name=f"{job.folder.name}-{uuid.uuid4().hex[:6]}",
                storage_path=scratch,
                failure_config=FailureConfig(max_failures=RESTARTS),
            ),
        )
        if refusal := trainer.fit().return_value:  # type: ignore[attr-defined]
            raise refusal


def _in_background(function: Callable[..., None], *arguments: object) -> Future[None]:
    """On a daemon thread, which Ctrl-C need not wait for, and where Ray installs no handler that exits with 0."""
    outcome: Future[None] = Future()

    def call() -> None:
        try:
            function(*arguments)
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return outcome
