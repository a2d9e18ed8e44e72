"""A file's bytes in; an upright frontal chest radiograph with bone bright, or the reason why not, out."""

from workloads.cohort.radiograph.header import Header
from workloads.cohort.radiograph.limits import MAX_FILE_BYTES
from workloads.cohort.radiograph.read import READER_VERSION, Radiograph, ReadOptions, read_radiograph
from workloads.cohort.radiograph.reasons import (
    COPY,
    CRASHED,
    FILE_TOO_LARGE,
    NO_PATIENT,
    UNREADABLE,
    Quarantined,
    Rejected,
    Skipped,
)
from workloads.cohort.radiograph.resampling import resize
from workloads.cohort.radiograph.tones import Polarity

__all__ = [
    "COPY",
    "CRASHED",
    "FILE_TOO_LARGE",
    "MAX_FILE_BYTES",
    "NO_PATIENT",
    "READER_VERSION",
    "UNREADABLE",
    "Header",
    "Polarity",
    "Quarantined",
    "Radiograph",
    "ReadOptions",
    "Rejected",
    "Skipped",
    "read_radiograph",
    "resize",
]
