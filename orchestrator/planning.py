"""What a study asks for, turned into stages and the description of a run."""

import json
import platform
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from orchestrator.pretrained import keep_weights, pretrained_weights
from orchestrator.runs import Run, within
from orchestrator.study import Study
from orchestrator.train.job import Job, Scoring
from workloads.cohort.case import SPLITS
from workloads.cohort.store import Cohort
from workloads.errors import InputError
from workloads.evaluation.leaks import leaked_patients
from workloads.evaluation.sample import require_shared_finding
from workloads.fingerprint import fingerprint
from workloads.learning.model import SavedModel
from workloads.learning.stage import Stage, plan_stages
from workloads.storage import Location

PACKAGES = ("cxr-curriculum", "torch", "timm", "ray", "mlflow", "pydicom", "imagecodecs", "numpy")


def stages_of(study: Study, cohort: Cohort) -> list[Stage]:
    pretrained = pretrained_weights(study.model, study.storage)
    root = study.storage / "stages"
    return plan_stages(cohort, study.model, study.train, study.loss, seed=study.seed, pretrained=pretrained, root=root)


def plan_training(study: Study, cohort: Cohort, title: str | None) -> tuple[Job, Run]:
    stages = tuple(stages_of(study, cohort))
    last = stages[-1]
    scores = last.folder / "scores.npz"
    scoring = Scoring(study.model, len(cohort.findings), last.weights, ("validation", "test"), scores)
    job = Job(study.name, cohort.location, stages, scoring)
    run = _describe(study, cohort, job, scores, public_settings(study))
    kind = study.recipe if study.train.curriculum else f"{study.recipe}-baseline"
    return job, replace(run, title=title or f"{kind}-{run.title}")


def plan_evaluation(study: Study, cohort: Cohort, model: SavedModel, all_images: bool) -> tuple[Job, Run]:
    """Refuses a model that learnt from any patient whom it would be tested on."""
    splits = SPLITS if all_images else ("test",)
    if not any(case.split in splits for case in cohort.cases):
        raise InputError("The study has no test image. Use --all-images to judge the model on all of its images.")
    require_shared_finding(model.findings, cohort.findings)
    if leaked := leaked_patients(model.seen(), cohort.cases, splits):
        raise InputError(
            f"The model trained or validated on {len(leaked)} of the patients that it would be tested on. "
            "Leave their centre out of the study, or keep them out of the test split and do not use --all-images."
        )
    # Workers on other nodes can read the storage, but perhaps not the model's folder.
    weights = keep_weights(model.weights.read_bytes(), study.storage)
    network = model.network.model_dump(exclude={"weights"})
    scores = study.storage / "scores" / fingerprint(weights.name, network, cohort.fingerprint, splits) / "scores.npz"
    job = Job(study.name, cohort.location, (), Scoring(model.network, len(model.findings), weights, splits, scores))
    settings = dict(_flat(network, "model.")) | {
        "model.cohort": model.cohort,
        "model.operating_points": fingerprint(model.operating_points.to_json()),
    }
    run = _describe(study, cohort, job, scores, settings)
    return job, replace(run, title=f"evaluate-{run.title}", trained_on=model.centres, all_tested=all_images)


def _describe(study: Study, cohort: Cohort, job: Job, scores: Location, settings: dict[str, str]) -> Run:
    """A run is one set of scores, judged in one way, for one study."""
    judged_by = study.evaluation.model_dump(), settings.get("model.operating_points")
    key = fingerprint(study.name, within(study.storage, scores), judged_by)
    return Run(
        folder=study.storage / "runs" / key,
        study=study.name,
        title=key[:6],
        cohort=within(study.storage, cohort.location),
        stages=tuple(within(study.storage, stage.folder) for stage in job.stages),
        scores=within(study.storage, scores),
        trained_on=study.training_centres,
        settings=settings | {"cohort": cohort.fingerprint} | versions(),
    )


def public_settings(study: Study) -> dict[str, str]:
    """The settings by their dotted keys, without any that holds a path or an address."""
    settings = dict(_flat(study.model_dump(mode="json", exclude={"centres", "storage", "tracking", "tune"})))
    if study.model.weights not in ("imagenet", "none"):
        settings["model.weights"] = "file"
    return settings


def versions() -> dict[str, str]:
    return {"version.python": platform.python_version()} | {f"version.{name}": version(name) for name in PACKAGES}


def _flat(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
