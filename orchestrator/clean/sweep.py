"""Delete what nothing needs.

Guarantee: only files whose names this project gives are deleted, and none through a symbolic link. Whatever marks a
folder as finished goes first, so a clean that is killed leaves nothing that passes for whole.
"""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.activity import cleaning, is_busy
from orchestrator.clean.needs import CHECKPOINT, Contents, Needs, find_needs
from orchestrator.lease import is_held
from orchestrator.runs import DESCRIPTION, FAILURE, RESULTS, Run
from workloads.cohort.erasure import DRAFT, SHARD
from workloads.cohort.store import MANIFEST
from workloads.copies import merge, needless_copies
from workloads.errors import InputError
from workloads.learning.model import WEIGHTS
from workloads.storage import Location

if TYPE_CHECKING:
    from orchestrator.tracking.forget import Logged

KEY = "[0-9a-f]{16}"
LEASE = r"\.lease/(\d+|lock|now)|\.lock|\.claims/[0-9a-f]{32}"
# By top folder: the names of its folders, and of the files in one.
OURS = {
    "runs": (
        KEY,
        r"(run|results|failure|mlflow|seconds|checksums|histories|manifest|operating_points)\.json|report\.html"
        r"|tables/\w+\.(csv|tex)|(predictions|index)\.parquet|scores\.npz|(figures|centres/[^/]+)/\w+\.png"
        r"|model/(weights\.safetensors|model\.json|README\.md|seen\.txt)",
    ),
    "stages": (
        f"[a-z]+-{KEY}",
        r"(weights|checkpoint)\.safetensors|(history|checksums|progress)\.json|validation/\d+\.npy|scores\.npz",
    ),
    "scores": (KEY, r"scores\.npz"),
    "features": (KEY, r"[^/]+\.parquet|shapes\.json"),
    "private/reviews": (KEY, r"index\.html|worklist\.csv|pictures/\w+\.jpg|maps/\w+\.png"),
    "cohorts": (f"{KEY}-[0-9a-f]{{8}}", r"manifest\.json|index\.parquet|contact/[^/]+\.png"),
}
MARKS = (RESULTS, WEIGHTS, CHECKPOINT, MANIFEST)
DRAFT_SECONDS = 3600  # after which nobody is still writing it
RUNS = {"named": "runs that you named", "failed": "failed runs", "unfinished": "abandoned runs"}
REMADE = {"scores": "scores", "features": "cached features", "private/reviews": "reviews of deleted runs"}
COPIES = "second copies of weights"


@dataclass(frozen=True)
class Removal:
    kind: str
    path: str  # a file or folder, relative to the storage
    files: dict[str, int]  # sizes by path, in the order of deleting
    original: Location | None = None  # the file is not deleted, but becomes another name for this one


@dataclass(frozen=True)
class Cleaned:
    removals: list[tuple[Removal, int]] = field(default_factory=list)  # each with the bytes that it frees
    kept: list[str] = field(default_factory=list)  # only because it is recent
    busy: bool = False


def clean(storage: Location, delete: bool, idle_days: float, unwanted: Sequence[Run] = ()) -> Cleaned:
    with cleaning(storage) if delete else nullcontext(is_busy(storage)) as busy:
        if busy:
            return Cleaned(busy=True)
        contents = Contents(storage, idle_days)
        needs = find_needs(contents, {run.folder for run in unwanted})
        removals = [each for each in _unneeded(contents, needs) if each.files and _is_free(storage, each)]
        records = _records_of(storage, unwanted) if unwanted else []
        for folder in (f"mlflow/artifacts/{run_id}" for each in records for run_id in (each.id, *each.children)):
            files = {f"{folder}/{file.path}": file.size for file in (storage / folder).files()}
            if files and _is_free(storage, removal := Removal(RUNS["named"], folder, files)):
                removals.insert(0, removal)
        removals += _copies(contents, needs, {path for each in removals for path in each.files})
        sized = list(zip(removals, _freed(storage, removals), strict=True))
        if delete:
            for record in records:
                record.delete()
            sized = [(removal, size) for removal, size in sized if _remove(storage, removal)]
        return Cleaned(sized, needs.notes)


def _records_of(storage: Location, runs: Sequence[Run]) -> list["Logged"]:
    from orchestrator.tracking.forget import logged_from

    ids = {run.id for run in runs}
    records = [each for each in logged_from(storage, runs) if each.id in ids]
    for record in records:
        if versions := record.registered():
            raise InputError(f"Run {record.id} is registered as {', '.join(versions)}. Delete that version first.")
    return records


def _unneeded(contents: Contents, needs: Needs) -> Iterator[Removal]:
    """In the order of deleting. Shards go before their cohorts, which are what shows that they were ever finished."""
    for folder in contents.under("runs"):
        if not needs.holds(folder):
            yield _folder(contents, RUNS[needs.ended.get(folder, "unfinished")], folder)
    for folder in (each for each in contents.under("stages") if not needs.holds(each)):
        if folder in needs.histories:
            yield _folder(contents, "patch stages of finished runs", folder, but=rf"history\.json|{LEASE}")
        elif contents.has(folder, WEIGHTS):
            yield _folder(contents, "losing trials and unused stages", folder)
        else:
            yield _folder(contents, "abandoned checkpoints", folder)
    for top, kind in REMADE.items():
        yield from (_folder(contents, kind, each) for each in contents.under(top) if not needs.holds(each))
    for top, pattern, kind in ("weights", KEY, "unused starting weights"), ("pixels", SHARD, "unused shards"):
        for file in contents.files[top]:
            if re.fullmatch(pattern, file.path) and not needs.holds(path := f"{top}/{file.path}"):
                yield Removal(kind, path, {path: file.size})
    for folder in (each for each in contents.under("cohorts") if not needs.holds(each)):
        yield _folder(contents, "unused cohorts", folder)
    for top, files in contents.files.items():
        for file in files:
            if re.fullmatch(DRAFT, file.path) and time.time() - file.modified_ns / 1e9 > DRAFT_SECONDS:
                yield Removal("half-written files", path := f"{top}/{file.path}", {path: file.size})


def _folder(contents: Contents, kind: str, folder: str, but: str = "") -> Removal:
    top, name = folder.rsplit("/", 1)
    folders, names = OURS[top]
    files = contents.folders[folder] if re.fullmatch(folders, name) else {}
    ours = [path for path in files if re.fullmatch(f"{names}|{LEASE}", path) and not re.fullmatch(but, path)]
    # A run's description goes last but for its failure, so that the next clean knows it for what it was.
    ours.sort(key=lambda path: (path not in MARKS, path == FAILURE, path == DESCRIPTION))
    return Removal(kind, folder, {f"{folder}/{path}": files[path].size for path in ours})


def _is_free(storage: Location, removal: Removal) -> bool:
    """A linked folder may be another storage's too."""
    if storage.is_local:
        root = Path(storage.path).resolve()
        if any((root / path).resolve() != root / path for path in removal.files):
            return False
    return removal.path in removal.files or not is_held(storage / removal.path)


def _copies(contents: Contents, needs: Needs, going: set[str]) -> Iterator[Removal]:
    if not (storage := contents.storage).is_local:
        return
    root = Path(storage.path)
    logged = (file.relative_to(root).as_posix() for file in root.glob(f"mlflow/artifacts/*/artifacts/model/{WEIGHTS}"))
    paths = [
        *(f"{stage}/{WEIGHTS}" for stage in contents.under("stages") if stage not in needs.running),
        *(f"{run}/model/{WEIGHTS}" for run in contents.under("runs") if run not in needs.running),
        *(f"weights/{file.path}" for file in contents.files["weights"] if re.fullmatch(KEY, file.path)),
        *logged,
    ]
    for original, copy in needless_copies(storage / path for path in paths if path not in going):
        path = Path(copy.path).relative_to(root).as_posix()
        if _is_free(storage, removal := Removal(COPIES, path, {path: Path(copy.path).stat().st_size}, original)):
            yield removal


def _freed(storage: Location, removals: Iterable[Removal]) -> Iterator[int]:
    """A file with several names counts when the last one goes."""
    gone = Counter[tuple[int, int]]()

    def is_last_name(path: str) -> bool:
        with suppress(FileNotFoundError):
            status = Path((storage / path).path).stat()
            gone[inode := (status.st_dev, status.st_ino)] += 1
            return gone[inode] == status.st_nlink
        return False

    for removal in removals:
        yield sum(size for path, size in removal.files.items() if not storage.is_local or is_last_name(path))


def _remove(storage: Location, removal: Removal) -> bool:
    if removal.original:
        return merge(removal.original, storage / removal.path)
    for path in removal.files:
        (storage / path).delete()
    if storage.is_local:
        folders = {folder for path in removal.files for folder in Path(path).parents[:-2]}
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):  # it holds something else
                Path(storage.path, folder).rmdir()
    elif removal.path not in removal.files and not (storage / removal.path).files():
        (storage / removal.path).delete()  # the objects that stand for its folders
    return True
