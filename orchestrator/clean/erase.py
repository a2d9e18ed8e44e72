"""Erase one patient from a storage and from MLflow.

Guarantee: who they are is noted before anything changes, so the same command finishes an erasure that was killed.
"""

import json
import re
from collections.abc import Iterator, Set
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from orchestrator.activity import KEPT, cleaning
from orchestrator.lease import is_held
from orchestrator.listing import by_folder
from orchestrator.runs import DESCRIPTION, SCORES, Run, within
from orchestrator.tracking.forget import logged_from
from workloads.checksums import CHECKSUMS, checksum, read_checksums
from workloads.cohort.cache import empty_cache
from workloads.cohort.erasure import Person, Records, read_columns
from workloads.cohort.ledger import remember_erased
from workloads.cohort.private import KEY, Private
from workloads.cohort.sheets.words import person
from workloads.cohort.store import INDEX
from workloads.errors import CxrError, InputError
from workloads.fingerprint import fingerprint
from workloads.learning.model import SEEN
from workloads.report.redaction import PREDICTIONS, is_tested, may_show, redacted
from workloads.storage import Location, file_name

COMPARISON = "comparison.html"
OUR_PAGES = re.compile(r"report\.html|centres/[^/]+/\w+\.png")


@dataclass(frozen=True)
class Model:
    id: str
    name: str
    place: str  # its folder, or where only MLflow has it, its runs:/ address
    finished: bool = True
    registered: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Erased:
    centres: list[str]
    images: int
    files: list[str]  # within the centres' own folders, which are never touched
    models: list[Model]  # that trained or validated on them
    earlier: bool = False  # nothing was left to erase


def erase(storage: Location, given: str, centre: str | None, delete: bool) -> Erased:
    if not (given := given.strip()):
        raise InputError("--patient is blank. Give the hospital's id for the patient, or their pseudonym.")
    if not (storage / KEY).exists():
        raise InputError(f"{storage / KEY} is missing, and no patient can be found without it. Restore it.")
    with cleaning(storage) if delete else nullcontext(False) as busy:
        runs = [Run.open(storage / "runs" / key) for key, files in _folders(storage / "runs") if DESCRIPTION in files]
        if delete and (busy or any(is_held(run.folder) for run in runs)):
            raise CxrError("A job is using this storage's pictures. Stop it or wait for it, then run the same command.")
        note = storage / "private" / "erasures" / f"{Private.open(storage).pseudonym(centre or '', person(given))}.json"
        records, noted = Records(storage), note.read_json() if note.exists() else {}
        if "person" in noted:
            found: Person | None = Person(**{name: set(values) for name, values in noted["person"].items()})
        else:
            found = records.find(given, centre)
        if not found:
            return _erased_earlier(noted, runs, records if delete else None)
        if "person" not in noted:
            noted = {
                "person": {name: sorted(values) for name, values in vars(found).items()},
                "tested": _is_ever_tested(storage, runs, found),
                "models": [asdict(model) for model in _models(storage, runs, found)],
            }
        if delete:
            note.write_bytes(json.dumps(noted).encode())  # as ASCII, since a path need not be UTF-8
            remember_erased(storage, found.images)
            _erase_results(storage, found, noted["tested"])
            records.erase(found, _write)
            if not storage.is_local:
                empty_cache()
            _erase_in_mlflow(storage, runs, found, noted["tested"])
            hashed = sorted(map(fingerprint, found.files))
            note.write_json({"models": noted["models"], "centres": sorted(found.centres), "files": hashed})
        models = [Model(**each) for each in noted["models"]]
        return Erased(sorted(found.centres), len(found.images), sorted(found.files), models)


def _erased_earlier(noted: dict[str, Any], runs: list[Run], records: Records | None) -> Erased:
    if not noted:
        raise InputError(
            "This storage knows no such patient. Give their id as a sheet or the DICOM files have it, or the "
            "pseudonym beside one of their files in private/studies/*/files.csv."
        )
    if records and (left := records.skipped_files(set(noted["centres"]), set(noted["files"]))).files:
        records.erase(left, _write)
    ids = {run.id for run in runs}
    models = (Model(**each) for each in noted["models"])
    return Erased([], 0, [], [each for each in models if each.id in ids or each.place.startswith("runs:/")], True)


def _folders(top: Location) -> list[tuple[str, Set[str]]]:
    return [(key, files.keys()) for key, files in by_folder(top.files()).items()]


def _is_ever_tested(storage: Location, runs: list[Run], found: Person) -> bool:
    """A comparison may outlive its runs, so cohorts count too."""
    if any("test" in _splits(storage / "cohorts" / key, found) for key, _ in _folders(storage / "cohorts")):
        return True
    return any(run.predictions.exists() and is_tested(run.predictions.read_bytes(), found.images) for run in runs)


def _splits(cohort: Location, found: Person) -> set[str]:
    with suppress(FileNotFoundError):
        rows = read_columns(cohort / INDEX, ["image_id", "split"]).to_pylist()
        return {row["split"] for row in rows if row["image_id"] in found.images}
    return set()


def _models(storage: Location, runs: list[Run], found: Person) -> Iterator[Model]:
    versions: dict[str, list[str]] = {}
    here = {run.id for run in runs}
    for logged in logged_from(storage, runs):
        versions[logged.id] = logged.registered()
        # Release 0.1 logged the list inside the model.
        if logged.id not in here and _has_seen(logged.read(SEEN) or logged.read(f"model/{SEEN}"), found):
            yield Model(logged.id, logged.name, f"runs:/{logged.id}", True, versions[logged.id])
    for run in runs:
        if (seen := run.model / SEEN).exists():
            if _has_seen(seen.read_bytes(), found):
                yield Model(run.id, run.title, run.folder.uri, True, versions.get(run.id, []))
        elif found.centres & set(map(file_name, run.trained_on)) and _splits(storage / run.cohort, found) - {"test"}:
            yield Model(run.id, run.title, run.folder.uri, finished=False)


def _has_seen(seen: bytes, found: Person) -> bool:
    return not found.ids.isdisjoint(seen.decode().split())


def _erase_results(storage: Location, found: Person, tested: bool) -> None:
    """A run's predictions go last, since they are what tells that its pages showed the patient."""
    for key, paths in _folders(storage / "runs"):
        folder = storage / "runs" / key
        if PREDICTIONS in paths and is_tested((folder / PREDICTIONS).read_bytes(), found.images):
            for path in filter(may_show, filter(OUR_PAGES.fullmatch, paths)):
                _redact(folder / path, found)
        for name in (name for name in (SCORES, PREDICTIONS) if name in paths):
            _redact(folder / name, found)
    for top, name in ("stages", SCORES), ("scores", SCORES), *[("comparisons", COMPARISON)] * tested:
        for key in (key for key, paths in _folders(storage / top) if name in paths):
            _redact(storage / top / key / name, found)
    for key in (key for key, paths in _folders(storage / "searches") if KEPT in paths):
        # Its trials can no longer be reused, so the next clean deletes them.
        kept = storage / "searches" / key / KEPT
        if any(_splits(storage / place, found) - {"test"} for place in kept.read_json()):
            kept.write_json([])
            (kept.parent / "logits").delete()


def _redact(file: Location, found: Person) -> None:
    if (data := redacted(file.uri, before := file.read_bytes(), found.images)) != before:
        _write(file, data)


def _write(file: Location, data: bytes) -> None:
    """In a run's folder, the file has no checksum for a moment, and so never a wrong one."""
    folder = next((each for each in (file.parent, file.parent.parent.parent) if each.parent.name == "runs"), None)
    sums = read_checksums(folder) if folder else {}
    if not folder or (path := within(folder, file)) not in sums:
        return file.write_bytes(data)
    (folder / CHECKSUMS).write_json({name: each for name, each in sums.items() if name != path})
    file.write_bytes(data)
    return (folder / CHECKSUMS).write_json(sums | {path: checksum(data)})


def _erase_in_mlflow(storage: Location, runs: list[Run], found: Person, tested: bool) -> None:
    for logged in logged_from(storage, runs):
        if predictions := logged.read(PREDICTIONS):
            shown = filter(may_show, logged.paths()) if is_tested(predictions, found.images) else ()
            paths = [*shown, PREDICTIONS]
        else:
            paths = [COMPARISON] * tested
        for path in paths:
            if (before := logged.read(path)) and (data := redacted(path, before, found.images)) != before:
                logged.write(path, data)
