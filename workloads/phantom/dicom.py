"""A picture as the Computed Radiography file that its machine would send, marked as synthetic."""

import io
import uuid

import imagecodecs
import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import UID, ComputedRadiographyImageStorage, ExplicitVRLittleEndian, JPEGLosslessSV1

from workloads.phantom.anatomy import FIELD_MM
from workloads.phantom.cohort import Exam, Machine

# The standard wants these present, and lets them be empty.
UNKNOWN = (
    "PatientBirthDate",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
)


def dicom_file(exam: Exam, picture: np.ndarray, cohort: str) -> bytes:
    """`cohort` names the phantom, so that two different ones share no UID."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    for keyword, value in (dict.fromkeys(UNKNOWN, "") | _exam_tags(exam, cohort)).items():
        setattr(dataset, keyword, value)
    _set_pixels(dataset, picture, exam.machine)
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def _exam_tags(exam: Exam, cohort: str) -> dict[str, object]:
    patient = exam.patient
    return {
        "SOPClassUID": ComputedRadiographyImageStorage,
        "SOPInstanceUID": _uid(f"{cohort}/{exam.number}/image"),
        "SeriesInstanceUID": _uid(f"{cohort}/{exam.number}/series"),
        "StudyInstanceUID": _uid(f"{cohort}/{exam.number}/study"),
        "SeriesNumber": 1,
        "InstanceNumber": 1,
        "Modality": "CR",
        "ImageType": ["ORIGINAL", "PRIMARY"],
        "ImageComments": "Synthetic phantom. No person was imaged.",
        "InstitutionName": f"{exam.centre.name} (phantom)",
        "Manufacturer": exam.machine.vendor,
        "PatientName": f"PHANTOM^{patient.number:04}",
        "PatientID": patient.identifier,
        "PatientSex": patient.sex,
        "PatientAge": f"{patient.age:03}Y",
        "BodyPartExamined": "CHEST",
        "ViewPosition": exam.view,
        "PatientOrientation": ["L", "F"],
        "BurnedInAnnotation": "NO",
    }


def _set_pixels(dataset: Dataset, picture: np.ndarray, machine: Machine) -> None:
    white = 2**machine.bits - 1
    stored = np.rint((1 - picture if machine.inverted else picture) * white).astype("<u2")
    dataset.Rows, dataset.Columns = stored.shape
    dataset.PixelSpacing = dataset.ImagerPixelSpacing = [f"{FIELD_MM / dataset.Rows:.6g}"] * 2
    dataset.PhotometricInterpretation = "MONOCHROME1" if machine.inverted else "MONOCHROME2"
    dataset.SamplesPerPixel, dataset.PixelRepresentation = 1, 0
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 16, machine.bits, machine.bits - 1
    dataset.WindowCenter, dataset.WindowWidth = (white + 1) // 2, white + 1
    if machine.jpeg:
        frame = imagecodecs.jpeg8_encode(stored, lossless=True, predictor=1, bitspersample=machine.bits)
        dataset.file_meta.TransferSyntaxUID = JPEGLosslessSV1
        dataset.add_new("PixelData", "OB", encapsulate([bytes(frame)]))
    else:
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.add_new("PixelData", "OW", stored.tobytes())


def _uid(name: str) -> UID:
    return UID(f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, name).int}")
