"""What goes into matching, and what comes out."""

from dataclasses import dataclass
from typing import Literal

from workloads.cohort.case import Lesion, Split

Labels = tuple[bool | None, ...]
Role = Literal["labels", "lesions"]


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


@dataclass(frozen=True, slots=True)
class Problem:
    """Something to report that does not stop the job."""

    kind: str
    sheet: Role
    rows: tuple[int, ...]  # as the spreadsheet numbers them; in COCO, places in `annotations` from 1
    detail: str  # may hold a cell's text, so it belongs in the private folder


@dataclass(frozen=True, slots=True)
class Matched:
    annotations: dict[str, Annotation]  # by path, for each kept image that has a row
    problems: list[Problem]
    rejected: frozenset[str] = frozenset()  # the paths of the other files that have one
