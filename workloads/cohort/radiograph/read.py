"""Any file, judged by its content and never by its name."""

import re
from dataclasses import asdict, dataclass, replace
from typing import get_args

import cv2
import numpy as np
from numpy.typing import NDArray

from workloads.cohort.radiograph import content, reasons
from workloads.cohort.radiograph.codestreams import JPEG_START
from workloads.cohort.radiograph.greyscale import dicom_brightness
from workloads.cohort.radiograph.header import Header, dicom_header
from workloads.cohort.radiograph.limits import MAX_FILE_BYTES
from workloads.cohort.radiograph.orientation import UPRIGHT, Orientation
from workloads.cohort.radiograph.pictures import PNG_START, read_jpeg, read_png
from workloads.cohort.radiograph.reasons import Aliases, Quarantined, Rejected, Skipped
from workloads.cohort.radiograph.samples import read_samples
from workloads.cohort.radiograph.selection import frontal_view, require_chest_radiograph
from workloads.cohort.radiograph.tags import has_dicom_prefix, is_bare_dicom, parse
from workloads.cohort.radiograph.tones import Polarity
from workloads.errors import InputError, suggestion

# Raise it whenever a file could get another reason, header or picture, from `resize` too.
READER_VERSION = 2

TURNS = (0, 90, 180, 270)

OTHER_IMAGE = re.compile(
    rb"II[*+]\0|MM\0[*+]"  # TIFF
    rb"|BM.{4}\0{4}|GIF8[79]a|RIFF.{4}WEBP|8BPS|P[2356]\s+[#\d]"  # BMP, GIF, WebP, Photoshop, Netpbm
    rb"|\xff\x4f\xff\x51|\0\0\0\x0c(jP  |JXL )|\xff\x0a|.{4}ftyp(hei[cx]|mif1|avif)"  # JPEG 2000 and XL, HEIF
    rb"|NRRD000|ObjectType ?=|.{344}n[+i]1\0",  # NRRD, MetaImage, NIfTI
    re.DOTALL,
)
# zip, gzip, bzip2, xz, Zstandard, 7-Zip, RAR, EGG, ALZip, tar
ARCHIVE = re.compile(
    rb"PK\x03\x04|\x1f\x8b|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|EGGA|ALZ\x01|.{257}ustar",
    re.DOTALL,
)

# Files are read side by side, one to a core, so threads within a file would only contend.
cv2.setNumThreads(1)


@dataclass(frozen=True)
class ReadOptions:
    """What a user says of the files."""

    polarity: Polarity | None = None
    negative: bool = False  # they show bone dark
    turned: int = 0  # degrees clockwise from upright
    accept: bool = False  # a picture that the check doubts is returned too, with `header.doubt`

    def __post_init__(self) -> None:
        if self.polarity and self.polarity not in get_args(Polarity):
            raise InputError(f"polarity: {self.polarity!r} is unknown. {suggestion(self.polarity, get_args(Polarity))}")
        if self.turned not in TURNS:
            raise InputError(f"turned: {self.turned!r} is no quarter turn. Give 0, 90, 180 or 270 degrees clockwise.")


@dataclass(frozen=True, eq=False)
class Radiograph:
    pixels: NDArray[np.uint16]  # upright, bone bright, darkest 0, at the file's size and depth; may be read-only
    header: Header
    steps: tuple[str, ...] = ()  # what was done to the file's pixels, in plain words


def read_radiograph(data: bytes, options: ReadOptions = ReadOptions()) -> Radiograph:
    """The upright frontal chest in a DICOM, PNG or JPEG file. Raises `Skipped` or `Quarantined` if there is none."""
    image = decode(data, options.polarity)
    if options.negative:
        image = Radiograph(image.pixels.max() - image.pixels, image.header, (*image.steps, "inverted, as declared"))
    image = _checked(image, options.turned)
    if image.header.doubt and not options.accept:
        raise Skipped(image.header.doubt)
    return image


def _checked(image: Radiograph, turned: int) -> Radiograph:
    """Upright by the user's word, or else by PatientOrientation."""
    if turned:
        return _oriented(image, Orientation(False, turned // 90), "as declared")
    stated = _oriented(image, image.header.orientation, "by PatientOrientation")
    # Some consoles turn the pixels upright and leave the tag as it was.
    if stated.header.doubt and stated.header.quarter_turns:
        as_stored = _oriented(image, UPRIGHT)
        if not as_stored.header.doubt:
            return replace(as_stored, steps=(*image.steps, "PatientOrientation ignored, since the picture is upright"))
    return stated


def _oriented(image: Radiograph, orientation: Orientation, why: str = "") -> Radiograph:
    pixels = orientation.upright(image.pixels)
    steps = image.steps if orientation == UPRIGHT else (*image.steps, f"{orientation} {why}")
    return Radiograph(pixels, replace(image.header, **asdict(orientation), doubt=content.doubt(pixels)), steps)


def decode(data: bytes, polarity: Polarity | None = None) -> Radiograph:
    """The picture as the file has it: neither checked nor turned."""
    if not data:
        raise Quarantined(reasons.EMPTY)
    if len(data) > MAX_FILE_BYTES:
        raise Quarantined(reasons.FILE_TOO_LARGE)
    # First, because a DICOM preamble may hold anything, a TIFF header included.
    if has_dicom_prefix(data) or is_bare_dicom(data):
        return _read_dicom(data, polarity)
    if data.startswith(PNG_START):
        pixels, steps = read_png(data)
        return Radiograph(pixels, Header("png", len(pixels), pixels.shape[1]), tuple(steps))
    if data.startswith(JPEG_START):
        pixels, steps = read_jpeg(data)
        return Radiograph(pixels, Header("jpeg", len(pixels), pixels.shape[1]), tuple(steps))
    if OTHER_IMAGE.match(data):
        raise Quarantined(reasons.OTHER_FORMAT)
    if not np.frombuffer(data, np.uint8).any():  # a copy that reserved its space and then failed
        raise Quarantined(reasons.EMPTY)
    raise Skipped(reasons.ARCHIVE if ARCHIVE.match(data) else reasons.NOT_AN_IMAGE)


def _read_dicom(data: bytes, polarity: Polarity | None) -> Radiograph:
    file = parse(data)
    try:
        require_chest_radiograph(file.sop_class, file.tags)
        header = dicom_header(file.tags, frontal_view(file.tags))
        samples = read_samples(file)
        pixels, steps = dicom_brightness(samples, file.tags, header, polarity)
    except Rejected as rejected:
        names = "SOPInstanceUID", "AccessionNumber", "StudyInstanceUID"
        rejected.aliases = Aliases(*(file.tags.text(name) or None for name in names))
        raise
    return Radiograph(pixels, header, (f"DICOM, {samples.coding}, {samples.bits} bits", *steps))
