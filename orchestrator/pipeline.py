"""The five steps. Each finds its output in the storage if it is there, so the same call also resumes."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.activity import working
from orchestrator.check.estimate import announce
from orchestrator.check.preflight import require_ready
from orchestrator.clock import Clock
from orchestrator.ingest.run import build_cohort, ingest, ingest_files, read_study_sheets
from orchestrator.lease import lease
from orchestrator.naming import name_by_changes, remember_first
from orchestrator.planning import Plan, plan_evaluation, plan_training
from orchestrator.resume import AUTO, Launch, is_running
from orchestrator.runs import Results, Run
from orchestrator.study import Study
from orchestrator.tracking.address import tracking_uri
from orchestrator.tracking.follow import Follower
from orchestrator.tracking.record import RunRecorder
from orchestrator.train.run import QUEUEING, score, train, train_and_score_folds
from workloads.cohort.store import Cohort
from workloads.cohort.summary import cohort_warnings
from workloads.evaluation.scores import Scores
from workloads.learning.model import SavedModel

log = logging.getLogger(__name__)

ONE_AT_A_TIME = threading.Lock()  # among runs side by side, since Matplotlib and MLflow keep global state


@dataclass(frozen=True)
class Finished:
    run: Run
    results: Results
    run_id: str
    tracking_uri: str
    differences: list[str] | None = None  # from the run that it repeats


def run_study(study: Study, resume: str = AUTO, command: str = "cxr run STUDY", name: str | None = None) -> Finished:
    clock = Clock("checks")
    require_ready(study)
    with working(study.storage) as begun:
        launch = Launch.of(study, resume)
        clock.turn_to("ingest")
        if not (cohort := launch.kept_cohort):
            sheets = read_study_sheets(study)
            files = ingest_files(study, first=partial(announce, study, sheets))  # 1. files become shards, on Ray Data
            cohort = build_cohort(study, sheets, files).cohort  # 2. labels, lesions, patients and the split
        plan = plan_training(study, cohort, name_by_changes(study, cohort), launch.warnings())
        finished = train_score_evaluate(plan, clock, launch, command, begun, name)
    remember_first(study, cohort)
    return finished


def train_score_evaluate(
    plan: Plan,
    clock: Clock,
    launch: Launch | None = None,
    command: str = "",
    begun: Callable[[], None] = lambda: None,
    rename: str | None = None,
) -> Finished:
    """`begun` is called once the run is held, and so tells `cxr clean` what it needs."""
    with _opened(plan, clock, launch, command, rename) as (run, mlflow, warnings):
        begun()
        if plan.table and not run.is_finished:
            _evaluate(plan, run, plan.table[0], clock)
        elif not run.is_finished:
            with mlflow.following():
                if plan.folds:  # each takes the next two steps, side by side
                    clock.turn_to("folds")
                    scores = train_and_score_folds(plan.study, plan.folds, plan.cohort, mlflow.wake)
                else:
                    train(plan.study, plan.job, clock, mlflow.wake)  # 3. patches, then whole images, on Ray Train
                    scores = score(plan.study, plan.job, plan.cohort, clock)  # 4. validation and test images
                _evaluate(plan, run, scores, clock)  # 5. each centre's results, the report and the model
        clock.turn_to("MLflow")
        with ONE_AT_A_TIME:
            run_id, results = mlflow.finish(), run.results()
    log.info("%s", clock)
    return Finished(run, replace(results, warnings=[*dict.fromkeys(warnings + results.warnings)]), run_id, mlflow.uri)


def run_arm(study: Study, cohort: Cohort, title: str) -> Finished:
    """One run of a comparison, which has made the cohorts of all its runs."""
    return train_score_evaluate(plan_training(study, cohort, title, []), Clock("checks"))


def evaluate_model(model: SavedModel, study: Study, all_images: bool) -> Finished:
    """The same steps, with nothing to train."""
    clock, study = Clock("checks"), study.model_copy(update={"model": model.network})
    require_ready(study)
    clock.turn_to("ingest")
    with working(study.storage) as begun:
        return train_score_evaluate(plan_evaluation(study, ingest(study).cohort, model, all_images), clock, begun=begun)


@contextmanager
def _opened(
    plan: Plan, clock: Clock, launch: Launch | None, command: str, rename: str | None
) -> Iterator[tuple[Run, Follower, list[str]]]:
    """Give the warnings, and hold the run."""
    warnings = list(plan.warnings)
    if left := launch and launch.left_behind(plan.run, plan.cohort, command):
        warnings.append(left[1])
        if not is_running(left[0]):
            _follower(plan.study, left[0], plan.cohort).close("KILLED")
    for warning in warnings:
        log.warning("Warning: %s", warning)
    clock.turn_to(QUEUEING)
    with lease(plan.run.folder, "this run"):
        run = launch.begin(plan.run) if launch else plan.run.begin()
        run = replace(run, title=rename).save() if rename else run
        run.repair(cohort_warnings(plan.cohort.summary), plan.job.stages[-1].folder if plan.job.stages else None)
        with run.noting_failure():
            yield run, _follower(plan.study, run, plan.cohort), warnings
        if launch:
            launch.end(run)


def _follower(study: Study, run: Run, cohort: Cohort) -> Follower:
    uri, unchanged = tracking_uri(study.tracking.uri, study.storage), run.is_finished
    return Follower(uri, lambda uri: RunRecorder(uri, run, cohort.centres, cohort.synthetic, unchanged), run.folder)


def _evaluate(plan: Plan, run: Run, scores: Scores, clock: Clock) -> None:
    clock.turn_to("evaluation and report")
    from orchestrator.evaluate import evaluate_run

    with ONE_AT_A_TIME:
        results = evaluate_run(plan, run, scores)
    run.seconds_file.write_json(clock.seconds())
    run.finish(results)
