"""A search: a study, a space over its settings, and the folder that holds its trials."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count, islice
from typing import Any

from orchestrator.migration import adopt_search
from orchestrator.planning import stages_of
from orchestrator.pretrained import first_weights
from orchestrator.study import Study, parse_study
from orchestrator.study_file import Tree, with_value
from orchestrator.train.job import Job
from workloads.cohort.store import Cohort
from workloads.errors import InputError
from workloads.evaluation.settings import ThresholdRule
from workloads.fingerprint import fingerprint
from workloads.learning.recipe import TrunkWeights
from workloads.search.confirmation import Confirmation, confirm, repeat_of
from workloads.search.estimates import Estimator
from workloads.search.objective import Objective
from workloads.search.plan import Planner
from workloads.search.settings import Dimension, Range
from workloads.search.space import CLASS_WEIGHT, POSITIVE_WEIGHT, Space, default_space
from workloads.search.trial import Trial, Value, load_trial, load_trials
from workloads.storage import Location

SEARCHABLE = ("model.", "train.", "loss.", "recipe", "seed")
FIXED = ("train.centres", "train.workers", "loss.trunk")  # the validation images, the resources, and the branches' own


@dataclass(frozen=True, eq=False)
class Search:
    study: Study
    tree: Tree
    space: Space
    cohorts: Mapping[int, Cohort]  # by image size
    estimator: Estimator
    folder: Location

    @property
    def cohort(self) -> Cohort:
        return self.cohorts[self.study.model.image_size]

    @property
    def objective(self) -> Objective:
        return self.estimator.objective

    @property
    def planner(self) -> Planner:
        study, tune = self.study, self.study.tune
        findings = sorted(study.findings, key=lambda finding: finding != tune.finding)
        # The paper keeps its weights for the whole stage, and a head alone trains in seconds.
        recipes, frozen = (_choices(self.space, key) for key in ("recipe", "model.freeze"))
        branches = tune.branches and "paper" not in (study.recipe, *recipes) and not any((study.model.freeze, *frozen))
        return Planner(self.space, tune.trials, study.seed, findings, branches)

    def study_of(self, trial: Trial) -> Study:
        values: dict[str, Any] = dict(trial.values)
        if trial.trunk is not None:
            trunk = vary(self.tree, load_trial(self.folder, trial.trunk).values)
            values["loss.trunk"] = trunk.loss.model_dump(include=set(TrunkWeights.model_fields))
        if trial.repeat:  # as `cxr compare` counts seeds, so that it finds this training done
            searched = self.space.dimensions.get("seed", ())
            first = max(self.study.seed, round(searched.high) if isinstance(searched, Range) else 0) + 1
            fresh = (seed for seed in count(first) if seed not in _choices(self.space, "seed"))
            values["seed"] = next(islice(fresh, trial.repeat - 1, None)) % 2**32
        return vary(self.tree, values)

    def to_run(self, trial: Trial) -> Study:
        """With a threshold where the objective was measured. Youden's would lie elsewhere, and lose the gain."""
        study, finding = self.study_of(trial), self.study.tune.finding
        if finding is None or study.evaluation.rule(finding).has_target:
            return study
        rules = study.evaluation.thresholds | {finding: ThresholdRule(specificity=study.tune.specificity)}
        return study.model_copy(update={"evaluation": study.evaluation.model_copy(update={"thresholds": rules})})

    def job(self, trial: Trial) -> Job:
        """The stages alone. Nothing is scored, so no trial reads a test image."""
        study = self.study_of(trial)
        cohort = self.cohorts[study.model.image_size]
        return Job(study.name, cohort.location, tuple(stages_of(study, cohort)))

    def confirmation(self, trials: Sequence[Trial]) -> Confirmation:
        repeats = load_trials(self.folder, "repeats")
        tune = self.study.tune
        return confirm(
            trials, repeats, tune.seeds, lambda each: self.estimator(each.logits(self.folder)), bool(tune.finding)
        )

    def next_trial(self) -> Trial | None:
        """None if there is none to start, at least until a running one has ended."""
        trials, planner = load_trials(self.folder), self.planner
        begun = {each.name for each in load_trials(self.folder, "repeats")}
        trial = planner.next_trial(trials)
        if trial and trial.trunk is None:
            return trial
        # Every confirmation needs this one, and it is long, so it goes before the branches and fills their wait.
        reseeded = repeat_of(trials[0], 1)
        if len(trials) > 1 and trials[0].status in ("running", "finished") and reseeded.name not in begun:
            return reseeded
        if trial or any(each.status == "running" for each in trials):
            return trial
        return next((each for each in self.confirmation(trials).wanted if each.name not in begun), None)


def studies_by_size(study: Study, tree: Tree, space: Space) -> list[Study]:
    """Ray Data would stall once trials hold every core, so all image sizes are ingested first."""
    return [study, *(vary(tree, {"model.image_size": size}) for size in _choices(space, "model.image_size"))]


def open_search(study: Study, tree: Tree, space: Space, ingested: Iterable[Cohort]) -> Search:
    cohorts = {cohort.image_size: cohort for cohort in ingested}
    for backbone in _choices(space, "model.backbone") or [study.model.backbone]:
        for weights in _choices(space, "model.weights") or [study.model.weights]:  # fail now, and not hours in
            first_weights(vary(tree, {"model.backbone": backbone, "model.weights": weights}))
    cohort = cohorts[study.model.image_size]
    own = stages_of(study, cohort)[-1]
    objective = Objective.of(study.tune, cohort.findings, validation := own.cases(cohort, "validation"))
    if objective(objective.labels) is None:
        raise InputError(
            f"tune: no centre's validation split has the positives and negatives for {objective}. Add images."
        )

    def folder_of(stage: str) -> Location:
        settings = study.tune.model_dump(exclude={"trials", "minutes", "seeds", "branches"})
        return study.storage / "searches" / fingerprint(study.name, stage, settings)

    adopt_search(own, folder_of)
    return Search(study, tree, space, cohorts, Estimator(objective, validation), folder_of(own.folder.name))


def space_of(study: Study, tree: Tree) -> Space:
    """The study's space, with each value typed and each bound checked as a setting."""
    if study.loss.trunk:
        raise InputError(
            "loss.trunk: a search trains its own trunks. To search around these weights, add loss.trunk=null."
        )
    dimensions = study.tune.space or default_space(study.findings, study.train, study.loss)
    typed = {key: _typed(study, tree, key, dimension) for key, dimension in dimensions.items()}
    weighed = tuple(finding for finding in study.findings if study.loss.weights_of(finding)[0])
    return Space(typed, {key: _value_in(study, key) for key in typed}, weighed)


def vary(tree: Tree, values: Mapping[str, Any]) -> Study:
    changed = reduce(lambda so_far, key: with_value(so_far, _path(key), values[key]), values, tree)
    return parse_study(changed, "tune.space")


def _choices(space: Space, key: str) -> tuple[Value, ...]:
    dimension = space.dimensions.get(key, ())
    return () if isinstance(dimension, Range) else dimension


def _typed(study: Study, tree: Tree, key: str, dimension: Dimension) -> Dimension:
    if not key.startswith(SEARCHABLE) or key.startswith(FIXED):
        raise InputError(
            f"tune.space: {key} cannot be searched, since trials must share their validation images and resources. "
            "Search under `model`, `train` or `loss`, and use `cxr compare --vary` for the rest."
        )
    if not isinstance(dimension, Range):
        return tuple(dict.fromkeys(_value_in(vary(tree, {key: choice}), key) for choice in dimension))
    bounds = [_value_in(vary(tree, {key: bound}), key) for bound in (dimension.low, dimension.high)]
    if key == "model.image_size" or any(isinstance(bound, bool | str) for bound in (*bounds, _value_in(study, key))):
        raise InputError(f"tune.space: {key} takes a list of values, such as [a, b], and not a range.")
    return dimension


def _value_in(study: Study, key: str) -> Any:
    for position, prefix in enumerate((CLASS_WEIGHT, POSITIVE_WEIGHT)):
        if key.startswith(prefix):
            return float(study.loss.weights_of(key.removeprefix(prefix))[position])
    return reduce(getattr, _path(key), study)


def _path(key: str) -> list[str]:
    """A finding's name may hold a dot."""
    return key.split(".", 2)
