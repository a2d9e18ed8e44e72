"""What a study asks for, turned into stages and the description of a run."""

import json
import platform
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from orchestrator.job import Job
from orchestrator.pretrained import pretrained_weights
from orchestrator.runs import Run, within
from orchestrator.study import Study
from workloads.cohort.store import Cohort
from workloads.fingerprint import fingerprint
from workloads.learning.stage import Stage, plan_stages

PACKAGES = ("cxr-curriculum", "torch", "timm", "ray", "mlflow", "pydicom", "imagecodecs", "numpy")


def stages_of(study: Study, cohort: Cohort) -> list[Stage]:
    pretrained = pretrained_weights(study.model, study.storage)
    root = study.storage / "stages"
    return plan_stages(cohort, study.model, study.train, study.loss, seed=study.seed, pretrained=pretrained, root=root)


def describe_run(study: Study, cohort: Cohort, job: Job, title: str | None) -> Run:
    """A run is one set of scores, judged in one way, for one study."""
    assert job.scoring
    scores = within(study.storage, job.scoring.scores)
    key = fingerprint(study.name, scores, study.evaluation.model_dump())
    return Run(
        folder=study.storage / "runs" / key,
        study=study.name,
        title=title or f"{study.recipe}{'' if study.train.curriculum else '-baseline'}-{key[:6]}",
        cohort=within(study.storage, cohort.location),
        stages=tuple(within(study.storage, stage.folder) for stage in job.stages),
        scores=scores,
        trained_on=study.training_centres,
        settings=public_settings(study) | {"cohort": cohort.fingerprint} | versions(),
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
