"""Work that release 0.1 stored. Nothing else knows how that release named its folders.

Its cohorts, models and finished runs open as they are. Its stages were keyed by the whole cohort, so each is copied
to its present name when it is first needed.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from orchestrator.runs import DESCRIPTION, Run
from workloads.cohort.store import Cohort
from workloads.errors import CxrError
from workloads.fingerprint import fingerprint
from workloads.learning.micro_batches import SOUND_BATCH_NORM
from workloads.learning.stage import Stage, plan_stages
from workloads.storage import Location

log = logging.getLogger(__name__)

MODEL = ("backbone", "image_size", "pooling", "fine_map", "local_contrast")
SHARED = {"optimiser", "sampling", "zoom", "mirror"}
WHOLE = {"whole", "small_share", "keep", "transplant_share"}
ONLY_WHEN_ON = ("local_contrast", "transplant_share")


def adopt_stage(stage: Stage) -> None:
    """Give a stage that has not begun the work of the same stage under 0.1's name. The caller holds its lease."""
    if not (stage.weights.exists() or stage.checkpoint.exists()):
        for folder, cohort in _old_folders(stage):
            if _copy(folder, stage, cohort):
                return log.info("Using the %s stage that release 0.1 stored.", stage.name)
    return None


def adopt_search(own: Stage, folder_of: Callable[[str], Location]) -> None:
    """A search is named after the last stage of the study's own settings."""
    if not (folder := folder_of(own.folder.name)).files():
        for old in (folder_of(stage.name) for stage, _ in _old_folders(own)):
            for file in (each.path for each in old.files() if each.path.endswith(".json")):
                (folder / file).write_bytes((old / file).read_bytes())


def was_begun_by_release_0_1(run: Run) -> bool:
    return bool(run.scores)


def unfinished_runs(storage: Location) -> Iterator[tuple[Run, int]]:
    """Those that 0.1 began, each with the time at which it did."""
    for file in (storage / "runs").files() if _old_stages(storage / "stages") else ():
        if file.path.count("/") == 1 and file.path.endswith(f"/{DESCRIPTION}"):
            with suppress(CxrError):
                run = Run.open((storage / "runs" / file.path).parent)
                if was_begun_by_release_0_1(run) and not run.is_finished:
                    yield run, file.modified_ns


def cohort_of(run: Run) -> Cohort | None:
    """A finished run of 0.1 holds no copy of its cohort, which may since have been deleted and ingested again."""
    return next((cohort for key, cohort in _cohorts(run.storage) if key == run.settings.get("cohort")), None)


def _old_folders(stage: Stage) -> Iterator[tuple[Location, Cohort]]:
    """Where 0.1 stored this stage, and for which cohort."""
    stored = _old_stages(root := stage.folder.parent)
    for old_key, cohort in _cohorts(root.parent) if stored else ():
        options = stage.model, stage.train, stage.loss
        try:
            planned = plan_stages(cohort, *options, seed=stage.seed, pretrained=stage.pretrained, root=root)
        except CxrError:  # that cohort has nothing to train on
            continue
        for same, name in zip(planned, _old_names(planned, old_key, cohort), strict=True):
            if same.folder == stage.folder and name in stored:
                yield root / name, cohort


def _old_stages(root: Location) -> list[str]:
    """Noted once, before this release writes any stage of its own."""
    with suppress(FileNotFoundError, CxrError):
        return (root / "format-1.json").read_json()
    paths = (file.path.split("/") for file in root.files())
    names = sorted({parts[0] for parts in paths if parts[-1].endswith(".safetensors")})
    (root / "format-1.json").write_json(names)
    return names


def _cohorts(storage: Location) -> Iterator[tuple[str, Cohort]]:
    """Each stored cohort, under its own fingerprint and the one that 0.1's reader would have given it."""
    for cohort in Cohort.all_in(storage):
        described = {name: getattr(cohort, name) for name in ("findings", "centres", "image_size", "synthetic")}
        as_then = Cohort.draft(storage, cohort.cases, cohort.addresses, reader_version=1, **described)
        yield from ((key, cohort) for key in {cohort.fingerprint, as_then.fingerprint})


def _old_names(stages: list[Stage], cohort_key: str, cohort: Cohort) -> Iterator[str]:
    name = None
    for stage in stages:
        model, train = stage.model.model_dump(exclude={"weights"}), stage.train
        if any(value for key, value in model.items() if key not in MODEL):
            yield ""  # a setting that 0.1 did not have
            continue
        shared = fingerprint(
            *(1, cohort_key, stage.centres, stage.seed, stage.pretrained and stage.pretrained.name),
            _in_force({key: model[key] for key in MODEL}),
            train.model_dump(include=SHARED),
            train.images_per_pass != "auto" and train.images_per_pass < SOUND_BATCH_NORM,
        )
        schedule = {stage.name: stage.schedule.for_key()}
        own = _in_force(train.model_dump(include=WHOLE if stage.name == "whole" else {"patch"}) | schedule)
        weights = [stage.loss.weights_of(finding) for finding in cohort.findings], stage.loss.map_weight
        yield (name := f"{stage.name}-{fingerprint(shared, own, weights, name)}")


def _in_force(settings: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in settings.items() if value or name not in ONLY_WHEN_ON}


def _copy(folder: Location, stage: Stage, cohort: Cohort) -> bool:
    old = replace(stage, folder=folder)
    if not (tensors := next((file for file in (old.weights, old.checkpoint) if file.exists()), None)):
        return False
    if (history := old.history()) and history.frozen_batch_norm and stage.schedule.batch_size >= SOUND_BATCH_NORM:
        log.warning("Release 0.1 trained %s with frozen batch norm, which learns less well. It starts again.", folder)
        return False
    # Its whole-image stage also scored the validation images that had no say in it.
    own = {case.image_id for case in stage.cases(cohort, "validation")}
    rows = [case.image_id in own for case in cohort.cases if case.split == "validation"]
    for epoch in history.epochs if history else ():
        with suppress(CxrError):
            logits = old.logits(epoch.number)
            stage.save_logits(epoch.number, logits[rows] if stage.name == "whole" else logits)
    for file in *[old.history_file] * bool(history), tensors:
        (stage.folder / file.name).write_bytes(file.read_bytes())
    old.checkpoint.delete()
    return True
