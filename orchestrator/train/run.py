"""The steps that need workers: training and scoring. What is already in the storage is checked, and not done again."""

import logging
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import pairwise

from orchestrator.clock import Clock, spell
from orchestrator.cluster import runtime
from orchestrator.cluster.resources import Load, Workers, cluster_nodes, plan_side_by_side, plan_workers, spare_gpus
from orchestrator.console import progress
from orchestrator.lease import lease
from orchestrator.migration import adopt_stage
from orchestrator.study import Study
from orchestrator.train.job import SCORING, TASKS, Job, WorkerMetrics
from orchestrator.train.side_by_side import SLOT, Slot, side_by_side
from orchestrator.train.watch import STARTING, Watch
from workloads.cohort.store import Cohort
from workloads.errors import Damaged
from workloads.evaluation.scores import Scores
from workloads.learning.folds import pooled_scores
from workloads.learning.stage import Stage

log = logging.getLogger(__name__)

QUEUEING = "waiting for another run"


def train(study: Study, job: Job, clock: Clock, on_epoch: Callable[[], None]) -> None:
    """Finish the job's stages. If any needed workers, these go on to score, so `score` finds its work done."""
    if job.stages:
        _follow(study, job, clock, on_epoch)


def score(study: Study, job: Job, cohort: Cohort, clock: Clock) -> Scores:
    assert job.scoring
    if (file := job.scoring.file(job.view(cohort))).exists():
        with suppress(Damaged):
            return Scores.load(file)
        log.warning("%s is damaged, so the images are scored again.", file)
    _follow(study, replace(job, stages=()), clock, lambda: None)
    return Scores.load(file)


def train_and_score_folds(study: Study, folds: Sequence[Job], cohort: Cohort, on_epoch: Callable[[], None]) -> Scores:
    """The test images get the ensemble's scores, and the others those of the fold that held them out."""

    def one(job: Job) -> Scores:
        train(study, job, clock := Clock(QUEUEING), on_epoch)
        return score(study, job, cohort, clock)

    if SLOT.get():  # other runs already fill the cluster
        return pooled_scores(list(map(one, folds)))
    tasks = [(f"fold {number}", partial(one, job)) for number, job in enumerate(folds, 1)]
    return pooled_scores(side_by_side(tasks, runs_at_once(study, len(tasks))))


def runs_at_once(study: Study, runs: int) -> int:
    runtime.connect()
    return plan_side_by_side(study.train.workers, cluster_nodes(), Load.of(study.model, study.train), runs)[1]


def _follow(study: Study, job: Job, clock: Clock, on_epoch: Callable[[], None]) -> None:
    slot, slow_import = SLOT.get(), partial(import_module, "orchestrator.evaluate")
    reports = run_job(job, partial(_workers, study, slot), clock, meanwhile=slow_import)
    with nullcontext(slot.advance) if slot else progress() as advance, closing(reports):
        for metrics in reports:
            if slot and slot.stop.is_set():
                raise KeyboardInterrupt
            if metrics.saved_epochs or metrics.task == SCORING:
                on_epoch()
            if metrics.task:
                task = f"{slot.name}, {metrics.task.lower()}" if slot else metrics.task
                advance(task, metrics.done, metrics.total, _note(metrics))


def _workers(study: Study, slot: Slot | None) -> Workers:
    wanted, nodes, load = study.train.workers, cluster_nodes(), Load.of(study.model, study.train)
    if slot:
        return plan_side_by_side(wanted, nodes, load, slot.runs)[0]
    workers = plan_workers(wanted, nodes, load)
    if wanted == "auto" and (why := spare_gpus(workers, nodes, load)):
        log.info("%s", why)
    return workers


def _note(metrics: WorkerMetrics) -> str:
    if metrics.seconds_left is None:
        return "images"
    area = "" if metrics.validation_auc is None else f"validation AUC {metrics.validation_auc:.3f}, "
    return (
        f"epoch {metrics.epoch}/{metrics.epochs}, {area}about {spell(metrics.seconds_left)} left; "
        f"loss {metrics.loss:.3f}, {metrics.images_per_second:.1f} images/s, data wait {metrics.data_wait:.1%}"
    )


def run_job(
    job: Job,
    workers: Callable[[], Workers],
    clock: Clock,
    meanwhile: Callable[[], object] = lambda: None,
    here: bool = False,
) -> Generator[WorkerMetrics, None, None]:
    """Yields the workers' reports, and closing it stops them. If its stages are finished, Ray does not start.

    `here` is for a Ray actor that holds what the job's one worker needs, and so is that worker.
    """
    clock.turn_to(QUEUEING)
    with ExitStack() as held:
        leases = {stage: held.enter_context(ExitStack()) for stage in TASKS}
        unfinished: list[Stage] = []
        for stage in reversed(job.stages):  # a finished stage needs none of those before it
            leases[stage.name].enter_context(lease(stage.folder, f"the {stage.name} stage"))
            adopt_stage(stage)
            stage.repair()
            if stage.weights.exists():
                leases[stage.name].close()
                break
            unfinished.insert(0, stage)
        if job.stages and not unfinished:
            return
        clock.turn_to(STARTING)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(import_module, "torch")  # TorchTrainer needs it, and starting Ray is mostly waiting
            runtime.connect()
        from orchestrator.train.fit import fit_until_finished
        from orchestrator.train.worker import train_here

        job, group = replace(job, stages=tuple(unfinished)), workers()
        reports = train_here(job, group) if here else fit_until_finished(job, group, meanwhile)
        with closing(Watch(job, group, clock)) as watch, closing(reports):
            for metrics in reports:
                watch.note(metrics)
                for stage, later in pairwise(job.stages):
                    if metrics.task == TASKS[later.name]:
                        leases[stage.name].close()  # other runs may be waiting for it
                yield metrics
