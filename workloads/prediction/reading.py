"""All that scoring needs of a file. A child process runs this, so it imports no PyTorch."""

from dataclasses import dataclass, field

import numpy as np

from workloads.cohort.isolation import file_bytes, read_or_die
from workloads.cohort.radiograph import Polarity, resize
from workloads.cohort.radiograph.tags import parse
from workloads.cohort.sources import Source

# What ties a DICOM result to its image: an image without all of the first four belongs to no study.
IDENTITY = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
PATIENT = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex")
STUDY = ("StudyID", "StudyDate", "StudyTime", "StudyDescription", "AccessionNumber", "ReferringPhysicianName")


@dataclass(frozen=True)
class Wanted:
    """What to write for each image, beside its row."""

    maps: bool = False
    overlays: bool = False
    dicom: bool = False


@dataclass(frozen=True, eq=False)
class Read:
    square: np.ndarray
    shape: tuple[int, ...]
    pixels: np.ndarray | None  # at full size, if something is to be drawn on them
    origin: dict[str, str] | None = field(repr=False)  # DICOM attributes, if results are to join its study


def read(source: Source, size: int, polarity: Polarity | None, wanted: Wanted) -> Read:
    data = file_bytes(source.location, source.size)
    image = read_or_die(data, polarity)
    origin = _origin(data) if wanted.dicom and image.header.format == "dicom" else None
    pixels = image.pixels if wanted.overlays or origin else None
    return Read(resize(image.pixels, size), image.pixels.shape, pixels, origin)


def _origin(data: bytes) -> dict[str, str] | None:
    file = parse(data)
    origin = {
        name: file.tags.text(name) for name in (*IDENTITY, *PATIENT, *STUDY, "PatientOrientation", "BurnedInAnnotation")
    }
    origin["SOPClassUID"] = file.sop_class
    return origin if all(origin[name] for name in IDENTITY) else None
