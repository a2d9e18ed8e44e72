"""Whether a DICOM object is a frontal chest radiograph, judged by its tags alone."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from pydicom import uid

from workloads.cohort.radiograph import reasons
from workloads.cohort.radiograph.reasons import Quarantined, Skipped
from workloads.cohort.radiograph.tags import Tags

View = Literal["PA", "AP"]

SECONDARY_CAPTURES = {
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
}
RADIOGRAPH_CLASSES = {
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
    *SECONDARY_CAPTURES,
}
# By the start of the UID; the first match holds. A private class is judged by its Modality.
OTHER_CLASSES = {
    uid.MediaStorageDirectoryStorage: reasons.DIRECTORY,
    uid.DigitalXRayImageStorageForProcessing: reasons.FOR_PROCESSING,
    "1.2.840.10008.5.1.4.1.1.11.": reasons.PRESENTATION_STATE,
    "1.2.840.10008.5.1.4.1.1.88.": reasons.REPORT,
    "1.2.840.10008.5.1.4.1.1.104.": reasons.REPORT,
    "1.2.840.10008.": reasons.OTHER_MODALITY,
}
RADIOGRAPH_MODALITIES = {"CR", "DX", "RG", "DR", "XR", "OT", "SC", ""}
# PS3.3 C.8.6.1: scanned document, drawing, synthetic image.
DOCUMENT_CONVERSIONS = {"SD", "DRW", "SYN"}


def _any_word(words: str, within_words: str = "(?!)") -> re.Pattern[str]:
    """Digits and underscores part words too. Korean and Chinese terms need no gap around them."""
    return re.compile(rf"(?<![A-Z])({words})(?![A-Z])|{within_words}")


SCREEN = _any_word(r"SCREEN.?(SAVE|SHOT|CAPTURE)|DOSE.?(REPORT|INFO|SUMMARY|SHEET)")
# Not "dual energy" alone: such an examination has a standard radiograph too.
DUAL_ENERGY = _any_word(
    "SOFT.?TISSUES?|SUBTRACT(ED|ION)|BONE.?(ONLY|IMAGE|SUPP[A-Z]*|REMOV[A-Z]*)|(LOW|HIGH).?ENERGY|BONE(?= *(\\\\|$))",
    "연부조직",
)
CAD = _any_word("CAD[EX]?|HEAT.?MAP|AI.?(RESULTS?|FINDINGS|OVERLAY)")
CHEST = _any_word(
    "CXR|THX|HEART|MEDIASTINUM|POUMONS?|PULM[A-Z]*|PECHO|PEITO",
    "CHEST|TH?[OÓÒÔ?]RAX|TORACE|THORACIC CAVITY|LUNG|흉부|가슴|胸部",
)
NO_BODY_PART = {"", "UNKNOWN", "UNSPECIFIED", "UNDEFINED", "OTHER", "NONE", "NA", "N/A", "DEFAULT", "-", "PORTABLE"}
OTHER_PART = _any_word(
    "ABD(OM[A-Z]*)?|KUB|LUMBAR|CERVICAL|PELVIS|HIP|[CTL]?SPINE|SKULL|SHOULDER|CLAVICLE|HUMERUS|ELBOW|FOREARM|WRIST|HAND|FINGER"
    "|FEMUR|KNEE|TIBIA|ANKLE|FOOT|TEETH|TOOTH|DENTAL|PANORAMIC|OPG|JAW|MANDIBLE|SINUS(ES)?"
    "|HEAD|NECK|RIBS?|STERNUM|SCAPULA|BREAST|ARM|LEG|EXTREMITY",
    "치아|파노라마|복부|골반|척추|경추|흉추|요추|무릎|어깨",
)
PA = _any_word("PA|P[-.>]+A|POSTER(O|IOR).?ANTERIOR", "후전")
AP = _any_word("AP|A[-.>]+P|ANTER(O|IOR).?POSTERIOR", "전후")
FRONTAL = _any_word("FRONTAL|FRONT|FACE", "정면|正面|正.?[侧側]?位")
LATERAL = _any_word("[LR]L|[LR]?LAT|LATERALE?|LATERO|SEITL(ICH)?|PROFIL|PERFIL", "측면|側面|侧位")
TURNED = _any_word("[LR]LD|DECUB[A-Z]*|[LR][LAP]O|OBL|OBLIQUE|SWIMMERS?|AXIAL|COSTAL", "측와위|사위")
LIST = _any_word("AND|UND|ET", "[+&,]")

# SNOMED CT codes and their retired SRT twins (PS3.16 CID 4010, 4031): a meaning may be in any language.
CODES = {
    code: meaning
    for meaning, codes in {
        "PA": "272479007 R-40888",
        "AP": "399348003 R-10206",
        "LATERAL": "399067008 R-102CD 399173006 R-10236 399198007 R-10232",
        "OBLIQUE": "399182000 R-102C1 399135007 R-10220 399356000 R-40985",
        "CHEST": "816094009 51185008 T-D3000 43799004 T-D3200 39607008 T-28000 416550000 R-FAB55",
    }.items()
    for code in codes.split()
}


def require_chest_radiograph(sop_class: str, tags: Tags) -> None:
    if sop_class not in RADIOGRAPH_CLASSES:
        for start, reason in OTHER_CLASSES.items():
            if sop_class.startswith(start):
                raise Skipped(reason)
    if tags.term("Modality") not in RADIOGRAPH_MODALITIES:
        raise Skipped(reasons.OTHER_MODALITY)
    if "PROCESSING" in tags.term("PresentationIntentType"):
        raise Skipped(reasons.FOR_PROCESSING)
    described = f"{tags.term('ImageType')} {tags.term('SeriesDescription')}"
    if SCREEN.search(described) or tags.term("ConversionType") in DOCUMENT_CONVERSIONS:
        raise Skipped(reasons.SCREEN_SAVE)
    if "YES" in (tags.term("QualityControlImage"), tags.term("QualityControlSubject")):
        raise Skipped(reasons.QUALITY_CONTROL)
    if derived := _derivation(sop_class, tags):
        raise Skipped(derived)
    if tags.number("NumberOfFrames", 1) > 1:
        raise Skipped(reasons.MULTI_FRAME)
    if not _may_be_chest(tags):
        raise Skipped(reasons.OTHER_BODY_PART)


def frontal_view(tags: Tags) -> View | None:
    """PA, AP or unknown, from the first source that names one view. Any other view is skipped."""
    view = next(filter(None, map(view_in, _view_sources(tags))), None)
    if view == "other":
        raise Skipped(reasons.NOT_FRONTAL)
    return view


def view_in(capitals: str) -> View | Literal["other"] | None:
    """The one view that a tag or a sheet's cell names, if it names one."""
    pa, ap, lateral, turned = (bool(pattern.search(capitals)) for pattern in (PA, AP, LATERAL, TURNED))
    # "PA and lateral", or "PA + oblique", names the examination and not this image.
    if (pa or ap or FRONTAL.search(capitals)) and (LIST.search(capitals) if turned else lateral):
        return None
    if lateral or turned:
        return "other"
    return None if pa == ap else "PA" if pa else "AP"


def _view_sources(tags: Tags) -> Iterator[str]:
    """Never the study's text, which covers all of its images."""
    yield tags.term("ViewPosition")
    yield _coded(tags, "ViewCodeSequence")
    yield _spaced(tags.text("SeriesDescription"))
    # Rows that run towards the patient's front or back (PS3.3 C.7.6.1.1.1). A protocol may cover several views.
    if re.fullmatch(r"[AP]\\[HF]|[HF]\\[AP]", tags.term("PatientOrientation")):
        yield "LATERAL"
    yield _spaced(tags.text("ProtocolName"))


def _derivation(sop_class: str, tags: Tags) -> str | None:
    """DERIVED alone says nothing, since many consoles call every processed radiograph that.

    Nor does a word alone: "CAD" is also coronary artery disease, and "soft tissue" a way to process an original.
    """
    kind, series = tags.term("ImageType"), _spaced(tags.text("SeriesDescription"))
    is_made = kind.startswith("DERIVED") or sop_class in SECONDARY_CAPTURES
    texts = (kind, series, tags.term("DerivationDescription")) if is_made else (kind,)
    if any(map(DUAL_ENERGY.search, texts)):
        return reasons.DUAL_ENERGY
    is_secondary = "SECONDARY" in kind or sop_class in SECONDARY_CAPTURES
    return reasons.CAD_CAPTURE if is_secondary and any(map(CAD.search, texts)) else None


def _may_be_chest(tags: Tags) -> bool:
    part = tags.term("BodyPartExamined")
    if part in NO_BODY_PART:
        part = _coded(tags, "AnatomicRegionSequence")
    series = _spaced(tags.text("SeriesDescription"))
    if part not in NO_BODY_PART:  # a word that is not known may be "chest" in another language
        return bool(CHEST.search(part) or (CHEST.search(series) and not OTHER_PART.search(part)))
    return bool(CHEST.search(series)) or not OTHER_PART.search(series)


def _coded(tags: Tags, sequence: str) -> str:
    with suppress(Quarantined):  # a damaged code is no reason to lose the image
        if item := tags.first_item(sequence):
            return CODES.get(item.term("CodeValue"), item.term("CodeMeaning"))
    return ""


def _spaced(text: str) -> str:
    """Capitals, with a gap put into the likes of ChestLat and CHESTPA."""
    return re.sub("(?<=[a-z])(?=[A-Z])|(?<=CHEST)|(?<=THORAX)", " ", text).upper()
