"""A storage's runs at a glance. It only reads, and imports neither Ray nor MLflow."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from orchestrator.lease import is_held
from orchestrator.runs import DESCRIPTION, FAILURE, RESULTS, Run, headline
from workloads.errors import CxrError, Damaged
from workloads.learning.model import WEIGHTS
from workloads.storage import Entry, Location

State = Literal["running", "unfinished", "finished", "failed"]
PROGRESS = "progress.json"


@dataclass(frozen=True)
class Listed:
    id: str
    name: str
    state: State
    bytes: int  # its own folder, and while it has no model its stages
    folder: Location
    study: str = ""
    began: str = ""  # ISO 8601
    progress: str = ""  # such as "whole 3/15": the stage, and its epochs that are saved
    seconds_left: float | None = None
    auc: dict[str, float | None] | None = None  # each centre's macro AUC on the test split
    reason: str = ""  # why it failed


def by_folder(files: Iterable[Entry]) -> dict[str, dict[str, Entry]]:
    """A listing by each file's first folder, and then by the rest of its path."""
    folders: dict[str, dict[str, Entry]] = defaultdict(dict)
    for file in files:
        folder, _, rest = file.path.partition("/")
        if rest:
            folders[folder][rest] = file
    return folders


def state_of(run: Run, files: Iterable[str]) -> State:
    if is_held(run.folder):
        return "running"
    return "finished" if RESULTS in files else "failed" if FAILURE in files else "unfinished"


def list_runs(storage: Location) -> list[Listed]:
    """The oldest first."""
    folders = {key: files for key, files in by_folder((storage / "runs").files()).items() if DESCRIPTION in files}
    with ThreadPoolExecutor(1 if storage.is_local else 32) as pool:
        listed = pool.map(_listed, (storage / "runs" / key for key in folders), folders.values())
        return sorted(listed, key=lambda run: run.began)


def _listed(folder: Location, files: dict[str, Entry]) -> Listed:
    size = sum(file.size for file in files.values())
    try:
        run = Run.open(folder)
    except CxrError as error:
        return Listed(folder.name, folder.name, "failed", size, folder, reason=str(error))
    written = datetime.fromtimestamp(files[DESCRIPTION].modified_ns // 10**9, UTC)
    began = run.origin.get("began") or written.isoformat()
    listed = Listed(run.id, run.title, state_of(run, files), size, folder, run.study, began)
    if RESULTS in files:
        try:
            return replace(listed, auc=run.auc or headline((folder / RESULTS).read_json()["centres"]))
        except (Damaged, FileNotFoundError) as error:
            return replace(listed, state="failed" if listed.state == "finished" else listed.state, reason=str(error))
    stages = [run.storage / stage for stage in run.stages]
    return replace(
        listed,
        bytes=size + sum(file.size for stage in stages for file in stage.files()),
        progress=_progress(run, stages),
        seconds_left=_seconds_left(stages[-1]) if stages and listed.state == "running" else None,
        reason=(run.failure() or {}).get("reason", ""),
    )


def _progress(run: Run, stages: Sequence[Location]) -> str:
    if all((each / WEIGHTS).exists() for each in stages if not each.name.startswith("patch-")):
        return "evaluation"
    stage = next(each for each in stages if not (each / WEIGHTS).exists())
    name, epochs = stage.name.partition("-")[0], 0
    with suppress(FileNotFoundError, Damaged):
        epochs = len((stage / "history.json").read_json()["epochs"])
    return f"{name} {epochs}/{run.settings.get(f'train.{name}.epochs', 1)}"


def _seconds_left(stage: Location) -> float | None:
    with suppress(FileNotFoundError, Damaged):
        return (stage / PROGRESS).read_json()["seconds_left"]
    return None
