"""Compare finished runs, or first make them from studies and varied settings, over seeds."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from pathlib import PurePath

from orchestrator import migration
from orchestrator.check.estimate import cohort_for_training
from orchestrator.check.preflight import require_ready
from orchestrator.pipeline import run_arm
from orchestrator.resume import kept_cohorts
from orchestrator.runs import Run
from orchestrator.study import Study, load_study
from orchestrator.study_file import split_list
from orchestrator.tracking.address import tracking_uri, uri_beside
from orchestrator.tracking.comparison import ComparisonRecorder
from orchestrator.tracking.follow import Follower
from orchestrator.train.run import runs_at_once
from orchestrator.train.side_by_side import side_by_side
from workloads.cohort.store import Cohort
from workloads.errors import InputError
from workloads.evaluation import arms
from workloads.evaluation.comparison import Comparison, compare
from workloads.evaluation.settings import EVALUATION_VERSION, EvaluationSettings
from workloads.fingerprint import fingerprint
from workloads.learning.model import SavedModel
from workloads.learning.stage import ONLY_HOW
from workloads.report.comparison import render_comparison
from workloads.report.tables import comparison_tables
from workloads.storage import Location

log = logging.getLogger(__name__)

MOST_RUNS = 200
SAME_RUN = (
    "A run would be compared with itself. Give different runs, or vary a setting that changes what is learnt: "
    "workers, for one, only change how it is done."
)


@dataclass(frozen=True)
class Compared:
    comparison: Comparison
    page: Location
    run_id: str
    tracking_uri: str
    storage: Location


def compare_settings(files: Sequence[str], overrides: Sequence[str], varied: Sequence[str], seeds: int) -> Compared:
    """One arm for each study and each combination of the varied values. The first is the reference."""
    studies = plan_arms(files, overrides, varied, seeds)
    firsts = [each[0] for each in studies.values()]
    for study in firsts:
        require_ready(study)
    with kept_cohorts(firsts, "comparison", cohort_for_training) as cohorts:
        tasks = []  # by arm, since the arms of one seed may wait for a patch stage that they share
        for (name, own), cohort in zip(studies.items(), cohorts, strict=True):
            titles = [f"{name} seed={study.seed}" for study in own]
            tasks += [(title, partial(run_arm, study, cohort, title)) for study, title in zip(own, titles, strict=True)]
        finished = side_by_side(tasks, min(runs_at_once(study, len(tasks)) for study in firsts))
    runs = {name: [each.run for each in finished[i * seeds : (i + 1) * seeds]] for i, name in enumerate(studies)}
    first = firsts[0]
    return compare_runs(runs, first.evaluation, tracking_uri(first.tracking.uri, first.storage))


def plan_arms(
    files: Sequence[str], overrides: Sequence[str], varied: Sequence[str], seeds: int
) -> dict[str, list[Study]]:
    """Every study is checked before the first one trains."""
    choices = []
    for each in varied:
        key, _, listed = each.partition("=")
        values = dict.fromkeys(split_list(listed))
        if len(values) < 2 or key.strip() == "seed":
            raise InputError(
                f"--vary {each}: give a setting and two or more values, as "
                "train.curriculum=false,true. For seeds, use --seeds."
            )
        choices.append([f"{key}={value}" for value in values])
    if (count := seeds * len(files) * prod(map(len, choices))) > MOST_RUNS:
        raise InputError(f"That is {count} runs, and the limit is {MOST_RUNS}. Vary less, or search with `cxr tune`.")
    stems = _numbered([PurePath(file).stem for file in files]) if len(files) > 1 else [""]
    studies = {}
    for (stem, file), changes in product(zip(stems, files, strict=True), product(*choices)):
        base = load_study(file, overrides).seed
        name = " ".join([stem, *map(_public, changes)]).strip()
        studies[name] = [load_study(file, [*overrides, *changes, f"seed={base + turn}"]) for turn in range(seeds)]
    if len({each[0].split.seed for each in studies.values()}) > 1:
        raise InputError("split.seed differs, so one arm would train on another's test patients. Give all the same.")
    # Two files may be the same, as a search's own.yaml and best.yaml are when nothing won. Their verdict says so.
    different = {each[0].model_dump_json(exclude={"train": ONLY_HOW}) for each in studies.values()}
    if len(different) < prod(map(len, choices)):
        raise InputError(SAME_RUN)
    return studies


def compare_runs(runs: Mapping[str, Sequence[Run]], settings: EvaluationSettings, uri: str | None = None) -> Compared:
    """`runs` holds each arm's. The page goes to the first run's storage, and by default to its MLflow."""
    loaded = [arms.Arm(name, list(map(_load, each))) for name, each in runs.items()]
    comparison = compare(loaded, settings)
    first = next(iter(runs.values()))[0]
    how = EVALUATION_VERSION, settings.resamples
    key = fingerprint([(name, [run.token for run in each]) for name, each in runs.items()], how)
    page = first.storage / "comparisons" / key / "comparison.html"
    cohort = _cohort_of(first).with_stored_pictures()
    pictures = cohort.has_pictures and all(
        run.settings.get("pictures") != "false" for each in runs.values() for run in each
    )
    page.write_bytes(render_comparison(comparison, cohort, pictures))
    for name, content in comparison_tables(comparison).items():
        (page.parent / name).write_bytes(content)
    (page.parent / "comparison.json").write_json(comparison.summary())
    uri = uri or uri_beside(first.recorded_at(), first.storage)
    mlflow = Follower(uri, lambda uri: ComparisonRecorder(uri, first.study, page.parent, comparison), page.parent)
    return Compared(comparison, page, mlflow.finish(), uri, first.storage)


def name_arms(groups: Sequence[Sequence[Run]]) -> dict[str, Sequence[Run]]:
    """Each group by its first run's title."""
    folders = [run.folder for group in groups for run in group]
    if len(set(folders)) < len(folders):
        raise InputError(SAME_RUN)
    return dict(zip(_numbered([group[0].title for group in groups]), groups, strict=True))


def _numbered(names: Sequence[str]) -> list[str]:
    """With a number after each that repeats."""
    return [name if names.count(name) == 1 else f"{name} ({number})" for number, name in enumerate(names, 1)]


def _cohort_of(run: Run) -> Cohort:
    try:
        return run.open_cohort()
    except InputError:
        if cohort := migration.cohort_of(run):
            return cohort
        raise


def _load(run: Run) -> arms.ScoredRun:
    run.results()  # refuses one that is unfinished or damaged
    cohort, scores, points = _cohort_of(run), run.test_scores(), run.operating_points()
    seen = frozenset(() if run.points_file.exists() else SavedModel.open(run.model).seen())
    return arms.ScoredRun(
        cohort.findings, run.cases(cohort), run.trained_on, scores, points, run.histories(), seen, run.settings
    )


def _public(change: str) -> str:
    """An arm's name reaches MLflow and the page, which hold no paths."""
    key, _, value = change.partition("=")
    return f"{key}={fingerprint(value)[:6]}" if "/" in value or key.startswith("centres.") else change
