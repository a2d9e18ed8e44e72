"""`cxr evaluate`: judge what was trained elsewhere, whether a model of ours or a table of another system's scores."""

import logging
from dataclasses import replace

from orchestrator.activity import working
from orchestrator.check.preflight import require_ready
from orchestrator.clock import Clock
from orchestrator.ingest.run import build_cohort, ingest_files, read_study_sheets
from orchestrator.pipeline import Finished, evaluate_model, train_score_evaluate
from orchestrator.planning import plan_table
from orchestrator.references import find_model
from orchestrator.study import Study
from workloads.cohort.assemble import as_source
from workloads.evaluation.score_table import ScoreTable, read_score_table
from workloads.storage import Location

log = logging.getLogger(__name__)

TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".parquet", ".gz", ".zip")


def evaluate_given(reference: str, study: Study, all_images: bool) -> Finished:
    if reference.casefold().endswith(TABLES) and not reference.startswith("models:"):
        return evaluate_table(read_score_table(Location.of(reference), study.findings), study, all_images)
    return evaluate_model(find_model(reference, study.storage), study, all_images)


def evaluate_table(table: ScoreTable, study: Study, all_images: bool) -> Finished:
    """The images are ingested as for a run, so that the patients and the split are the same. Nothing is scored."""
    clock = Clock("checks")
    require_ready(study)
    log.info("Reading the table's scores as %s.", table.scale)
    clock.turn_to("ingest")
    with working(study.storage) as begun:
        sheets, files = read_study_sheets(study), ingest_files(study)
        cohort = build_cohort(study, sheets, files).cohort
        cases = [replace(case, split="test") for case in cohort.cases] if all_images else cohort.cases
        sources = {name: list(map(as_source, records)) for name, records in files.records.items()}
        scores = table.scores(cases, sources, {name: centre.images.uri for name, centre in study.centres.items()})
        return train_score_evaluate(plan_table(study, cohort, table, scores, all_images), clock, begun=begun)
