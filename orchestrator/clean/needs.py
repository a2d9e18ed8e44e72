"""What a storage's runs, searches and ingests still need. It only reads.

Guarantee: where a description cannot be read, nothing is taken for unneeded. The error stops the clean.
"""

import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from orchestrator import migration
from orchestrator.activity import KEPT
from orchestrator.listing import by_folder, state_of
from orchestrator.runs import DESCRIPTION, RESULTS, Run, mlflow_id, within
from workloads.cohort.erasure import read_columns
from workloads.cohort.store import INDEX, MANIFEST
from workloads.errors import CxrError, Damaged, InputError
from workloads.learning.model import WEIGHTS
from workloads.storage import Entry, Location

NESTED = ("runs", "stages", "scores", "features", "cohorts", "searches", "private/reviews")
FOLDERS = (*NESTED, "weights", "pixels", "launches", "private/studies")
CHECKPOINT = "checkpoint.safetensors"

Files = dict[str, Entry]


class Contents:
    """A storage as it was listed. Paths are relative to it."""

    def __init__(self, storage: Location, idle_days: float) -> None:
        self.storage, self._recent_ns = storage, (time.time() - idle_days * 86_400) * 1e9 if idle_days else float("inf")
        self.files = {name: (storage / name).files() for name in FOLDERS}

    @cached_property
    def folders(self) -> dict[str, Files]:
        """Each run, stage, cohort and the like."""
        return {f"{top}/{name}": files for top in NESTED for name, files in by_folder(self.files[top]).items()}

    def under(self, top: str) -> dict[str, Files]:
        return {name: files for name, files in self.folders.items() if name.startswith(f"{top}/")}

    def has(self, folder: str, *names: str) -> bool:
        return any(name in self.folders.get(folder, ()) for name in names)

    def is_recent(self, files: Iterable[Entry]) -> bool:
        return any(file.modified_ns > self._recent_ns for file in files)


@dataclass
class Needs:
    folders: set[str] = field(default_factory=set)  # kept whole; a top folder stands for all in it
    histories: set[str] = field(default_factory=set)  # stages of which only the curves are needed
    files: set[str] = field(default_factory=set)  # shards and starting weights
    ended: dict[str, str] = field(default_factory=dict)  # the runs that go, and as what
    running: set[str] = field(default_factory=set)  # runs and their stages
    notes: list[str] = field(default_factory=list)  # what was kept only because it is recent

    def holds(self, path: str) -> bool:
        return path in self.files or path in self.folders or path.partition("/")[0] in self.folders


def find_needs(contents: Contents, unwanted: Collection[Location] = ()) -> Needs:
    needs = Needs()
    for folder, files in contents.under("runs").items():
        if DESCRIPTION in files or RESULTS in files:
            _for_run(contents, needs, _open(contents.storage / folder), unwanted)
    _for_searches(contents, needs)
    _for_ingests(contents, needs)
    for pointer in (file.path for file in contents.files["weights"] if file.path.endswith(".json")):
        needs.files.add(
            f"weights/{(contents.storage / 'weights' / pointer).read_json()}"
        )  # the hub may be out of reach
    for folder in [each for each in needs.folders if contents.has(each, INDEX)]:
        needs.files |= shards_of(contents.storage / folder)
    return needs


def shards_of(folder: Location) -> set[str]:
    return set(read_columns(folder / INDEX, ["shard"])["shard"].unique().to_pylist())


def _open(folder: Location) -> Run:
    try:
        return Run.open(folder)
    except (CxrError, TypeError, KeyError) as error:
        raise Damaged(
            f"{folder / DESCRIPTION} is missing, damaged or from a newer release, so what that run needs is unknown. "
            "Nothing was deleted. Restore the file, upgrade, or move the run's folder away."
        ) from error


def _for_run(contents: Contents, needs: Needs, run: Run, unwanted: Collection[Location]) -> None:
    folder = within(contents.storage, run.folder)
    state = state_of(run, contents.folders[folder])
    if run.folder in unwanted:
        if state == "running":
            raise InputError(f"Run {run.id} is running. Stop it first.")
        needs.ended[folder] = "named"
        return
    if state in ("unfinished", "failed"):
        # A run that failed for lack of disk space is the usual reason to clean, and must go on from its checkpoint.
        saved = any(contents.has(stage, CHECKPOINT, WEIGHTS) for stage in run.stages)
        hopeless = state == "failed" and ((run.failure() or {}).get("lasting") or not saved)
        files = (file for each in (folder, *run.stages) for file in contents.folders.get(each, {}).values())
        if hopeless or not contents.is_recent(files):
            needs.ended[folder] = state
            return
        needs.notes.append(f"the {state} run {run.id[:8]} ({run.title}), which its command can resume")
    needs.folders |= {folder, f"private/reviews/{run.folder.name}", run.cohort, run.scores.rpartition("/")[0]}
    for parent in unwanted:
        if any(
            name[:8] in run.settings.get("model.start_from", "") for name in (parent.name, mlflow_id(parent)) if name
        ):
            raise InputError(
                f"Run {run.id} starts from {parent}, and needs it to resume or repeat. Name both, or neither."
            )
    needs.files.add(f"weights/{run.origin.get('starting_weights')}")
    if state != "finished":
        needs.folders |= {*run.stages, "scores", "features", "weights"}
    if state == "running":
        needs.running |= {folder, *run.stages}
    if not run.origin and run.settings.get("model.weights") != "none":  # it did not record which
        needs.folders.add("weights")
    if not (contents.has(folder, INDEX) or contents.has(run.cohort, INDEX)) and (same := migration.cohort_of(run)):
        needs.folders.add(within(contents.storage, same.location))
    _for_stages(contents, needs, run.stages)


def _for_stages(contents: Contents, needs: Needs, stages: Collection[str]) -> None:
    """A finished stage needs none of the patch stage before it."""
    later = {stage for stage in stages if not stage.startswith("stages/patch-")}
    needs.histories.update(stages)
    needs.folders.update(later if later and all(contents.has(stage, WEIGHTS) for stage in later) else stages)


def _for_searches(contents: Contents, needs: Needs) -> None:
    storage, searches = contents.storage, contents.under("searches")
    for folder, files in searches.items():
        if KEPT in files:
            places = (storage / folder / KEPT).read_json()
            needs.folders.update(place for place in places if not place.startswith("stages/"))
            _for_stages(contents, needs, [place for place in places if place.startswith("stages/")])
        elif "outcome.json" in files:
            needs.folders.update(_stages_by_results(contents, storage / folder))
    pointers = [file for file in contents.files["launches"] if file.path.startswith(("search-", "comparison-"))]
    unfinished = [file for files in searches.values() if "outcome.json" not in files for file in files.values()]
    if (pointers or unfinished) and contents.is_recent([*pointers, *contents.files["searches"]]):
        for pointer in pointers:
            cohorts = (storage / "launches" / pointer.path).read_json()["cohorts"]
            needs.folders.update(f"cohorts/{Location(place).name}" for place in cohorts)
        if unfinished or any(file.path.startswith("search-") for file in pointers):
            needs.folders |= {"stages", "features", "weights"}
            needs.notes.append("all stages, for a search that was interrupted")


def _stages_by_results(contents: Contents, search: Location) -> Iterator[str]:
    """A search of release 0.1 did not name its stages. They are those that gave its first and best trials' AUCs."""
    numbers = 0, (search / "outcome.json").read_json()["best_trial"]
    wanted = [(search / "trials" / f"{number:04}.json").read_json()["auc"] for number in numbers]
    for stage in (stage for stage in contents.under("stages") if contents.has(stage, "history.json")):
        for epoch in (contents.storage / stage / "history.json").read_json()["epochs"]:
            if {centre: each["auc"] for centre, each in epoch["validation"].items()} in wanted:
                yield stage


def _for_ingests(contents: Contents, needs: Needs) -> None:
    """A cohort that was just ingested is about to be used, and so are the shards of an ingest that was interrupted."""
    cohorts = {folder: files for folder, files in contents.under("cohorts").items() if MANIFEST in files}
    latest, claimed = {}, set[str]()
    for folder in sorted(cohorts, key=lambda folder: cohorts[folder][MANIFEST].modified_ns):
        try:
            manifest = (contents.storage / folder / MANIFEST).read_json()
            claimed |= shards_of(contents.storage / folder)
        except (Damaged, FileNotFoundError):
            continue
        latest[repr((manifest["findings"], manifest["centres"]))] = folder
    if contents.is_recent(contents.files["private/studies"]):
        needs.notes += [f"{each}, from the latest ingest" for each in latest.values() if not needs.holds(each)]
        needs.folders.update(latest.values())
    if contents.is_recent(contents.files["pixels"]):
        needs.files |= {f"pixels/{file.path}" for file in contents.files["pixels"]} - claimed
