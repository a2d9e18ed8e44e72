"""From the study's folders and sheets to a published cohort."""

import gc
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields
from operator import attrgetter

from orchestrator.cluster.gauges import export
from orchestrator.console import progress
from orchestrator.ingest.decoding import Decoded, decode_files
from orchestrator.lease import lease
from orchestrator.study import Study
from workloads.cohort.assemble import Assembly, FileReport, assemble
from workloads.cohort.decode import Batch
from workloads.cohort.ledger import VERDICTS, Ledger, Record
from workloads.cohort.private import Private, write_table
from workloads.cohort.radiograph import READER_VERSION
from workloads.cohort.sheets import read_sheets
from workloads.cohort.stock import Stock
from workloads.cohort.store import Cohort
from workloads.cohort.summary import Summary, faults, summarise
from workloads.errors import InputError
from workloads.report.contact_sheet import contact_sheet, contact_sheet_file
from workloads.storage import Location

Decode = Callable[[Sequence[Batch]], Decoded]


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


@_collecting_seldom()
def ingest(study: Study, decode: Decode = decode_files) -> Ingested:
    """Bring the study's cohort up to date. Only files that are new or have changed are decoded."""
    sheets = {name: read_sheets(name, centre, study.findings) for name, centre in study.centres.items()}
    with lease(study.storage / "cohorts", "this storage's cohorts"):
        private = Private.open(study.storage)
        stocks = {name: take_stock(study, name) for name in study.centres}
        decoded = _decode_new(study.name, stocks, decode)
        records = {name: stock.records() for name, stock in stocks.items()}
        earlier = private.earlier_splits(study.split)
        assembly = assemble(records, sheets, private.pseudonym, earlier, study.split)
        summary = summarise(assembly, study.findings, list(study.centres))
        tables = private.tables(study.name)
        _write_tables(tables, assembly)
        if found := list(faults(summary)):
            raise InputError("\n".join([*found, f"Each file's verdict is in {tables / 'files.csv'}."]))
        if assembly.memory != earlier:
            private.remember_splits(study.split, assembly.memory)
        return Ingested(_publish(study, assembly, summary), decoded, tables)


def take_stock(study: Study, name: str) -> Stock:
    centre = study.centres[name]
    ledger = Ledger(study.storage, name, centre.images, centre.polarity, study.model.image_size)
    return Stock.take(ledger, study.centres.values())


def _decode_new(study: str, stocks: Mapping[str, Stock], decode: Decode) -> int:
    """Give every file a record, and return how many lacked one."""
    work = [Batch(stock.ledger, new) for stock in stocks.values() if (new := stock.unread())]
    done, total = 0, sum(len(batch.files) for batch in work)
    verdicts = {name: _count_verdicts(stock.known.values()) for name, stock in stocks.items()}
    _export(study, done, total, verdicts)
    if work:
        with progress() as advance, closing(decode(work)) as batches:
            advance("Decoding", done, total, "files")
            for batch, records in batches:
                stocks[batch.ledger.centre].add(records)
                done += len(records)
                advance("Decoding", done, total, "files")
                verdicts[batch.ledger.centre].update(_count_verdicts(records))
                _export(study, done, total, verdicts)
    for stock in stocks.values():
        stock.ledger.compact(stock.records())
    return total


def _count_verdicts(records: Iterable[Record]) -> Counter[str]:
    return Counter(record.verdict for record in records)


def _export(study: str, done: int, total: int, verdicts: Mapping[str, Counter[str]]) -> None:
    export("ingest_done_ratio", done / total if total else 1, study=study)
    export("progress_time_seconds", time.time() if done < total else 0, study=study, run="ingest")
    for centre, counts in verdicts.items():
        for verdict in VERDICTS:
            export("files", counts[verdict], study=study, centre=centre, verdict=verdict)


def _write_tables(folder: Location, assembly: Assembly) -> None:
    headings = [each.name for each in fields(FileReport)]
    write_table(folder / "files.csv", headings, map(attrgetter(*headings), assembly.reports))
    problems = (
        (centre, problem.sheet, " ".join(map(str, problem.rows)), problem.kind, problem.detail)
        for centre, found in assembly.problems.items()
        for problem in found
    )
    write_table(folder / "problems.csv", ("centre", "sheet", "rows", "problem", "detail"), problems)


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
    if not cohort.is_published:
        for centre in cohort.centres:
            contact_sheet_file(cohort, centre).write_bytes(contact_sheet(cohort, centre))
        cohort.publish()
    return cohort
