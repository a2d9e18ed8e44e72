"""From a run's scores to all that it leaves in the storage: model, predictions, report and results."""

import logging

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.runs import Results, Run
from orchestrator.study import Study
from workloads.cohort.store import Cohort
from workloads.evaluation.evaluate import Evaluation, evaluate
from workloads.evaluation.operating import OperatingPoints, fit_operating_points
from workloads.evaluation.predictions import predictions_table
from workloads.evaluation.scores import Scores
from workloads.learning.model import SavedModel
from workloads.learning.stage import Stage
from workloads.report.card import model_card
from workloads.report.report import Facts, render_report

log = logging.getLogger(__name__)


def judge_training(run: Run, study: Study, cohort: Cohort, stage: Stage) -> Results:
    """Calibrate on the training centres' validation images, judge on every centre's test images, save the model."""
    if any(history.frozen_batch_norm for history in run.histories()):
        log.warning("Passes held under 8 images, so batch norm was frozen, which learns less well. Raise batch_size.")
    scores, validation = Scores.load(run.storage / run.scores), stage.cases(cohort, "validation")
    logits = scores.of([case.image_id for case in validation]).logits
    points = fit_operating_points(cohort.findings, validation, logits, study.evaluation)
    evaluation = _judge(run, study, cohort, scores, points)
    model = SavedModel(run.model, study.model, points, cohort.fingerprint, stage.centres)
    seen = sorted(
        {each for case in (*stage.cases(cohort, "train"), *validation) for each in (case.image_id, case.patient)}
    )
    model.save(stage.weights, seen, model_card(cohort, evaluation, _facts(run)))
    return _conclude(run, evaluation)


def judge_model(run: Run, study: Study, cohort: Cohort, model: SavedModel) -> Results:
    """A model from elsewhere, with its calibration and thresholds as they are."""
    evaluation = _judge(run, study, cohort, Scores.load(run.storage / run.scores), model.operating_points)
    for file in model.folder.files():
        (run.model / file.path).write_bytes((model.folder / file.path).read_bytes())
    return _conclude(run, evaluation)


def _judge(run: Run, study: Study, cohort: Cohort, scores: Scores, points: OperatingPoints) -> Evaluation:
    cases = run.cases(cohort)
    log.info("Evaluating each centre and writing the report.")
    evaluation = evaluate(cohort.findings, cases, scores, points, study.evaluation)
    table = pa.BufferOutputStream()
    pq.write_table(predictions_table(cohort.findings, cases, scores, points), table)
    run.predictions.write_bytes(table.getvalue())
    report = render_report(cohort, evaluation, run.histories(), _facts(run))
    for name, content in report.files.items():
        (run.folder / name).write_bytes(content)
    for position, centre in enumerate(evaluation.centres):
        for name, content in report.centres[centre].items():
            (run.folder / f"centres/{position}/{name}").write_bytes(content)
    return evaluation


def _conclude(run: Run, evaluation: Evaluation) -> Results:
    results = Results(evaluation.metrics, evaluation.study_metrics, evaluation.lines())
    run.finish(results)
    return results


def _facts(run: Run) -> Facts:
    versions = {
        key.removeprefix("version."): value for key, value in run.settings.items() if key.startswith("version.")
    }
    settings = {key: value for key, value in run.settings.items() if not key.startswith("version.")}
    return Facts(run.study, settings.get("recipe", ""), settings, versions, run.trained_on)
