import pytest
from pydicom import uid

from tests.workloads.cohort.radiograph.made import PICTURE, assert_reads_as, dataset, dicom, outcome
from workloads.cohort.radiograph import reasons
from workloads.cohort.radiograph.read import decode


def coded(value, meaning):
    return [dataset(CodeValue=value, CodeMeaning=meaning)]


def korean(text, encoding):
    return {"SeriesDescription": ("LO", text.encode(encoding))}


@pytest.mark.parametrize(
    ("attributes", "view"),
    [
        ({}, None),
        ({"ViewPosition": "pa"}, "PA"),
        ({"ViewPosition": "AP", "SeriesDescription": "Chest Lat"}, "AP"),
        ({"ViewPosition": "UNKNOWN", "SeriesDescription": "W034 Chest_p.a."}, "PA"),
        ({"ViewCodeSequence": coded("399348003", "?"), "SeriesDescription": "PA"}, "AP"),
        ({"ViewCodeSequence": coded("local", "postero-anterior")}, "PA"),
        ({"ViewCodeSequence": ("SQ", b"\xfe\xff\0"), "ProtocolName": "CHESTAP"}, "AP"),
        ({"SeriesDescription": "Chest PA and Lat"}, None),
        ({"SeriesDescription": "Bilateral apices, latest plate"}, None),
        ({"StudyDescription": "Chest Lat"}, None),
        (korean("흉부 후전", "euc_kr"), "PA"),
        (korean("흉부 정면, 측면", "utf-8"), None),
    ],
)
def test_frontal_and_unknown_views_are_kept(attributes, view):
    assert decode(dicom(**attributes)).header.view == view


@pytest.mark.parametrize(
    "attributes",
    [
        *({"ViewPosition": view} for view in ("LL", "RL", "LAT", "LATERAL", "LLD", "RLD", "RLO", "LAO")),
        *({"SeriesDescription": text} for text in ("ChestLat", "chest_lat2", "AP oblique", "Thorax seitlich")),
        {"ViewCodeSequence": coded("R-10236", "links")},
        {"SeriesDescription": "Chest PA/LAT", "PatientOrientation": ["A", "F"]},
        korean("흉부측면", "euc_kr"),
        korean("흉부측면", "utf-8"),
        {"SpecificCharacterSet": ["", "ISO 2022 IR 149"], "SeriesDescription": "흉부 측면"},
        {"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "SeriesDescription": "胸部側面"},
        {"SpecificCharacterSet": "GB18030", "SeriesDescription": "胸部侧位"},
    ],
)
def test_other_views_are_skipped(attributes):
    assert outcome(dicom(**attributes)) == ("skipped", reasons.NOT_FRONTAL)


@pytest.mark.parametrize(
    "attributes",
    [
        *({"BodyPartExamined": part} for part in ("THORAX", "Chest PA", "CHESTABDOMEN", "LUNG", "UNKNOWN", "")),
        {"AnatomicRegionSequence": coded("51185008", "Brustkorb")},
        {"SeriesDescription": "Chest and abdomen"},
        {"SOPClassUID": "1.3.6.1.4.1.99.1", "Modality": "DX"},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "OT", "ConversionType": "DF"},
        {"NumberOfFrames": ("IS", b"1A")},
    ],
)
def test_what_may_be_a_chest_radiograph_is_kept(attributes):
    assert_reads_as(dicom(**attributes))


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"BodyPartExamined": "TSPINE"}, reasons.OTHER_BODY_PART),
        ({"AnatomicRegionSequence": coded("122495006", "Thoracic spine")}, reasons.OTHER_BODY_PART),
        ({"SeriesDescription": "Knee AP"}, reasons.OTHER_BODY_PART),
        ({"SOPClassUID": uid.DigitalMammographyXRayImageStorageForPresentation}, reasons.OTHER_MODALITY),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "CT"}, reasons.OTHER_MODALITY),
        ({"SOPClassUID": uid.EncapsulatedPDFStorage, "PixelData": None}, reasons.REPORT),
        ({"SOPClassUID": uid.GrayscaleSoftcopyPresentationStateStorage}, reasons.PRESENTATION_STATE),
        ({"PresentationIntentType": "FOR PROCESSING"}, reasons.FOR_PROCESSING),
        ({"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, reasons.SCREEN_SAVE),
        ({"NumberOfFrames": 2, "PixelData": PICTURE.tobytes() * 2}, reasons.MULTI_FRAME),
    ],
)
def test_other_objects_are_skipped_with_their_reason(attributes, reason):
    assert outcome(dicom(**attributes)) == ("skipped", reason)


DERIVED = ["DERIVED", "SECONDARY"]


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"QualityControlImage": "YES"}, reasons.QUALITY_CONTROL),
        ({"QualityControlSubject": "YES"}, reasons.QUALITY_CONTROL),
        ({"ImageType": ["DERIVED", "PRIMARY", "", "SOFT_TISSUE"]}, reasons.DUAL_ENERGY),
        ({"ImageType": ["DERIVED", "PRIMARY", "BONE", "X"]}, reasons.DUAL_ENERGY),
        ({"ImageType": DERIVED, "SeriesDescription": "Chest PA Bone"}, reasons.DUAL_ENERGY),
        ({"ImageType": DERIVED, "DerivationDescription": "Dual energy subtraction"}, reasons.DUAL_ENERGY),
        ({"ImageType": DERIVED, "SeriesDescription": "Chest CAD"}, reasons.CAD_CAPTURE),
        ({"SeriesDescription": "PANORAMIC - TEETH"}, reasons.OTHER_BODY_PART),
        ({"BodyPartExamined": "RIB", "SeriesDescription": "Chest PA"}, reasons.OTHER_BODY_PART),
        ({"ViewPosition": "SWIMMERS"}, reasons.NOT_FRONTAL),
    ],
)
def test_what_is_no_ordinary_radiograph_is_skipped(attributes, reason):
    assert outcome(dicom(**attributes)) == ("skipped", reason)


@pytest.mark.parametrize(
    "attributes",
    [
        {"QualityControlImage": "NO", "ImageType": DERIVED},
        {"ImageType": ["DERIVED", "PRIMARY"], "SeriesDescription": "Chest dual energy, standard"},
        {"ImageType": ["DERIVED", "PRIMARY"], "SeriesDescription": "Chest, known CAD"},
        {"ImageType": ["ORIGINAL", "PRIMARY"], "SeriesDescription": "Chest soft tissue"},
        {"BodyPartExamined": ("CS", b"T?RAX")},
        {"BodyPartExamined": "RINTAKEHA", "SeriesDescription": "Chest PA"},
    ],
)
def test_a_like_word_costs_no_radiograph(attributes):
    assert decode(dicom(**attributes)).pixels.any()
