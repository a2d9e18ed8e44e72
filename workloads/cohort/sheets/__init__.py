"""A centre's label and lesion sheets: read and checked first, then matched to its images."""

from workloads.cohort.sheets.annotate import Sheets, read_sheets
from workloads.cohort.sheets.faults import SheetError
from workloads.cohort.sheets.records import Annotation, Matched, Problem, SourceImage

__all__ = ["Annotation", "Matched", "Problem", "SheetError", "Sheets", "SourceImage", "read_sheets"]
