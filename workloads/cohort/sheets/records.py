"""What goes into matching, and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from workloads.cohort.case import Lesion, Split

Labels = tuple[bool | None, ...]
Corrected = dict[tuple[str, int], bool | None]  # by image id and the finding's place
Remark = tuple[str, Sequence[int], str]  # a kind of problem, its rows, and the text of its cell


@dataclass(frozen=True, slots=True)
class SourceImage:
    """A file under the centre's `images`. One that was not kept still answers to its row."""

    path: str  # relative to `images`, with forward slashes
    sop_uid: str | None = None
    accession: str | None = None
    rows: int = 0
    columns: int = 0
    spacing: tuple[float, float] | None = None  # mm between rows, and between columns
    kept: bool = True
    picture: str | None = None  # a hash of the pixels: a row that fits only copies is not ambiguous
    damaged: bool = False  # not kept, though it may be the very image that a row means
    study_uid: str | None = None
    nameless: bool = False  # a PNG or JPEG, which cannot name its patient
    looks_lateral: bool = False  # to the picture check, so no lesion of its examination is on it


@dataclass(frozen=True, slots=True)
class Annotation:
    """What the sheets say of one image."""

    labels: Labels  # in the order of the study's findings; None is unknown
    patient: str | None = None
    split: Split | None = None
    lesions: tuple[Lesion, ...] = ()
    age: int | None = None
    sex: str | None = None
    view: str | None = None  # PA, AP, LATERAL or PERHAPS_LATERAL
    votes: tuple[Labels, ...] = ()  # each reader's labels, where there are several
    filtered: bool = False  # left out by `where`, and so treated like a lateral
    second_id: str | None = None  # from a second column of patient ids


@dataclass(frozen=True, slots=True)
class Problem:
    """Something to report that does not stop the job."""

    kind: str
    sheet: str  # labels, lesions or corrections, with the file's name if it is not the first of a stack
    rows: tuple[int, ...]  # as the spreadsheet numbers them; in an export, its drawings or files counted from 1
    detail: str  # may hold a cell's text, so it belongs in the private folder


@dataclass(frozen=True, slots=True)
class Matched:
    annotations: dict[str, Annotation]  # by path, for each kept image that has a row
    problems: list[Problem]
    rejected: frozenset[str] = frozenset()  # the paths of the other files that have one
    corrected: Corrected = field(default_factory=dict)
