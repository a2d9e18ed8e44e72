"""What a study asks for, turned into stages and the description of a run."""

import json
import platform
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from orchestrator import origin
from orchestrator.pretrained import keep_weights, pretrained_weights
from orchestrator.runs import Run, within
from orchestrator.study import Study, own_functions, parent_of
from orchestrator.train.job import Job, Scoring
from workloads.cohort.case import SPLITS
from workloads.cohort.store import Cohort
from workloads.cohort.summary import cohort_warnings, unused_split_settings
from workloads.errors import InputError
from workloads.evaluation.leaks import leaked_patients
from workloads.evaluation.operating import OperatingPoints
from workloads.evaluation.sample import require_shared_finding
from workloads.evaluation.score_table import ScoreTable
from workloads.evaluation.scores import Scores
from workloads.evaluation.settings import EVALUATION_VERSION
from workloads.fingerprint import fingerprint
from workloads.learning.defaults import NAMED_WEIGHTS
from workloads.learning.folds import Fold
from workloads.learning.model import SavedModel
from workloads.learning.recipe import BY_NAME, SOURCES
from workloads.learning.stage import Stage, plan_stages
from workloads.storage import Location

PACKAGES = ("cxr-curriculum", "torch", "timm", "ray", "mlflow", "pydicom", "imagecodecs", "numpy")


@dataclass(frozen=True)
class Plan:
    study: Study
    cohort: Cohort
    job: Job
    run: Run
    warnings: list[str]  # what weakens the result; they reach MLflow, so they hold no path
    model: SavedModel | None = None  # to evaluate, where nothing is trained
    folds: tuple[Job, ...] = ()  # `job` is the last of them
    table: tuple[Scores, OperatingPoints] | None = None  # another system's, where nothing is scored either


def stages_of(study: Study, cohort: Cohort) -> list[Stage]:
    start: Location | None
    if parent := parent_of(study):
        if leaked := leaked_patients(parent.seen(), cohort.cases, ("test",)):
            raise InputError(
                f"model.start_from: that model trained or validated on {len(leaked)} of this study's test patients. "
                "Give their centre the split that it had then, or leave it out."
            )
        start = keep_weights(parent.weights.read_bytes(), study.storage)
    else:
        start = pretrained_weights(study.model, study.storage)
    settings, root = (study.model, study.train, study.loss), study.storage / "stages"
    heads = parent.findings if parent else ()
    return plan_stages(cohort, *settings, seed=study.seed, pretrained=start, root=root, parent_findings=heads)


def _job(study: Study, cohort: Cohort, fold: Fold | None) -> Job:
    stages = tuple(stages_of(study, fold.of(cohort) if fold else cohort))
    splits, root = ("validation", "test"), study.storage / "scores"
    scoring = Scoring(study.model, len(cohort.findings), stages[-1].weights, splits, root)
    return Job(study.name, cohort.location, stages, scoring, fold)


def plan_training(study: Study, cohort: Cohort, title: str | None, warnings: list[str]) -> Plan:
    count = study.split.folds or 0
    folds = tuple(_job(study, cohort, Fold(i, count, study.split.seed, study.training_centres)) for i in range(count))
    job = folds[-1] if folds else _job(study, cohort, None)
    stages, last = job.stages, job.stages[-1]
    unused = [f"split.{name}" for name in unused_split_settings(cohort.summary)]
    settings = {key: value for key, value in public_settings(study).items() if key not in unused}
    run = _describe(study, cohort, job, [each.name for each in folds] or last.folder.name, settings)
    run = replace(run, stages=tuple(within(study.storage, s.folder) for each in folds or [job] for s in each.stages))
    kind = study.recipe if study.train.curriculum else f"{study.recipe}-baseline"
    learnt_from = {case.centre for split in SPLITS[:2] for case in last.cases(cohort, split)}
    trained_on = tuple(centre for centre in last.centres if centre in learnt_from)
    warnings = [*warnings, *cohort_warnings(cohort.summary)]
    if study.train.curriculum and len(stages) == 1 and not study.model.freeze:
        warnings.append("No training image has a drawn lesion, so there is no patch stage.")
    if named := NAMED_WEIGHTS.get(study.model.weights):
        warnings.append(f"The first weights were trained on {named.trained_on}. Results on these may be too high.")
    run = replace(run, title=title or f"{kind}-{run.title}", trained_on=trained_on)
    return Plan(study, cohort, job, run, warnings, folds=folds)


def plan_evaluation(study: Study, cohort: Cohort, model: SavedModel, all_images: bool) -> Plan:
    """Refuses a model that learnt from any patient whom it would be tested on."""
    splits = SPLITS if all_images else ("test",)
    _require_tests(cohort, all_images)
    require_shared_finding(model.findings, cohort.findings)
    if leaked := leaked_patients(model.seen(), cohort.cases, splits):
        raise InputError(
            f"The model trained or validated on {len(leaked)} of the patients that it would be tested on. "
            "Leave their centre out of the study, or keep them out of the test split and do not use --all-images."
        )
    # Workers on other nodes can read the storage, but perhaps not the model's folder.
    weights = keep_weights(model.weights.read_bytes(), study.storage)
    network = model.network.model_dump(exclude=SOURCES)
    scoring = Scoring(model.network, len(model.findings), weights, splits, study.storage / "scores")
    job = Job(study.name, cohort.location, (), scoring)
    settings = dict(_flat(network, "model.")) | {
        "pictures": json.dumps(study.pictures),
        "model.cohort": model.cohort,
        "model.operating_points": fingerprint(model.operating_points.to_json()),
    }
    run = _describe(study, cohort, job, [weights.name, settings, splits], settings)
    run = replace(run, title=f"evaluate-{run.title}", trained_on=model.centres, all_tested=all_images)
    warnings = cohort_warnings(cohort.summary)
    lacking = [name for name in cohort.centres if name not in model.operating_points.centres]
    if lacking and (study.evaluation.per_centre or model.operating_points.centres):
        warnings.append(f"The model has no thresholds for {', '.join(lacking)}, so its shared ones are used there.")
    return Plan(study, cohort, job, run, warnings, model)


def plan_table(study: Study, cohort: Cohort, table: ScoreTable, scores: Scores, all_images: bool) -> Plan:
    _require_tests(cohort, all_images)
    points = table.operating_points(cohort, scores, study.evaluation, all_images)
    job, content = Job(study.name, cohort.location), fingerprint(scores.image_ids.tolist(), scores.logits.tolist())
    settings = {
        key: value for key, value in public_settings(study).items() if key.startswith(("evaluation.", "pictures"))
    }
    settings |= {"scores": content, "scores.read_as": table.scale}
    run = _describe(study, cohort, job, [content, table.findings, all_images], settings)
    run = replace(run, title=f"scores-{run.title}", trained_on=(), all_tested=all_images)
    warnings = [*cohort_warnings(cohort.summary), *table.warnings(cohort, points, study.evaluation)]
    return Plan(study, cohort, job, run, warnings, table=(scores, points))


def _require_tests(cohort: Cohort, all_images: bool) -> None:
    if not all_images and not any(case.split == "test" for case in cohort.cases):
        raise InputError("The study has no test image. Use --all-images to judge the model on all of its images.")


def _describe(study: Study, cohort: Cohort, job: Job, model: object, settings: dict[str, str]) -> Run:
    """A run is one model on one cohort, evaluated in one way, for one study."""
    evaluation = EVALUATION_VERSION, study.evaluation.model_dump(), study.pictures
    key = fingerprint(study.name, model, cohort.fingerprint, evaluation)
    return Run(
        folder=study.storage / "runs" / key,
        study=study.name,
        title=key[:6],
        cohort=within(study.storage, cohort.location),
        stages=tuple(within(study.storage, stage.folder) for stage in job.stages),
        trained_on=study.training_centres,
        settings=settings | {"cohort": cohort.fingerprint} | versions(),
        origin=_origin(study, cohort, job),
    )


def _origin(study: Study, cohort: Cohort, job: Job) -> dict[str, Any]:
    start = job.stages[0].pretrained if job.stages else job.scoring and job.scoring.weights
    described = {"command": origin.command(), "commit": origin.commit(), "images": len(cohort.cases)}
    described["began"] = datetime.now(UTC).isoformat(timespec="seconds")
    return described | {"starting_weights": start and start.name, "study": public_tree(study) if job.stages else None}


def public_tree(study: Study) -> dict[str, Any]:
    """The settings, without any that holds a path or an address."""
    tree = study.model_dump(mode="json", exclude={"centres", "storage", "tracking", "tune"})
    if study.model.weights not in BY_NAME:
        tree["model"]["weights"] = "file"
    if (parent := study.model.start_from) and "/" in parent and not parent.startswith(("runs:", "models:")):
        inside = within(study.storage, Location(parent))
        tree["model"]["start_from"] = "folder" if inside == parent else inside
    for (section, key), function in own_functions(study).items():
        tree[section][key] = function.public_name
    return tree


def public_settings(study: Study) -> dict[str, str]:
    """The same by their dotted keys."""
    sources = {f"version.{section}.{key}": each.key for (section, key), each in own_functions(study).items()}
    return dict(_flat(public_tree(study))) | sources


def versions() -> dict[str, str]:
    return {"version.python": platform.python_version()} | {f"version.{name}": version(name) for name in PACKAGES}


def _flat(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
