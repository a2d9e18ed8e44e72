"""The first two steps: a study's files become shards of pictures, and those and its sheets become a cohort."""

import gc
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, fields
from functools import partial
from operator import attrgetter

from orchestrator.cluster.gauges import export
from orchestrator.console import progress
from orchestrator.ingest.decoding import Decoded, decode_files
from orchestrator.lease import lease
from orchestrator.study import Study
from workloads.cohort.assemble import Assembly, FileReport, assemble
from workloads.cohort.decode import FileGroup
from workloads.cohort.inventory import Inventory
from workloads.cohort.isolation import ReadFailed
from workloads.cohort.ledger import STATUSES, FileRecord, Ledger
from workloads.cohort.private import Private, cells_kept, write_problems, write_table
from workloads.cohort.radiograph import READER_VERSION, ReadOptions
from workloads.cohort.sheets import Sheets, read_sheets
from workloads.cohort.store import Cohort
from workloads.cohort.summary import Summary, faults, summarise
from workloads.errors import CxrError, InputError
from workloads.report import doubtful
from workloads.report.contact_sheet import contact_sheet, contact_sheet_file
from workloads.storage import Location

UNREADABLE = "unreadable.csv"

Decode = Callable[[Sequence[FileGroup]], Decoded]
First = Callable[[Study, Mapping[str, Sheets], Mapping[str, Inventory]], None]  # called before any file is decoded


@dataclass(frozen=True)
class Ingested:
    cohort: Cohort
    decoded: int  # files read by this call
    tables: Location  # the private folder of files.csv and problems.csv

    @property
    def kept(self) -> int:
        return self.cohort.summary["kept"]

    @property
    def skipped(self) -> int:
        return self.cohort.summary["skipped"]

    @property
    def quarantined(self) -> int:
        return self.cohort.summary["quarantined"]

    @property
    def positives(self) -> dict[str, dict[str, int]]:
        return {name: centre["positives"] for name, centre in self.cohort.summary["centres"].items()}


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """A large cohort is millions of small objects, and Python would spend half its time searching them for cycles."""
    usual = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@dataclass(frozen=True)
class DecodedFiles:
    records: dict[str, list[FileRecord]]  # by centre, one for each file
    new: int  # files read by this call


def ingest(study: Study, decode: Decode = decode_files, first: First | None = None) -> Ingested:
    """Both steps. The sheets are read first, so that a mistake in one is found before a long ingest."""
    sheets = read_study_sheets(study)
    return build_cohort(study, sheets, ingest_files(study, decode, first and partial(first, study, sheets)))


@_collecting_seldom()
def read_study_sheets(study: Study) -> dict[str, Sheets]:
    with cells_kept(study.storage, study.name):
        return {name: read_sheets(name, centre, study.findings) for name, centre in study.centres.items()}


@_collecting_seldom()
def ingest_files(
    study: Study, decode: Decode = decode_files, first: Callable[[Mapping[str, Inventory]], None] | None = None
) -> DecodedFiles:
    """Give every file a record. Only those that are new or have changed are decoded; with none, Ray does not start."""
    with _cohorts_lease(study):
        tables = Private.open(study.storage).tables(study.name)
        inventories = {name: take_inventory(study, name) for name in study.centres}
        try:
            if first and any(each.unread() for each in inventories.values()):
                first(inventories)
            new = _decode_new(study.name, inventories, decode)
        except ReadFailed as error:
            write_table(tables / UNREADABLE, ("path", "cause"), [(error.path, str(error))])
            raise CxrError(
                f"Ingest stopped, since {error}. {tables / UNREADABLE} names the file. "
                "Once it can be read, or is moved out of the folder, the same command goes on from here."
            ) from None
        (tables / UNREADABLE).delete()
        for inventory in inventories.values():
            inventory.ledger.compact(inventory.records())
    return DecodedFiles({name: inventory.records() for name, inventory in inventories.items()}, new)


@_collecting_seldom()
def build_cohort(study: Study, sheets: Mapping[str, Sheets], files: DecodedFiles) -> Ingested:
    """Match the files with their labels and lesions, split the patients, and publish the cohort."""
    with _cohorts_lease(study), cells_kept(study.storage, study.name):
        private = Private.open(study.storage)
        earlier = private.earlier_splits(study.split)
        assembly = assemble(files.records, sheets, private.pseudonym, earlier, study.split)
        summary = summarise(assembly, study.findings, list(study.centres))
        tables = private.tables(study.name)
        _write_tables(tables, assembly)
        doubted = assembly.doubted if study.pictures else {}
        doubtful.write_doubtful(tables / doubtful.FOLDER, doubted, study.storage, study.model.image_size)
        if found := list(faults(summary)):
            if any(doubted.values()):
                found.append(f"The pictures that the check refused are shown in {tables / doubtful.FOLDER}.")
            raise InputError("\n".join([*found, f"What became of each file is in {tables / 'files.csv'}."]))
        if assembly.memory != earlier:
            private.remember_splits(study.split, assembly.memory)
        return Ingested(_publish(study, assembly, summary), files.new, tables)


def take_inventory(study: Study, name: str) -> Inventory:
    centre = study.centres[name]
    # Doubted pictures are stored too, so that they can be shown, and accepted without being read again.
    options = ReadOptions(centre.polarity, centre.negative, centre.turned, accept=True)
    ledger = Ledger(study.storage, name, centre.images, options, study.model.image_size, study.model.mask_text)
    return Inventory.take(ledger, study.centres.values())


def _cohorts_lease(study: Study) -> AbstractContextManager[None]:
    return lease(study.storage / "cohorts", "this storage's cohorts")


def _decode_new(study: str, inventories: Mapping[str, Inventory], decode: Decode) -> int:
    work = [FileGroup(each.ledger, new) for each in inventories.values() if (new := each.unread())]
    done, total = 0, sum(len(group.files) for group in work)
    counts = {name: Counter[str](r.status for r in each.known.values()) for name, each in inventories.items()}
    _export(study, done, total, counts)
    if work:
        with progress() as advance, closing(decode(work)) as groups:
            advance("Decoding", done, total, "files")
            for centre, statuses in groups:
                done += len(statuses)
                advance("Decoding", done, total, "files")
                counts[centre].update(statuses.values())
                _export(study, done, total, counts)
    for inventory in (inventories[group.ledger.centre] for group in work):
        inventory.recall(just_read=True)
        if lost := inventory.lost():
            raise ReadFailed("a file that was read before cannot be read now", lost[0].file.path)
        if inventory.unread():
            raise CxrError(f"{inventory.ledger.storage} does not show what the workers wrote. Mount it on every node.")
    return total


def _export(study: str, done: int, total: int, counts: Mapping[str, Counter[str]]) -> None:
    export("ingest_done_ratio", done / total if total else 1, study=study)
    export("progress_time_seconds", time.time() if done < total else 0, study=study, run="ingest")
    for centre, count in counts.items():
        for status in STATUSES:
            export("files", count[status], study=study, centre=centre, verdict=status)


def _write_tables(folder: Location, assembly: Assembly) -> None:
    names = [each.name for each in fields(FileReport)]
    headings = ["verdict" if name == "status" else name for name in names]
    write_table(folder / "files.csv", headings, map(attrgetter(*names), assembly.reports))
    write_problems(folder, ((centre, each) for centre, found in assembly.problems.items() for each in found))


def _publish(study: Study, assembly: Assembly, summary: Summary) -> Cohort:
    cohort = Cohort.draft(
        study.storage,
        assembly.cases,
        assembly.addresses,
        findings=study.findings,
        centres=list(study.centres),
        image_size=study.model.image_size,
        synthetic=[name for name, centre in study.centres.items() if centre.synthetic],
        summary=summary,
        reader_version=READER_VERSION,
    )
    for centre in cohort.centres:
        if not study.pictures:
            contact_sheet_file(cohort, centre).delete()
        elif not (file := contact_sheet_file(cohort, centre)).exists():
            file.write_bytes(contact_sheet(cohort, centre))
    if not cohort.is_published:
        cohort.publish()
    return cohort
