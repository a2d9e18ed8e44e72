"""From a finished run to its case browser and worklist, in the private folder."""

import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO

import numpy as np
import pandas as pd

from orchestrator.console import Advance, progress
from orchestrator.lease import lease
from orchestrator.runs import Run
from workloads.cohort.case import label_matrix
from workloads.cohort.private import review_folder, source_paths, write_table
from workloads.cohort.store import Cohort
from workloads.evaluation.suspects import VERSION, describe, second_opinion, suspect
from workloads.report.review import KINDS, WORKLIST_HEADINGS, Review, browser_page, case_files, worklist
from workloads.storage import Location

log = logging.getLogger(__name__)

WRITERS = 8  # threads, which mostly wait for the storage


@dataclass(frozen=True)
class Reviewed:
    page: Location
    worklist: Location
    counts: dict[str, int]  # the worklist's rows by kind


def review_run(run: Run) -> Reviewed:
    """The second opinion and the pictures are kept, so the same call resumes."""
    run.results()  # refuses a run that is unfinished or damaged
    with lease(run.folder, "this run"):  # or it could write a picture again while its patient is being erased
        return _review(run)


def _review(run: Run) -> Reviewed:
    cohort, folder = run.open_cohort().with_stored_pictures(), review_folder(run.storage, run.folder.name)
    unpictured = "The study has `pictures: false`." if run.settings.get("pictures") == "false" else ""
    if not cohort.has_pictures:
        unpictured = "The run's pictures are no longer in the storage. `cxr ingest` stores them again."
        log.warning("Warning: %s Until then no case can be shown, and no label is checked.", unpictured)
    with progress() as advance:
        review = _gather(run, cohort, _suspects(cohort, folder, advance))
        if not unpictured:
            _write_pictures(review, cohort, folder, advance)
    if unnamed := sum(review.cases[row].image_id not in review.paths for row in review.listed):
        log.warning("Warning: %s images have no path, since the latest ingest did not see their files.", unnamed)
    rows = list(worklist(review))
    done = Reviewed(
        folder / "index.html", folder / "worklist.csv", dict.fromkeys(KINDS, 0) | Counter(r[-1] for r in rows)
    )
    write_table(done.worklist, WORKLIST_HEADINGS, rows)
    done.page.write_bytes(browser_page(review, run.folder.name, run.title, cohort.synthetic, unpictured))
    return done


def _suspects(cohort: Cohort, folder: Location, advance: Advance) -> np.ndarray:
    """Cases x the cohort's findings: the second opinion where it makes the label suspect, and elsewhere NaN."""
    cases, file = cohort.cases, folder / f"suspects-{VERSION}.npy"
    with suppress(FileNotFoundError, ValueError, EOFError):
        return np.load(BytesIO(file.read_bytes()))
    if not cohort.has_pictures:
        return np.full((len(cases), len(cohort.findings)), np.nan)
    advance("Checking labels", 0, len(cases), "images")
    features = describe(cases, cohort.pixels, lambda done: advance("Checking labels", done, len(cases), "images"))
    opinion = second_opinion(cases, features)
    suspects = np.where(suspect(cases, opinion), opinion, np.nan)
    with file.writing() as sink:
        np.save(sink, suspects)
    return suspects


def _gather(run: Run, cohort: Cohort, suspects: np.ndarray) -> Review:
    points, scores, cases = run.operating_points(), run.test_scores(), run.cases(cohort)
    findings = [name for name in points.findings if name in cohort.findings]
    scored, labelled = ([each.findings.index(name) for name in findings] for each in (points, cohort))
    table = pd.read_parquet(BytesIO(run.predictions.read_bytes())).set_index("image_id")
    maps = zip(scores.image_ids.tolist(), scores.maps[:, scored], strict=True)
    return Review(
        findings=findings,
        cases=cases,
        labels=label_matrix(cases)[:, labelled],
        probabilities=table[findings].reindex([case.image_id for case in cases]).to_numpy(float),
        suspects=suspects[:, labelled],
        thresholds={centre: points.at(centre).thresholds[scored] for centre in cohort.centres},
        maps=dict(maps) if scores.has_maps else {},
        paths=source_paths(run.storage, run.study),
    )


def _write_pictures(review: Review, cohort: Cohort, folder: Location, advance: Advance) -> None:
    def write(row: int) -> None:
        for name, content in case_files(review, cohort, row):
            (folder / name).write_bytes(content)

    written = {file.path.removesuffix(".jpg") for file in (folder / "pictures").files()}
    rows = [
        row for row in review.listed if not review.cases[row].burned_in and review.cases[row].image_id not in written
    ]
    with ThreadPoolExecutor(WRITERS) as pool:
        for done, _ in enumerate(pool.map(write, rows), 1):
            advance("Pictures", done, len(rows), "images")
