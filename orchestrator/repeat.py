"""A run again, from what it recorded and the cohort in its storage. It reads none of the hospitals' files."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from orchestrator.activity import working
from orchestrator.check.preflight import require_ready
from orchestrator.clock import Clock
from orchestrator.naming import UNSET, changes, spell
from orchestrator.pipeline import Finished, train_score_evaluate
from orchestrator.planning import plan_training, public_settings
from orchestrator.references import find_run
from orchestrator.runs import Run, within
from orchestrator.study import Study, parse_study
from orchestrator.study_file import Tree, with_overrides, with_value
from orchestrator.tracking.address import uri_beside
from workloads.cohort.private import Private
from workloads.cohort.store import INDEX, Cohort
from workloads.copies import link_or_copy
from workloads.errors import InputError
from workloads.settings import locate
from workloads.storage import Location

log = logging.getLogger(__name__)

OF_THE_COHORT = re.compile(r"findings|model\.(image_size|mask_text)|split\.(train|validation|test|seed)")


def repeat_run(reference: str, overrides: Sequence[str], name: str | None = None) -> Finished:
    """`storage=` names where it goes, by default beside the original."""
    clock, given = Clock("checks"), with_overrides({}, overrides)
    original = _find(reference, given)
    study, cohort = _study(original, overrides), _cohort(original)
    require_ready(study)
    with working(study.storage) as begun:
        if study.storage != original.storage:
            cohort = _bring(original, cohort, study.storage)
        changed = changes(public_settings(_study(original, ())), public_settings(study))
        plan = plan_training(study, cohort, name or spell(changed) or original.title, [])
        plan = replace(plan, run=replace(plan.run, origin=plan.run.origin | {"repeats": original.id}))
        differences = list(_differences(original, plan.run))
        log.info("Repeating %s. %s", original.title, "Nothing differs." * (not differences) or "What differs:")
        for difference in differences:
            log.info("  %s", difference)
        if plan.run.folder == original.folder and original.is_finished:
            log.info("This storage has that run's results. To train it afresh, add storage=FOLDER.")
        return replace(train_score_evaluate(plan, clock, begun=begun, rename=name), differences=differences)


def _find(reference: str, given: Tree) -> Run:
    if "centres" in given:
        raise InputError("A run is repeated on its own cohort, so `centres` cannot be set. Run a study file instead.")
    uri = given["tracking"].get("uri") if isinstance(given.get("tracking"), dict) else None
    if given.get("storage"):
        with suppress(InputError):
            return find_run(reference, locate(str(given["storage"])), uri)
    with suppress(InputError):
        return find_run(reference, None, uri)
    return find_run(reference)  # the address was only for recording the new run


def _study(run: Run, overrides: Sequence[str]) -> Study:
    if not run.stages:
        raise InputError(f"{run.title} only judged a model, so there is no training to repeat. Use `cxr evaluate`.")
    recorded = run.origin.get("study") or _from_settings(run.settings)
    place = run.storage / run.cohort
    own = {"images": place, "labels": {"file": place / INDEX}}  # what the nodes must be able to read
    tree: Tree = recorded | {"storage": run.storage, "centres": dict.fromkeys(run.open_cohort().centres, own)}
    if tree["model"]["weights"] == "file":
        copy = run.storage / "weights" / (run.origin.get("starting_weights") or "not-recorded")
        tree["model"] = tree["model"] | {"weights": copy.uri}
    if (parent := tree["model"].get("start_from", "")).startswith("runs/"):
        tree["model"] = tree["model"] | {"start_from": (run.storage / parent).uri}
    before, study = (parse_study(with_overrides(tree, each), f"run {run.title}") for each in ((), overrides))
    if fixed := list(filter(OF_THE_COHORT.fullmatch, changes(public_settings(before), public_settings(study)))):
        raise InputError(f"{fixed[0]} would change the cohort, on which a run is repeated. Run a study file instead.")
    if study.storage == run.storage and not study.tracking.uri and (recorded_at := run.recorded_at()):
        tracking = study.tracking.model_copy(update={"uri": uri_beside(recorded_at, run.storage)})
        study = study.model_copy(update={"tracking": tracking})
    return study


def _from_settings(settings: dict[str, str]) -> Tree:
    """Release 0.1 recorded only these, in which a finding's name may hold a dot."""
    tree: Tree = {"name": settings["name"]}
    finding = "|".join(re.escape(name) for name in json.loads(settings["findings"]) if "." in name)
    for key, text in settings.items():
        if key not in ("name", "cohort") and not key.startswith(("version.", "split.")):
            path = re.findall(f"{finding}|[^.]+" if finding else "[^.]+", key)
            tree = with_value(tree, path, json.loads(text) if text.startswith("[") else text)
    split = {key.removeprefix("split."): text for key, text in settings.items() if key.startswith("split.")}
    if "train" in split:  # a share that had no say was left out
        split.setdefault("test", f"{max(1 - float(split['train']) - float(split['validation']), 0):g}")
    return tree | {"split": split}


def _cohort(run: Run) -> Cohort:
    cohort = replace(run.open_cohort(), location=run.storage / run.cohort)
    if not cohort.has_pictures:
        raise InputError(
            f"The pictures of {run.title} were deleted from {run.storage}. `cxr ingest` stores them again."
        )
    if not cohort.is_published:  # it was deleted, and the run had a copy
        cohort.publish()
    return cohort


def _bring(run: Run, cohort: Cohort, storage: Location) -> Cohort:
    """Give another storage the cohort and the starting weights."""
    Private.open(storage)  # a storage with results and no key would refuse every later ingest
    weights = [f"weights/{file.path}" for file in (run.storage / "weights").files() if file.path.endswith(".json")]
    weights += [f"weights/{name}" for name in [run.origin.get("starting_weights")] if name]
    for path in {*(address.shard for address in cohort.addresses.values()), *weights}:
        if (run.storage / path).exists() and not (storage / path).exists():
            link_or_copy(run.storage / path, storage / path)
    if not (copy := replace(cohort, location=storage / within(run.storage, cohort.location))).is_published:
        copy.publish()
    return copy


def _differences(original: Run, run: Run) -> Iterator[str]:
    recorded = [key for key in ("commit", "starting_weights") if original.origin.get(key) and run.origin.get(key)]
    then, now = ({**each.settings, **{key: each.origin[key] for key in recorded}} for each in (original, run))
    for key, value in changes(then, now).items():
        yield f"{key} is {value}, and was {then.get(key, UNSET)}"
    if (erased := original.origin.get("images", 0) - run.origin["images"]) > 0:
        yield f"images erased from the cohort since: {erased}"
