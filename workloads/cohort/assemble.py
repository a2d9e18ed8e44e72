"""Join pictures, labels and patients into cases, and account for every file. Nothing here touches a disk."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from workloads.cohort.case import Case, Split
from workloads.cohort.centre import Centre
from workloads.cohort.doubts import Doubted
from workloads.cohort.identity import Identifiers, name_patients
from workloads.cohort.ledger import FileRecord, FileStatus, Picture
from workloads.cohort.patients import Patient, Placement, place
from workloads.cohort.radiograph import NO_PATIENT
from workloads.cohort.radiograph.content import is_accepted
from workloads.cohort.radiograph.reasons import LOOKS_LATERAL, OTHER_FORMAT
from workloads.cohort.sheets import Annotation, Matched, Problem, Sheets, SourceImage
from workloads.cohort.sheets.records import Corrected
from workloads.cohort.sheets.words import LATERAL, PERHAPS_LATERAL
from workloads.cohort.split import SplitSettings
from workloads.cohort.store import Address

NO_ROW = "no usable row in the label sheet"
CALLED_LATERAL = "the label sheet gives a view that is not frontal, or leaves it in doubt and its tags do not say"
FILTERED = "its row in the label sheet does not have the values under `where`"
STRAY_PICTURE = "a TIFF, BMP or the like that has no row in the label sheet; convert it to PNG if it is a radiograph"
DUPLICATE = "the same picture as another file"
SHARED_PICTURE = "its patient shares a picture with a patient in another split"
OVERLAP = "the given split puts its patient in two splits"
ALONE = "\0"  # starts the name of a patient who is known only by one image's path

Pseudonymise = Callable[..., str]


@dataclass(slots=True)
class FileReport:
    """What became of one file, filled in step by step. Private, since it holds the path."""

    centre: str
    path: str
    status: FileStatus
    reason: str
    image_id: str = ""
    patient: str = ""
    split: str = ""

    def leave_out(self, status: FileStatus, reason: str) -> None:
        self.status, self.reason = status, reason


@dataclass(frozen=True, slots=True)
class Copy:
    """A labelled picture under one of its names."""

    report: FileReport
    picture: Picture
    annotation: Annotation
    has_patient: bool


@dataclass(frozen=True)
class Assembly:
    split: SplitSettings
    centres: dict[str, Centre]
    joined: dict[str, int] = field(default_factory=dict)  # by centre, patient ids that were another name for one
    reports: list[FileReport] = field(default_factory=list)
    problems: dict[str, list[Problem]] = field(default_factory=dict)  # by centre
    doubted: dict[str, list[Doubted]] = field(default_factory=dict)  # by centre
    copies: dict[str, list[Copy]] = field(default_factory=dict)  # by image_id; the kept one comes first
    cases: list[Case] = field(default_factory=list)
    memory: dict[str, Split] = field(default_factory=dict)

    @property
    def addresses(self) -> dict[str, Address]:
        return {image_id: copies[0].picture.address for image_id, copies in self.copies.items()}


def assemble(
    records: Mapping[str, Sequence[FileRecord]],
    sheets: Mapping[str, Sheets],
    pseudonym: Pseudonymise,
    earlier: Mapping[str, Split],
    settings: SplitSettings,
) -> Assembly:
    """`records` are by centre and sorted by path; of several copies of a picture the first is kept."""
    assembly = Assembly(settings, {name: each.centre for name, each in sheets.items()})
    copies, corrected = [], Corrected()
    for centre in sorted(records):
        matched = sheets[centre].match([as_source(record) for record in records[centre]])
        reports = [_first_report(centre, record, matched) for record in records[centre]]
        labelled, assembly.joined[centre] = _labelled(records[centre], reports, matched, sheets[centre], pseudonym)
        copies += labelled
        corrected |= matched.corrected
        assembly.doubted[centre] = [
            Doubted(report.path, record.picture, matched.annotations[report.path].labels)
            for record, report in zip(records[centre], reports, strict=True)
            if record.picture and report.reason == record.picture.header.doubt
        ]
        assembly.reports.extend(reports)
        assembly.problems[centre] = list(matched.problems)

    placement = place(_patients(copies), earlier, settings)
    assembly.memory.update(placement.memory)
    for same in _grouped(copies, lambda copy: copy.picture.image_id):
        if ordered := _keep_one(same, placement):
            assembly.copies[ordered[0].picture.image_id] = ordered
            assembly.cases.append(_as_case(ordered, placement, sheets[ordered[0].report.centre].findings, corrected))
    return assembly


def as_source(record: FileRecord) -> SourceImage:
    if not record.picture:
        sop_uid, accession, study_uid = record.aliases
        damaged = record.status == "quarantined"
        return SourceImage(record.file.path, sop_uid, accession, kept=False, damaged=damaged, study_uid=study_uid)
    image_id, header, _ = record.picture
    known = header.sop_uid, header.accession, header.rows, header.columns, header.spacing
    return SourceImage(
        record.file.path,
        *known,
        picture=image_id,
        study_uid=header.study_uid,
        nameless=header.format != "dicom",
        looks_lateral=header.doubt == LOOKS_LATERAL,
    )


def _first_report(centre: str, record: FileRecord, matched: Matched) -> FileReport:
    """Only a row tells a radiograph in a format that is not read from the icons that a disc's viewer brings."""
    if record.reason == OTHER_FORMAT and record.file.path not in matched.rejected:
        return FileReport(centre, record.file.path, "skipped", STRAY_PICTURE)
    return FileReport(centre, record.file.path, record.status, record.reason)


def _labelled(
    records: Sequence[FileRecord],
    reports: Sequence[FileReport],
    matched: Matched,
    sheets: Sheets,
    pseudonym: Pseudonymise,
) -> tuple[list[Copy], int]:
    """The pictures that have a row and a patient, and how many patient ids were joined to another."""
    usable = []
    for record, report in zip(records, reports, strict=True):
        if not (picture := record.picture):
            continue
        report.image_id = picture.image_id
        if not (row := matched.annotations.get(report.path)):
            report.leave_out("skipped", NO_ROW)
        elif row.view == LATERAL or (row.view == PERHAPS_LATERAL and picture.header.view is None):
            report.leave_out("skipped", FILTERED if row.filtered else CALLED_LATERAL)
        elif picture.header.doubt and not is_accepted(report.path, sheets.centre.accept):
            report.leave_out("skipped", picture.header.doubt)
        else:
            usable.append((report, picture, row))
    identifiers = [
        Identifiers(
            in_sheet=row.patient or "",
            in_path=sheets.patient_in(report.path),
            in_file=picture.header.patient_id or "",
            study=picture.header.study_uid or "",
            alone=ALONE + report.path if sheets.centre.one_image_per_patient else "",
            second=row.second_id or "",
        )
        for report, picture, row in usable
    ]
    names, joined = name_patients(identifiers)
    copies = []
    for (report, picture, row), name in zip(usable, names, strict=True):
        if not name:
            report.leave_out("quarantined", NO_PATIENT)
            continue
        report.patient = pseudonym(report.centre, *(("", name[1:]) if name.startswith(ALONE) else (name,)))
        copies.append(Copy(report, picture, row, not name.startswith(ALONE)))
    return copies, joined


def _patients(copies: Sequence[Copy]) -> list[Patient]:
    patients = []
    for own in _grouped(copies, lambda copy: copy.report.patient):
        declared = {copy.annotation.split for copy in own if copy.annotation.split}
        if len(declared) > 1:
            for copy in own:
                copy.report.leave_out("quarantined", OVERLAP)
                copy.report.split = copy.annotation.split or ""
            continue
        image_ids = frozenset(copy.picture.image_id for copy in own)
        findings = frozenset(i for copy in own for i, label in enumerate(copy.annotation.labels) if label)
        first = own[0].report
        patients.append(Patient(first.patient, first.centre, image_ids, findings, next(iter(declared), None)))
    return patients


def _keep_one(same: list[Copy], placement: Placement) -> list[Copy]:
    """Decide which of one picture's copies is kept. Returns them with the kept one first, if one is kept."""
    kept = None
    for copy in same:
        report = copy.report
        if report.patient in placement.splits:
            report.split, report.patient = placement.splits[report.patient], placement.persons[report.patient]
            if kept:
                report.leave_out("skipped", DUPLICATE)
            kept = kept or copy
        elif report.status == "kept":
            report.leave_out("skipped", SHARED_PICTURE)
    return [kept, *(copy for copy in same if copy is not kept)] if kept else []


def agreed_labels(same: Sequence[Copy]) -> tuple[tuple[bool | None, ...], bool]:
    """The labels of a picture, unknown where its copies contradict each other, and whether any do."""
    if len(same) == 1:
        return tuple(same[0].annotation.labels), False
    votes = [set(labels) - {None} for labels in zip(*(copy.annotation.labels for copy in same), strict=True)]
    disputed = any(len(vote) > 1 for vote in votes)
    return tuple(vote.pop() if len(vote) == 1 else None for vote in votes), disputed


def _as_case(same: Sequence[Copy], placement: Placement, findings: Sequence[str], corrected: Corrected) -> Case:
    """Corrections come after the split, so they move no patient."""
    report, header, row = same[0].report, same[0].picture.header, same[0].annotation
    labels = tuple(corrected.get((report.image_id, i), label) for i, label in enumerate(agreed_labels(same)[0]))
    present = {finding for finding, label in zip(findings, labels, strict=True) if label}
    drawn = next((copy for copy in same if copy.annotation.lesions), same[0])
    lesions = map(drawn.picture.header.orientation.upright_lesion, drawn.annotation.lesions)
    rows, columns = header.orientation.upright_shape(header.rows, header.columns)
    return Case(
        image_id=report.image_id,
        patient=report.patient,
        centre=report.centre,
        split=placement.splits[report.patient],
        labels=labels,
        lesions=tuple(lesion for lesion in lesions if lesion.finding in present),
        rows=rows,
        columns=columns,
        vendor=header.vendor,
        view=header.view if row.view in (None, PERHAPS_LATERAL) else row.view,
        sex=row.sex or header.sex,
        age=header.age if row.age is None else row.age,
        burned_in=any(copy.picture.header.burned_in for copy in same),
    )


def _grouped(copies: Iterable[Copy], key: Callable[[Copy], str]) -> Iterable[list[Copy]]:
    groups = defaultdict(list)
    for copy in copies:
        groups[key(copy)].append(copy)
    return groups.values()
