"""A prediction as two DICOM objects of its image's study: a Secondary Capture and a structured report (TID 1500)."""

from collections import defaultdict
from io import BytesIO
from typing import Any

import cv2
import highdicom as hd
import numpy as np
from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from workloads.cohort.radiograph.reasons import BAD_HEADER, quarantine_failures
from workloads.cohort.radiograph.tags import without_warnings
from workloads.evaluation.localisation import heat, highest_cell
from workloads.evaluation.settings import ABNORMAL
from workloads.fingerprint import fingerprint
from workloads.prediction.reading import IDENTITY, PATIENT, STUDY
from workloads.prediction.table import Prediction
from workloads.report.overlay import WHITE, mark_peak, with_map

MAKER = "cxr-curriculum"
NOTICE = "For research use. Not a medical device."
SCHEME = "99CXR"  # findings are the study's own words, so their codes are private
OVERLAY, REPORT = "overlay.dcm", "report.dcm"
SERIES_NUMBERS = {OVERLAY: 9001, REPORT: 9002}  # after the study's own
LONGEST_MEANING = 64  # bytes

CALL = Code("CALL", SCHEME, "Call at the model's threshold")
RADIOGRAPHY = Code("399208008", "SCT", "Plain chest X-ray")
PERCENT = Code("%", "UCUM", "%")

Group = hd.sr.MeasurementsAndQualitativeEvaluations | hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations


def dicom_results(origin: dict[str, str], picture: np.ndarray, prediction: Prediction, model: str) -> dict[str, bytes]:
    """The files by name. Raises `Quarantined` if the image's attributes cannot be written again.

    The UIDs follow from the image and the model, so a PACS that is sent a result twice keeps one.
    """
    image = fingerprint(origin["SOPInstanceUID"], cv2.sumElems(picture))  # some exports give all files one UID

    def common(name: str) -> dict[str, Any]:
        return {
            "series_instance_uid": _uid(model, name, origin["SeriesInstanceUID"]),
            "series_number": SERIES_NUMBERS[name],
            "sop_instance_uid": _uid(model, name, image),
            "instance_number": 1,
            "manufacturer": MAKER,
            "software_versions": model,
            "specific_character_set": "ISO_IR 192",
        }

    drawn = _drawn(picture, prediction)
    # pydicom's and highdicom's warnings and errors quote the image's attributes.
    with without_warnings(), quarantine_failures(BAD_HEADER):
        source = _with(Dataset(), dict.fromkeys((*PATIENT, *STUDY), "") | {name: origin[name] for name in IDENTITY})
        made = {
            OVERLAY: _capture(source, drawn, origin, common(OVERLAY)),
            REPORT: _report(source, prediction, model, common(REPORT)),
        }
        copied = {name: origin[name] for name in (*PATIENT, *STUDY)} | _deidentified(origin)
        return {name: _encoded(_with(result, copied)) for name, result in made.items()}


def _capture(source: Dataset, picture: np.ndarray, origin: dict[str, str], common: dict[str, Any]) -> Dataset:
    capture = hd.sc.SCImage(
        picture,
        "RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        study_instance_uid=source.StudyInstanceUID,
        patient_orientation=("L", "F"),  # highdicom wants one, though it may be unknown; the image's own replaces it
        series_description="Activation maps (research use)",
        **common,
    )
    reference = {"ReferencedSOPClassUID": source.SOPClassUID, "ReferencedSOPInstanceUID": source.SOPInstanceUID}
    capture.SourceImageSequence = [_with(Dataset(), reference)]
    capture.ConversionType = "SYN"  # which also keeps it from being taken for a radiograph
    capture.BodyPartExamined, capture.ImageComments = "CHEST", NOTICE
    if burned_in := origin["BurnedInAnnotation"].upper():  # the picture is the source's, with any name on it
        capture.BurnedInAnnotation = "NO" if burned_in in ("NO", "N") else "YES"
    # Once lossy, always lossy: derived images inherit the flag (PS3.3 C.7.6.1.1.5).
    if origin["LossyImageCompression"] in ("00", "01"):
        capture.LossyImageCompression = origin["LossyImageCompression"]
    return _with(capture, {"PatientOrientation": origin["PatientOrientation"]})


def _deidentified(origin: dict[str, str]) -> dict[str, str]:
    """YES needs a method beside it (PS3.3 C.7.1.1), which the image may give only as codes."""
    if origin["PatientIdentityRemoved"] != "YES":
        return {"PatientIdentityRemoved": "NO"} if origin["PatientIdentityRemoved"] == "NO" else {}
    method = origin["DeidentificationMethod"] or "As in the source image"
    return {"PatientIdentityRemoved": "YES", "DeidentificationMethod": method}


def _drawn(picture: np.ndarray, prediction: Prediction) -> np.ndarray:
    """The maps of the findings that were called, as one so that the anatomy still shows, with numbered peaks."""
    called = {finding: cells for finding, cells in prediction.maps.items() if prediction.positive[finding]}
    heats = [heat(cells, *cells.shape[::-1]) for cells in called.values()]
    picture = with_map(picture, np.max(heats, axis=0), probability=1) if called else picture.copy()
    line = max(min(picture.shape[:2]) // 32, 12)
    numbers, legend = defaultdict(list), []
    for number, (finding, cells) in enumerate(called.items(), 1):
        mark_peak(picture, cells)
        numbers[highest_cell(cells)].append((finding, str(number)))
        legend.append(f"{number}  {finding} ({prediction.probabilities[finding]:.0%})")
    for together in numbers.values():
        x, y = prediction.peaks[together[0][0]]
        _write(picture, ", ".join(number for _, number in together), x + line // 2, y + line // 2, line)
    call = "Called abnormal" if prediction.positive[ABNORMAL] else "Not called abnormal"
    legend += [f"{call} ({prediction.probabilities[ABNORMAL]:.0%})", NOTICE]
    for row, text in enumerate(legend):  # over a shoulder: the lower corners are where effusions lie
        _write(picture, text, 0, row * line, line)
    return picture


def _write(picture: np.ndarray, text: str, x: int, y: int, line: int) -> None:
    """White on black, moved as far as keeps it within the picture."""
    font = cv2.FONT_HERSHEY_SIMPLEX, line / 45
    thickness, margin = max(line // 30, 1), line // 4
    (width, _), _ = cv2.getTextSize(text, *font, thickness)
    x, y = max(min(x, picture.shape[1] - width - 2 * margin), 0), max(min(y, len(picture) - line), 0)
    picture[y : y + line, x : x + width + 2 * margin] = 0
    cv2.putText(picture, text, (x + margin, y + line - margin), *font, WHITE, thickness, cv2.LINE_AA)


def _report(source: Dataset, prediction: Prediction, model: str, common: dict[str, Any]) -> Dataset:
    device = hd.sr.DeviceObserverIdentifyingAttributes(_uid(model), name=f"{MAKER} {model}")
    content = hd.sr.MeasurementReport(
        hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device)),
        procedure_reported=RADIOGRAPHY,
        imaging_measurements=[
            _group(source, prediction, name, common["sop_instance_uid"]) for name in prediction.probabilities
        ],
    )
    report = hd.sr.ComprehensiveSR([source], content, is_complete=True, series_description=NOTICE, **common)
    scheme = {"CodingSchemeDesignator": SCHEME, "CodingSchemeName": f"The findings of a {MAKER} model"}
    report.CodingSchemeIdentificationSequence = [_with(Dataset(), scheme)]
    return report


def _group(source: Dataset, prediction: Prediction, name: str, report_uid: str) -> Group:
    """A finding's probability and call. Only a positive call has a place, since viewers draw every place."""
    positive = prediction.positive[name]
    meaning = " ".join(name.replace("\\", "/").split()).encode()[:LONGEST_MEANING].decode(errors="ignore")
    percent = round(100 * prediction.probabilities[name], 4)
    items: dict[str, Any] = {
        "tracking_identifier": hd.sr.TrackingIdentifier(_uid(report_uid, name), name),
        "finding_type": Code(fingerprint(name), SCHEME, meaning),
        "measurements": [hd.sr.Measurement(codes.DCM.CertaintyOfFinding, percent, PERCENT)],
        "qualitative_evaluations": [
            hd.sr.QualitativeEvaluation(CALL, codes.SCT.Present if positive else codes.SCT.Absent)
        ],
    }
    image = source.SOPClassUID, source.SOPInstanceUID
    if not positive or name == ABNORMAL:
        return hd.sr.MeasurementsAndQualitativeEvaluations(
            source_images=[hd.sr.SourceImageForMeasurementGroup(*image)], **items
        )
    middle = np.array([prediction.peaks[name]]) + 0.5  # DICOM counts from a pixel's corner
    region = hd.sr.ImageRegion("POINT", middle, hd.sr.SourceImageForRegion(*image))
    return hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(referenced_region=region, **items)


def _with(dataset: Dataset, values: dict[str, str]) -> Dataset:
    """Values are set as they are, valid or not: a PACS matches on what the image itself said."""
    for keyword, value in values.items():
        dataset.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE))
    return dataset


def _uid(*parts: str) -> str:
    return generate_uid(entropy_srcs=[fingerprint(MAKER, *parts)])


def _encoded(dataset: Dataset) -> bytes:
    dataset.save_as(buffer := BytesIO(), enforce_file_format=True)
    return buffer.getvalue()
