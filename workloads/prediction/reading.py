"""All that scoring needs of a file. A child process runs this, so it imports no PyTorch."""

from dataclasses import dataclass, field

import numpy as np
from pydicom.uid import JPEGBaseline8Bit, JPEGExtended12Bit

from workloads.cohort.burned_in import network_input
from workloads.cohort.isolation import file_bytes, read_or_die
from workloads.cohort.radiograph import Header, ReadOptions
from workloads.cohort.radiograph.tags import parse
from workloads.cohort.sources import Source
from workloads.learning.recipe import ModelSettings

# What ties a DICOM result to its image: an image without all of the first four belongs to no study.
IDENTITY = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
PATIENT = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex")
STUDY = ("StudyID", "StudyDate", "StudyTime", "StudyDescription", "AccessionNumber", "ReferringPhysicianName")
DEIDENTIFIED = ("PatientIdentityRemoved", "DeidentificationMethod")
PICTURE = ("PatientOrientation", "BurnedInAnnotation", "LossyImageCompression")
ALWAYS_LOSSY = (JPEGBaseline8Bit, JPEGExtended12Bit)


@dataclass(frozen=True)
class Wanted:
    """What to write for each image, beside its row."""

    maps: bool = False
    overlays: bool = False
    dicom: bool = False


@dataclass(frozen=True, eq=False)
class Read:
    square: np.ndarray  # upright
    header: Header
    pixels: np.ndarray | None  # at full size and lying as in the file, if something is to be drawn on them
    origin: dict[str, str] | None = field(repr=False)  # DICOM attributes, if results are to join its study


def read(source: Source, network: ModelSettings, options: ReadOptions, wanted: Wanted) -> Read:
    data = file_bytes(source.location, source.size)
    image = read_or_die(data, options)
    origin = _origin(data) if wanted.dicom and image.header.format == "dicom" else None
    pixels = image.header.orientation.as_in_file(image.pixels) if wanted.overlays or origin else None
    return Read(network_input(image.pixels, network.image_size, network.mask_text), image.header, pixels, origin)


def _origin(data: bytes) -> dict[str, str] | None:
    file = parse(data)
    origin = {name: file.tags.text(name) for name in (*IDENTITY, *PATIENT, *STUDY, *DEIDENTIFIED, *PICTURE)}
    if file.transfer_syntax in ALWAYS_LOSSY:
        origin["LossyImageCompression"] = "01"
    origin["SOPClassUID"] = file.sop_class
    return origin if all(origin[name] for name in IDENTITY) else None
