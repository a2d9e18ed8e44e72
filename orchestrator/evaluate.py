"""From a run's scores to all that it leaves in the storage: model, predictions, report and results."""

import logging

import pyarrow.parquet as pq

from orchestrator.planning import Plan
from orchestrator.runs import Results, Run
from orchestrator.study import parent_of
from workloads.evaluation.evaluate import evaluate
from workloads.evaluation.operating import OperatingPoints, fit_operating_points
from workloads.evaluation.predictions import predictions_table
from workloads.evaluation.scores import Scores
from workloads.learning.defaults import NAMED_WEIGHTS
from workloads.learning.folds import ensemble_weights
from workloads.learning.model import SavedModel
from workloads.report.card import model_card
from workloads.report.report import Facts, render_report
from workloads.storage import file_name

log = logging.getLogger(__name__)

FROZEN = "A batch held under 8 images, so batch norm was frozen, which learns less well. Raise batch_size."


def evaluate_run(plan: Plan, run: Run, scores: Scores) -> Results:
    """Judge each centre's test images. A model from elsewhere keeps its calibration and thresholds."""
    log.info("Evaluating each centre and writing the report.")
    study, cohort, cases, histories = plan.study, plan.cohort, run.cases(plan.cohort), run.histories()
    facts = _facts(run, [*plan.warnings, *[FROZEN] * any(history.frozen_batch_norm for history in histories)])
    points = _operating_points(plan, scores)
    evaluation = evaluate(cohort.findings, cases, scores, points, study.evaluation)
    with run.predictions.writing() as sink:
        pq.write_table(predictions_table(cohort.findings, cases, scores, points), sink)
    report = render_report(cohort, evaluation, histories, facts, study.pictures)
    for name, content in report.files.items():
        (run.folder / name).write_bytes(content)
    for centre in evaluation.centres:
        for name, content in report.centres[centre].items():
            (run.folder / f"centres/{file_name(centre)}/{name}").write_bytes(content)
    if plan.model:
        for file in plan.model.folder.files():
            (run.model / file.path).write_bytes((plan.model.folder / file.path).read_bytes())
    elif plan.table:
        run.points_file.write_json(points.to_json())
    else:
        _save_model(plan, run, points, model_card(cohort, evaluation, facts, _about(plan)))
    run.keep(cohort, scores.of([case.image_id for case in cases if case.split == "test"]), histories)
    return Results(
        evaluation.metrics, evaluation.study_metrics, evaluation.lines(), list(facts.warnings), evaluation.gaps
    )


def _operating_points(plan: Plan, scores: Scores) -> OperatingPoints:
    if plan.model:
        return plan.model.operating_points
    if plan.table:
        return plan.table[1]
    every = plan.job.fold.out_of_fold(plan.cohort) if plan.job.fold else plan.cohort.cases
    cases = [case for case in every if case.split != "train"]
    logits = scores.of([case.image_id for case in cases]).logits
    return fit_operating_points(plan.cohort.findings, cases, logits, plan.study.evaluation, plan.run.trained_on)


def _save_model(plan: Plan, run: Run, points: OperatingPoints, card: str) -> None:
    stage, cohort = plan.job.stages[-1], plan.cohort
    cases = [*stage.cases(cohort, "train"), *stage.cases(cohort, "validation")]
    cases += [case for case in cohort.cases if case.split == "validation" and case.centre in points.centres]
    seen = {each for case in cases for each in (case.image_id, case.patient)}
    seen |= parent.seen() if (parent := parent_of(plan.study)) else set()
    model = SavedModel(run.model, plan.study.model, points, cohort.fingerprint, run.trained_on, _lineage(plan))
    weights = (
        ensemble_weights([job.stages[-1].weights for job in plan.folds]) if plan.folds else stage.weights.read_bytes()
    )
    model.save(weights, sorted(seen), card)


def _about(plan: Plan) -> list[str]:
    return [
        *[f"It is an ensemble of {len(plan.folds)} networks, one for each fold."] * bool(plan.folds),
        *_lineage(plan),
    ]


def _lineage(plan: Plan) -> tuple[str, ...]:
    """Where its weights come from, the latest step first."""
    said = []
    if parent := parent_of(plan.study):
        learnt = f"{', '.join(parent.findings)} at {', '.join(parent.centres)}"
        said.append(f"Its weights were fine-tuned from model {parent.fingerprint()}, which learnt {learnt}.")
        said += parent.lineage
    elif named := NAMED_WEIGHTS.get(plan.study.model.weights):
        mean, deviation = named.model["normalisation"]
        said.append(
            f"Its first weights are {named.repository}, trained on {named.trained_on}. Licence: {named.licence}. "
            f"They expect images scaled to 0..1, and then normalised with mean {mean} and deviation {deviation}."
        )
    return tuple(said)


def _facts(run: Run, warnings: list[str]) -> Facts:
    versions = {
        key.removeprefix("version."): value for key, value in run.settings.items() if key.startswith("version.")
    }
    settings = {key: value for key, value in run.settings.items() if not key.startswith("version.")}
    return Facts(run.study, settings.get("recipe", ""), settings, versions, run.trained_on, warnings=warnings)
