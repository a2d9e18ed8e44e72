"""The study: everything that a job needs to know, as one typed object."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from orchestrator.study_file import Tree, merged, read_tree, with_overrides
from workloads.cohort.centre import Centre
from workloads.cohort.split import SplitSettings
from workloads.errors import InputError, suggestion
from workloads.evaluation.settings import EvaluationSettings
from workloads.learning.defaults import FOR_FROZEN, NAMED_WEIGHTS, for_backbone, for_batch_size, for_fine_tuning
from workloads.learning.own_code import OwnFunction
from workloads.learning.recipe import RECIPES, SOURCES, LossSettings, ModelSettings, TrainSettings
from workloads.search.settings import TuneSettings
from workloads.settings import Place, Settings
from workloads.storage import Location

if TYPE_CHECKING:
    from workloads.learning.model import SavedModel

Name = Annotated[str, Field(min_length=1, max_length=100)]

# These stand beside the findings in metric keys and in the predictions' columns.
RESERVED = ("abnormal", "macro", "all", "image_id", "patient", "centre", "split", "path", "reason", "outputs")
COLUMN_ENDINGS = ("_label", "_positive", "_x", "_y")


class TrackingSettings(Settings):
    uri: str | None = Field(
        None, description="An MLflow server. By default MLFLOW_TRACKING_URI, or else SQLite inside a local storage."
    )


class Study(Settings):
    name: Name = Field(description="Names the MLflow experiment. By default the study file's name.")
    findings: tuple[Name, ...] = Field(min_length=1, max_length=200, description="What the model looks for.")
    centres: dict[Name, Centre] = Field(min_length=1, max_length=500, description="The hospitals, by name.")
    storage: Place = Field(description="A folder or URI that every node can reach. By default `runs` beside the file.")
    tracking: TrackingSettings = TrackingSettings()
    pictures: bool = Field(True, description="Show radiographs on contact sheets, in reports and in MLflow.")
    recipe: Literal["default", "paper"] = Field(
        "default", description="`default` or `paper`: the defaults for `model`, `train` and `loss`."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the network and the sample order, but not the split.")
    split: SplitSettings = SplitSettings()
    model: ModelSettings
    train: TrainSettings
    loss: LossSettings
    evaluation: EvaluationSettings = EvaluationSettings()
    tune: TuneSettings = TuneSettings()

    @field_validator("findings")
    @classmethod
    def _findings_are_distinct(cls, findings: tuple[str, ...]) -> tuple[str, ...]:
        taken = {*RESERVED, *(f.casefold() + ending for f in findings for ending in COLUMN_ENDINGS)}
        for finding in findings:
            if finding.casefold() in taken:
                raise ValueError(f"{finding!r} is listed twice, or names a column of the results. Rename it.")
            taken.add(finding.casefold())
        return findings

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        _require_known("train.centres", self.training_centres, self.centres)
        for key, loss in ("loss", self.loss), ("loss.trunk", self.loss.for_trunk()):
            _require_known(f"{key}.class_weights", loss.class_weights, self.findings)
            if loss.positive_weights != "auto":
                _require_known(f"{key}.positive_weights", loss.positive_weights, self.findings)
        if finding := self.tune.finding:
            _require_known("tune.finding", [finding], self.findings)
        if self.model.freeze and self.train.augmentation:
            raise ValueError("model.freeze computes each image's features once, so train.augmentation cannot apply.")
        self.evaluation.check(self.findings)
        return self

    @property
    def training_centres(self) -> tuple[str, ...]:
        return tuple(self.centres) if self.train.centres == "all" else self.train.centres


def load_study(file: str | Path, overrides: Sequence[str] | None = None) -> Study:
    return parse_study(load_tree(file, overrides), f"{file} with its overrides" if overrides else str(file))


def load_tree(file: str | Path, overrides: Sequence[str] | None = None) -> Tree:
    """What the user wrote, before a recipe fills in the rest."""
    place = Location.of(file)
    defaults = {"name": Path(place.name).stem, "storage": place.parent / "runs"}
    written = with_overrides(read_tree(place), overrides or ())
    return defaults | {key: value for key, value in written.items() if value is not None}


def parse_study(tree: Tree, source: str) -> Study:
    """Type `tree`, over the defaults of the recipe that it names."""
    try:
        # The defaults depend on a few settings, so these are typed first.
        study = Study.model_validate(merged(RECIPES.get(str(tree.get("recipe")), RECIPES["default"]), tree))
        return Study.model_validate(merged(_defaults(study, tree), tree))
    except ValidationError as error:
        faults = dict.fromkeys(_describe(fault) for fault in error.errors()[:20])
        raise InputError(f"{source}:\n  " + "\n  ".join(faults)) from error


def own_functions(study: Study) -> dict[tuple[str, str], OwnFunction]:
    """By the section and the key that name them."""
    named = {("loss", "function"): study.loss.function, ("train", "augmentation"): study.train.augmentation}
    return {key: each for key, each in named.items() if isinstance(each, OwnFunction)}


def parent_of(study: Study) -> "SavedModel | None":
    """The model that `model.start_from` names."""
    return _find_parent(study.model.start_from, study.storage, study.tracking.uri) if study.model.start_from else None


@cache
def _find_parent(reference: str, storage: Location, tracking_uri: str | None) -> "SavedModel":
    from orchestrator.references import find_model

    try:
        return find_model(reference, storage, tracking_uri)
    except InputError as error:
        raise InputError(f"model.start_from: {error}") from error


def _defaults(study: Study, tree: Tree) -> Tree:
    """The recipe's, adjusted to the network and to the batch sizes."""
    network, written = {}, tree.get("model") or {}
    if parent := parent_of(study):
        network = parent.network.model_dump(exclude={*SOURCES, "freeze"})
        if "weights" in written and study.model.weights not in ("imagenet", "none"):
            raise InputError("model.start_from brings its own weights. Remove model.weights.")
    elif named := NAMED_WEIGHTS.get(study.model.weights):
        network = named.model
    backbone = network.get("backbone", study.model.backbone)
    if "backbone" in written and study.model.backbone.partition(".")[0] != backbone.partition(".")[0]:
        source = "start_from" if parent else "weights"
        raise InputError(f"model.{source} is a {backbone}, and not a {study.model.backbone}. Remove model.backbone.")
    defaults = merged(RECIPES[study.recipe], for_backbone(backbone) if study.recipe == "default" else {})
    defaults = merged(defaults, for_fine_tuning(network) if parent else {"model": network})
    defaults = merged(defaults, FOR_FROZEN if study.model.freeze else {})
    if study.recipe == "default" and study.train.optimiser == "adamw":
        for stage in "patch", "whole":
            schedule = for_batch_size(defaults["train"][stage], getattr(study.train, stage).batch_size)
            defaults = merged(defaults, {"train": {stage: schedule}})
    return defaults


def _require_known(key: str, given: Iterable[str], known: Iterable[str]) -> None:
    for name in given:
        if name not in known:
            raise ValueError(f"{key}: the study has no {name!r}. {suggestion(name, known)}")


def _describe(fault: Any) -> str:
    # Pydantic adds the branch of a union that failed, such as "literal['auto']", to the path.
    key = ".".join(str(part) for part in fault["loc"] if not re.search(r"\[|^constrained-", str(part)))
    if fault["type"] == "value_error":
        cause = str(fault["ctx"]["error"])
    elif fault["type"] == "missing":
        cause = "is required. Add it."
    else:
        cause = f"{fault['msg'].removeprefix('Input ')}, not {fault['input']!r:.60}."
    return f"{key}: {cause}" if key else cause
