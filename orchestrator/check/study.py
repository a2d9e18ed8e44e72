"""What would go wrong with a study, found without starting a Ray or leaving anything in the storage."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from orchestrator.check.preflight import Level, Remarks, check_network, check_nodes, check_tracking, check_workers
from orchestrator.check.probe import probe_file
from orchestrator.ingest.run import take_inventory
from orchestrator.study import Study
from workloads.cohort.assemble import NO_ROW, SHARED_PICTURE, as_source, assemble
from workloads.cohort.decode import Coded, FileGroup, as_records, read_isolated, within
from workloads.cohort.inventory import Inventory
from workloads.cohort.radiograph import NO_PATIENT
from workloads.cohort.radiograph.content import is_accepted
from workloads.cohort.sheets import SheetError, Sheets, SourceImage, read_sheets
from workloads.cohort.sheets.words import LATERAL
from workloads.cohort.store import Address
from workloads.cohort.summary import describe_problem, faults, merge_problems, summarise
from workloads.errors import CxrError
from workloads.evaluation.small_cells import small_test_cells
from workloads.fingerprint import fingerprint
from workloads.storage import Entry

SAMPLE_FILES = (8, 300)  # the least and most of a centre's new files that are read
SAMPLE_BYTES = 64 * 2**20

Reader = Callable[[str], Sheets]  # by centre


@dataclass(frozen=True)
class Result:
    check: str
    level: Level
    message: str


def sheet_reader(study: Study) -> Reader:
    """It reads a centre's sheets once."""
    return cache(lambda name: read_sheets(name, study.centres[name], study.findings))


def run_checks(study: Study, read: Reader | None = None) -> list[Result]:
    read = read or sheet_reader(study)
    checks = {
        "storage": _storage(study),
        "sheets": _sheets(study, read),
        "images": (remark for name in study.centres for remark in _caught(_images(study, name, read))),
        "network": check_network(study),
        "nodes": check_nodes(study),
        "workers": check_workers(study),
        "tracking": check_tracking(study),
    }
    return [Result(name, level, message) for name, remarks in checks.items() for level, message in _caught(remarks)]


def _caught(remarks: Remarks) -> Remarks:
    """An error ends only the check that met it, so that one run shows everything."""
    try:
        yield from remarks
    except (CxrError, OSError) as error:
        yield "error", _message(error)


def _message(error: Exception) -> str:
    has_cells = isinstance(error, SheetError) and error.cells
    return f"{error}\n  `cxr ingest` writes the text of these cells to the private folder." if has_cells else str(error)


def _storage(study: Study) -> Remarks:
    probe = probe_file(study.storage)
    try:
        probe.write_bytes(b"")
        probe.delete()
    except OSError as error:
        yield "error", f"cannot write to {study.storage}: {error.strerror or error}. Choose another storage."
    else:
        yield "ok", f"{study.storage} can be written"


def _sheets(study: Study, read: Reader) -> Remarks:
    trainable = Counter[str]()
    complete = True
    for name in study.centres:
        try:
            sheets = read(name)
        except (CxrError, OSError) as error:
            complete = False
            yield "error", _message(error)
            continue
        rows = [row for row in sheets.labels.annotations.values() if row.view != LATERAL]
        labelled = [(i, f) for i, f in enumerate(study.findings) if any(row.labels[i] is not None for row in rows)]
        positives = {finding: sum(bool(row.labels[i]) for row in rows) for i, finding in labelled}
        yield "ok", f"{name} has labels for {len(rows):,} images"
        yield from (("warning", cell) for cell in small_test_cells(sheets, study.split.test))
        if name in study.training_centres:
            trainable.update(positives)
    if complete and (never := [finding for finding in study.findings if not trainable[finding]]):
        yield "warning", f"no training centre has a positive for {', '.join(never)}, so it cannot be learnt"


def _images(study: Study, name: str, read: Reader) -> Remarks:
    inventory = take_inventory(study, name)
    readings = read_isolated(FileGroup(inventory.ledger, _sample(inventory.unread())))
    nowhere = {each.image_id: Address("", 0) for each in readings.values() if isinstance(each, Coded)}
    inventory.add(as_records(readings, nowhere))
    records = inventory.records()
    accepted = study.centres[name].accept
    doubts = Counter(
        record.picture.header.doubt
        for record in records
        if record.picture and record.picture.header.doubt and not is_accepted(record.file.path, accepted)
    )
    sound = sum(record.status == "kept" for record in records) - doubts.total()
    yield (
        "ok",
        f"{name} has {len(inventory.files):,} files; {sound:,} of the {len(records):,} read are radiographs",
    )
    for reason, count in Counter(r.reason for r in records if r.status == "quarantined").most_common():
        yield "warning", f"{name}: {count:,} of those read are quarantined: {reason}"
    for doubt, count in doubts.most_common():
        yield "warning", f"{name}: {count:,} of those read are refused: {doubt}"
    try:
        sheets = read(name)
    except (CxrError, OSError):
        return  # the check of the sheets has said why
    yield from _estimate(inventory, sheets) if inventory.unread() else _rehearse(study, inventory, sheets)


def _sample(files: Sequence[Entry]) -> tuple[Entry, ...]:
    least, most = SAMPLE_FILES
    shuffled = sorted(files, key=lambda file: fingerprint(file.path))[:most]
    return within(tuple(shuffled), SAMPLE_BYTES, least)


def _rehearse(study: Study, inventory: Inventory, sheets: Sheets) -> Remarks:
    """Every file is known, so assemble the centre just as an ingest would."""
    name = inventory.ledger.centre
    assembly = assemble({name: inventory.records()}, {name: sheets}, fingerprint, {}, study.split)
    summary = summarise(assembly, study.findings, [name])
    centre = summary["centres"][name]
    yield from (("error", fault) for fault in faults(summary))
    for each in centre["left_out"]:
        if each["reason"] in (NO_ROW, NO_PATIENT, SHARED_PICTURE):
            yield "warning", f"{name}: {each['files']:,} files are left out: {each['reason']}"
    for remark in (*map(describe_problem, centre["problems"]), *centre["notes"]):
        yield "warning", f"{name}: {remark}"


def _estimate(inventory: Inventory, sheets: Sheets) -> Remarks:
    """Match the labels with what is known: every file's path, and the sample's UIDs and accession numbers."""
    name, read, unread = inventory.ledger.centre, inventory.records(), inventory.unread()
    if not (sound := [record.file.path for record in read if record.picture]):
        yield "warning", f"{name}: no radiograph is among the files read. `cxr inspect` says why of any file."
        return
    # Lesions and split lists need every image, and an unread file may be no image at all.
    labels_alone = replace(sheets, lesions=None, split_lists=[], corrections=None)
    matched = labels_alone.match([*map(as_source, read), *(SourceImage(file.path) for file in unread)])
    if lacking := sum(path not in matched.annotations for path in sound):
        yield "warning", f"{name}: {lacking:,} of the {len(sound):,} radiographs read have no row of labels"
    if any(file.path in matched.annotations for file in unread):  # the rows go by path, so all could be matched
        yield from (("warning", f"{name}: {describe_problem(p)}") for p in merge_problems(matched.problems))
