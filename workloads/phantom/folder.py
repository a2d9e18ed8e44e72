"""The phantom on disk. A file is written whole or not at all, and one that exists is never written again."""

import json
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from workloads.errors import InputError
from workloads.phantom.cohort import Exam, plan_exams
from workloads.phantom.dicom import dicom_file
from workloads.phantom.exposure import expose
from workloads.phantom.sheets import SHEETS, sheets, study
from workloads.storage import UNFINISHED, Location

LIMITS = {"images": (20, 99_999), "seed": (0, 2**64 - 1), "rows": (64, 4096)}
VERSION = 2  # raise it when the same settings would give other files
MARKER = "phantom.json"  # written first: says whose folder this is, and what it is to hold
LOCK = ".phantom.lock"
STUDY_FILE = "study.yaml"  # written last


def write_phantom(
    folder: Path,
    images: int = 1500,
    seed: int = 0,
    rows: int = 256,
    advance: Callable[[int, int], None] = lambda done, total: None,
) -> Path:
    """Write whatever `folder` lacks of a cohort of `images` in all, and return its study file's path."""
    settings = {"images": images, "seed": seed, "rows": rows}
    for name, (least, most) in LIMITS.items():
        if not least <= settings[name] <= most:
            raise InputError(f"The phantom's {name} is {settings[name]}. Choose from {least} to {most}.")
    marker = json.dumps(settings | {"version": VERSION})
    try:
        _refuse_foreign(folder, marker)  # before the lock, which would leave a file there
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / LOCK):
            _refuse_foreign(folder, marker)  # another call may have held the lock first
            _write_new(folder / MARKER, marker.encode())
            _complete(folder, plan_exams(images, seed), seed, rows, marker, advance)
    except OSError as error:
        raise InputError(f"Cannot write the phantom in {folder}: {error}. Choose another folder.") from error
    return folder / STUDY_FILE


def _refuse_foreign(folder: Path, marker: str) -> None:
    names = sorted(path.name for path in folder.glob("*") if path.name != LOCK and path.suffix != UNFINISHED)
    if names and MARKER not in names:
        raise InputError(f"{folder} holds {names[0]}, which is no part of a phantom. Choose an empty folder.")
    if names and (folder / MARKER).read_bytes() != marker.encode():
        raise InputError(f"{folder / MARKER} holds other settings than {marker}. Choose an empty folder.")


def _complete(
    folder: Path, exams: list[Exam], seed: int, rows: int, marker: str, advance: Callable[[int, int], None]
) -> None:
    paths = {exam: folder / exam.centre.folder / "images" / exam.file for exam in exams}
    expected = [*paths.values(), *(folder / name for name in (*SHEETS, STUDY_FILE))]
    if all(path.exists() for path in expected):
        advance(len(exams), len(exams))
        return
    for parent in {path.parent for path in expected}:
        for draft in parent.glob(f".*{UNFINISHED}"):  # left by a call that was killed
            draft.unlink()
    lesions = {}
    for exam, path in paths.items():
        picture, lesions[exam] = expose(exam, seed, rows)
        _write_new(path, dicom_file(exam, picture, marker))
        advance(len(lesions), len(exams))
    for name, text in (sheets(lesions) | {STUDY_FILE: study(len(exams))}).items():
        _write_new(folder / name, text.encode())


def _write_new(path: Path, content: bytes) -> None:
    if not path.exists():
        Location.of(path.absolute()).write_bytes(content)
