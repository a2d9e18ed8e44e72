"""Run a job on Ray Train, following its progress from the driver.

The workers keep their checkpoints in the stages' own folders, so Ray's part is to place and restart them.
"""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, suppress

from orchestrator.clock import Clock
from orchestrator.cluster import runtime
from orchestrator.cluster.resources import Workers
from orchestrator.console import Advance
from orchestrator.lease import lease
from orchestrator.train.job import Job
from orchestrator.train.watch import STARTING, Watch
from workloads.storage import UNFINISHED

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
GRACE_SECONDS = 20  # within the 30 that Kubernetes and Slurm allow after SIGTERM
QUEUEING = "waiting for another run"


def run_job(
    job: Job,
    workers: Callable[[], Workers],
    watch: Callable[[], object],
    clock: Clock | None = None,
    show: Advance | None = None,
) -> None:
    """Finish whatever of the job is still to do, calling `watch` now and then. If nothing is, Ray does not start."""
    clock = clock or Clock(QUEUEING)
    with lease(job.folder, "this run"), ExitStack() as shared:
        # Other runs may need the same patch stage, and can go on as soon as it is there.
        borrowed = [stage for stage in job.stages if stage.folder != job.folder]
        for stage in borrowed:
            shared.enter_context(lease(stage.folder, f"the {stage.name} stage"))
        if job.is_done:
            return
        clock.turn_to(STARTING)
        runtime.connect()
        from orchestrator.train.fit import fit_while_it_gets_on

        _clear_up(job)
        with closing(Watch(job, group := workers(), clock, show)) as watching:
            fitting = _in_background(fit_while_it_gets_on, job, group)
            try:
                while not fitting.done():
                    with suppress(OSError):  # a storage that is busy is no reason to end the workers
                        if borrowed and all(stage.weights.exists() for stage in borrowed):
                            shared.close()
                            borrowed = []
                    wait([fitting], POLL_SECONDS)
                    watching.look()
                    watch()
            except KeyboardInterrupt:
                job.stop.write_bytes(b"")
                if not watching.is_waiting:
                    log.warning("Saving a checkpoint. The same command resumes from it.")
                    wait([fitting], GRACE_SECONDS)
                raise
        job.progress.delete()
        fitting.result()


def _clear_up(job: Job) -> None:
    """What an earlier launch left: its signals, and any checkpoint that it was killed while writing."""
    folders = (stage.folder for stage in job.stages)
    drafts = [folder / each.path for folder in folders for each in folder.files() if each.path.endswith(UNFINISHED)]
    for file in job.stop, job.progress, *drafts:
        file.delete()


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
