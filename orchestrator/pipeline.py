"""The main job. Each step finds its output in the storage if it is there, so the same call also resumes."""

import logging
from dataclasses import dataclass
from importlib import import_module

from orchestrator.check.preflight import require_ready
from orchestrator.clock import Clock
from orchestrator.cluster.resources import cluster_nodes, plan_workers
from orchestrator.console import progress
from orchestrator.ingest.run import ingest
from orchestrator.lease import lease
from orchestrator.planning import plan_evaluation, plan_training
from orchestrator.pretrained import pretrained_weights
from orchestrator.runs import Results, Run
from orchestrator.study import Study
from orchestrator.tracking.address import tracking_uri
from orchestrator.tracking.follow import Follower
from orchestrator.tracking.record import RunRecord
from orchestrator.train.job import Job
from orchestrator.train.run import QUEUEING, run_job
from workloads.cohort.store import Cohort
from workloads.learning.model import SavedModel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finished:
    run: Run
    results: Results
    run_id: str
    tracking_uri: str


def run_study(study: Study, title: str | None = None) -> Finished:
    """Ingest, train on patches and then on whole images, score, judge each centre, and record."""
    clock = Clock("checks")
    require_ready(study)
    clock.turn_to("fetching weights")
    pretrained_weights(study.model, study.storage)  # if they are missing, say so before a long ingest
    clock.turn_to("ingest")
    cohort = ingest(study).cohort
    job, run = plan_training(study, cohort, title)
    return _carry_out(study, cohort, job, run, clock)


def evaluate_model(model: SavedModel, study: Study, all_images: bool) -> Finished:
    """The same without the training."""
    clock, study = Clock("checks"), study.model_copy(update={"model": model.network})
    require_ready(study)
    clock.turn_to("ingest")
    cohort = ingest(study).cohort
    job, run = plan_evaluation(study, cohort, model, all_images)
    return _carry_out(study, cohort, job, run, clock, model)


def _carry_out(
    study: Study, cohort: Cohort, job: Job, run: Run, clock: Clock, model: SavedModel | None = None
) -> Finished:
    uri = tracking_uri(study.tracking.uri, study.storage)
    clock.turn_to(QUEUEING)
    with lease(run.folder, "this run"):
        run = run.begin()
        mlflow = Follower(uri, lambda uri: RunRecord(uri, run, cohort.centres, cohort.synthetic), run.folder)
        if (results := run.results()) is None:
            with mlflow.following():
                _work(study, job, clock)
                clock.turn_to("evaluation and report")
                results = _judge(run, study, cohort, job, model)
                run.seconds_file.write_json(clock.seconds())
                clock.turn_to("MLflow")
        clock.turn_to("MLflow")
        run_id = mlflow.finish()
    log.info("%s", clock)
    return Finished(run, results, run_id, uri)


def _work(study: Study, job: Job, clock: Clock) -> None:
    with progress() as bars:
        run_job(
            job,
            lambda: plan_workers(study.train.workers, cluster_nodes(), job.most_workers),
            lambda: import_module("orchestrator.judge"),  # a slow import, done while the workers start
            clock,
            bars,
        )


def _judge(run: Run, study: Study, cohort: Cohort, job: Job, model: SavedModel | None) -> Results:
    from orchestrator.judge import judge_model, judge_training

    return judge_model(run, study, cohort, model) if model else judge_training(run, study, cohort, job.stages[-1])
