"""The few facts that are taken from a file beside its pixels: an allow-list."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache
from itertools import takewhile
from typing import Literal

from workloads.cohort.radiograph.orientation import Orientation, stated_orientation
from workloads.cohort.radiograph.selection import View
from workloads.cohort.radiograph.tags import Tags

Format = Literal["dicom", "png", "jpeg"]
Sex = Literal["F", "M", "O"]

OLDEST = 90  # a greater age is rare enough to identify someone
IMPLAUSIBLE_AGE = 125  # comes from placeholders such as 999Y
PLACEHOLDER_BIRTH = date(1900, 1, 1)
UNITS_A_YEAR = {"D": 365.25, "W": 365.25 / 7, "M": 12, "Y": 1, "": 1}
SEXES: dict[str, Sex] = {"F": "F", "FEMALE": "F", "M": "M", "MALE": "M", "O": "O", "OTHER": "O"}

# Makers that spell themselves in several ways. Any other is known by the first words of its name.
VENDORS = {
    "Agfa": "AGFA",
    "Canon": "CANON",
    "Carestream": "CARESTREAM",
    "DRGEM": "DRGEM",
    "DRTECH": "DRTECH",
    "Fujifilm": "FUJI",
    "GE": r"\bG\.?E(MS|HC)?\b|\bGE_?(MEDICAL|HEALTH)|GENERAL ELECTRIC",
    "Kodak": "KODAK",
    "Konica Minolta": "KONICA|MINOLTA",
    "Philips": "PHILIPS",
    "Samsung": "SAMSUNG",
    "Shimadzu": "SHIMADZU",
    "Siemens": "SIEMENS",
    "Toshiba": "TOSHIBA",
    "United Imaging": r"UNITED IMAGING|\bUIH\b",
}
IDENTIFYING = (
    "PatientName",
    "PatientID",
    "AccessionNumber",
    "InstitutionName",
    "ReferringPhysicianName",
    "OperatorsName",
)
COMPANY_WORDS = re.compile(
    r"\b(AG|BV|CO|COMPANY|CORP(ORATION)?|GMBH|HEALTH(CARE)?|INC|LLC|LTD|MEDICAL|SA|SYSTEMS?)\b|[.,\"()]"
)
PLAIN_WORD = re.compile(r"[^\W\d_]{1,16}([-&][^\W\d_]{1,16})?")


@dataclass(frozen=True)
class Header:
    format: Format
    rows: int
    columns: int
    spacing: tuple[float, float] | None = None  # mm between rows, then between columns
    vendor: str | None = None
    view: View | None = None
    sex: Sex | None = None
    age: int | None = None
    burned_in: bool = False
    # These identify a patient, so they stay out of the repr, and with it out of logs and tracebacks.
    patient_id: str | None = field(default=None, repr=False)
    sop_uid: str | None = field(default=None, repr=False)
    accession: str | None = field(default=None, repr=False)
    study_uid: str | None = field(default=None, repr=False)
    # How the picture was set upright. Rows, columns and spacing stay the file's own, as a lesion sheet counts them.
    mirrored: bool = False
    quarter_turns: int = 0
    doubt: str | None = None  # the picture check's reason to refuse it

    @property
    def orientation(self) -> Orientation:
        return Orientation(self.mirrored, self.quarter_turns)


def dicom_header(tags: Tags, view: View | None) -> Header:
    orientation = stated_orientation(tags.term("PatientOrientation"))
    return Header(
        format="dicom",
        rows=tags.word("Rows"),
        columns=tags.word("Columns"),
        spacing=_spacing(tags),
        vendor=_vendor(tags),
        view=view,
        sex=SEXES.get(tags.term("PatientSex")),
        age=_age(tags),
        burned_in=tags.term("BurnedInAnnotation") not in ("", "NO", "N"),
        patient_id=tags.text("PatientID") or None,
        sop_uid=tags.text("SOPInstanceUID") or None,
        accession=tags.text("AccessionNumber") or None,
        study_uid=tags.text("StudyInstanceUID") or None,
        mirrored=orientation.mirrored,
        quarter_turns=orientation.quarter_turns,
    )


def _spacing(tags: Tags) -> tuple[float, float] | None:
    """Calibrated spacing comes before the detector's or the film scanner's (PS3.3 10.7.1)."""
    for keyword in "PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing":
        values = tags.numbers(keyword)
        if len(values) in (1, 2) and min(values) > 0:
            return values[0], values[-1]
    return None


def _vendor(tags: Tags) -> str | None:
    """Manufacturer is free text, so an unlisted name is withheld if it repeats a word of the file's identifiers."""
    name = _maker(tags.term("Manufacturer"))
    if name is None or name in VENDORS:
        return name
    identifiers = " ".join(map(tags.term, IDENTIFYING))
    return "Other" if any(len(word) > 2 and word in identifiers for word in name.upper().split()) else name


@lru_cache(maxsize=256)
def _maker(manufacturer: str) -> str | None:
    for name, spellings in VENDORS.items():
        if re.search(spellings, manufacturer):
            return name
    # Plain words only: serial numbers, dates and the like reach reports through no tag.
    words = takewhile(PLAIN_WORD.fullmatch, COMPANY_WORDS.sub(" ", manufacturer).split()[:3])
    return " ".join(word.capitalize() for word in words) or None


def _age(tags: Tags) -> int | None:
    stated = re.fullmatch(r"([0-9]{1,3}) ?([DWMY]?)", tags.term("PatientAge"))
    # Anonymisers write 000Y for "removed"; a baby's age is in days, weeks or months.
    if stated and (int(stated[1]) or stated[2] in ("D", "W", "M")):
        years = int(int(stated[1]) / UNITS_A_YEAR[stated[2]])
    else:
        born = _date(tags, "PatientBirthDate")
        taken = _date(tags, "StudyDate") or _date(tags, "AcquisitionDate") or _date(tags, "ContentDate")
        if not born or not taken or born <= PLACEHOLDER_BIRTH:
            return None
        years = taken.year - born.year - ((taken.month, taken.day) < (born.month, born.day))
    return min(years, OLDEST) if 0 <= years < IMPLAUSIBLE_AGE else None


def _date(tags: Tags, keyword: str) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(tags.text(keyword).replace(".", "-"))
    return None
