"""The main job. Each step finds its output in the storage if it is there, so the same call also resumes."""

from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.check.preflight import require_ready
from orchestrator.cluster.resources import cluster_nodes, plan_workers
from orchestrator.ingest.run import ingest
from orchestrator.judge import judge_model, judge_training
from orchestrator.lease import lease
from orchestrator.planning import plan_evaluation, plan_training
from orchestrator.runs import Results, Run
from orchestrator.study import Study
from orchestrator.tracking.address import tracking_uri
from orchestrator.tracking.follow import Follower
from orchestrator.tracking.record import RunRecord
from orchestrator.train.job import Job
from orchestrator.train.run import run_job_with_bars
from workloads.cohort.store import Cohort
from workloads.learning.model import SavedModel


@dataclass(frozen=True)
class Finished:
    run: Run
    results: Results
    run_id: str
    tracking_uri: str


def run_study(study: Study, title: str | None = None) -> Finished:
    """Ingest, train on patches and then on whole images, score, judge each centre, and record."""
    require_ready(study)
    uri = tracking_uri(study.tracking.uri, study.storage)
    cohort = ingest(study).cohort
    job, run = plan_training(study, cohort, title)
    return _carry_out(study, cohort, job, run, uri, lambda: judge_training(run, study, cohort, job.stages[-1]))


def evaluate_model(model: SavedModel, study: Study, all_images: bool) -> Finished:
    """The same without the training."""
    require_ready(study)
    uri = tracking_uri(study.tracking.uri, study.storage)
    study = study.model_copy(update={"model": model.network})
    cohort = ingest(study).cohort
    job, run = plan_evaluation(study, cohort, model, all_images)
    return _carry_out(study, cohort, job, run, uri, lambda: judge_model(run, study, cohort, model))


def _carry_out(study: Study, cohort: Cohort, job: Job, run: Run, uri: str, judge: Callable[[], Results]) -> Finished:
    with lease(run.folder, "this run"):
        run = run.begin()
        mlflow = Follower(uri, lambda uri: RunRecord(uri, run, cohort.centres, cohort.synthetic), run.folder)
        if (results := run.results()) is None:
            with mlflow.following():
                run_job_with_bars(job, lambda: plan_workers(study.train.workers, cluster_nodes(), job.most_workers))
                results = judge()
        return Finished(run, results, mlflow.finish(), uri)
