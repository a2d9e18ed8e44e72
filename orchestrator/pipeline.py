"""The main job. Each step finds its output in the storage if it is there, so the same call also resumes."""

from dataclasses import dataclass

from orchestrator.ingest import ingest
from orchestrator.job import Job, Scoring
from orchestrator.judge import judge_training
from orchestrator.lease import lease
from orchestrator.planning import describe_run, stages_of
from orchestrator.resources import cluster_nodes, plan_workers
from orchestrator.runs import Results, Run
from orchestrator.study import Study
from orchestrator.tracking.address import tracking_uri
from orchestrator.tracking.follow import Follower
from orchestrator.train import run_job


@dataclass(frozen=True)
class Finished:
    run: Run
    results: Results
    run_id: str
    tracking_uri: str


def run_study(study: Study, title: str | None = None) -> Finished:
    uri = tracking_uri(study.tracking.uri, study.storage)
    cohort = ingest(study).cohort
    stages = stages_of(study, cohort)
    last = stages[-1]
    scoring = Scoring(
        study.model, len(cohort.findings), last.weights, ("validation", "test"), last.folder / "scores.npz"
    )
    job = Job(study.name, cohort.location, tuple(stages), scoring)
    run = describe_run(study, cohort, job, title)
    with lease(run.folder, "this run"):
        run = run.begin()
        mlflow = Follower(uri, run, cohort)
        if (results := run.results()) is None:
            with mlflow.following():
                batch_size = min(stage.schedule.batch_size for stage in stages)
                run_job(job, lambda: plan_workers(study.train.workers, cluster_nodes(), batch_size))
                results = judge_training(run, study, cohort, last)
        return Finished(run, results, mlflow.finish(results), uri)
