"""Why a file is left out. Every reason is a constant, so reasons can be counted and cannot quote a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, Literal, NamedTuple

from workloads.cohort.radiograph.limits import MAX_FILE_BYTES, MAX_PIXELS


class Aliases(NamedTuple):
    """What a sheet may call a DICOM file, apart from its path. Each identifies a patient."""

    sop_uid: str | None = None
    accession: str | None = None
    study_uid: str | None = None


class Rejected(Exception):
    """The file gives no radiograph."""

    status: ClassVar[Literal["skipped", "quarantined"]]
    aliases = Aliases()  # where the header could be read, so that the file still answers to its row

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Skipped(Rejected):
    """A sound file that is not a frontal chest radiograph."""

    status = "skipped"


class Quarantined(Rejected):
    """A file that may be a radiograph, but cannot be read or trusted."""

    status = "quarantined"


@contextmanager
def quarantine_failures(reason: str) -> Iterator[None]:
    """Parsers and decoders raise all sorts on bad bytes, in words that may quote them."""
    try:
        yield
    except (Rejected, MemoryError, ImportError):
        raise
    except Exception:
        raise Quarantined(reason) from None


# Skipped
NOT_AN_IMAGE = "not a DICOM, PNG or JPEG file; nothing to fix"
ARCHIVE = "an archive or compressed file; unpack it if it holds radiographs"
DIRECTORY = "a DICOMDIR, which only lists other files; nothing to fix"
REPORT = "a DICOM report or document, not an image; nothing to fix"
PRESENTATION_STATE = "a DICOM presentation state, not an image; nothing to fix"
OTHER_MODALITY = "not a radiograph by its SOP class or Modality (CT, MR, ultrasound...); nothing to fix"
FOR_PROCESSING = "a raw FOR PROCESSING image; export its FOR PRESENTATION twin"
SCREEN_SAVE = "a screen save or scanned document; export the original radiograph"
MULTI_FRAME = "several frames, not one radiograph; export single images"
OTHER_BODY_PART = "not a chest by its tags; correct BodyPartExamined if it is one"
NOT_FRONTAL = "a lateral, oblique or decubitus view; correct ViewPosition if it is PA or AP"
COLOUR = "a colour picture; export it in greyscale if it is a radiograph"
COPY = "a copy of another file (same SOPInstanceUID); nothing to fix"
QUALITY_CONTROL = "a quality-control image, by its tags; nothing to fix"
DUAL_ENERGY = "a bone-only or soft-tissue image, derived from another; export the standard radiograph"
CAD_CAPTURE = "the marked-up result of a detection program; export the original radiograph"

# Skipped by the picture check
_OR_ACCEPT = "if that is wrong, name the file with `accept`"
LOOKS_LATERAL = f"the picture does not look like a frontal view; {_OR_ACCEPT}"
NO_CHEST = f"the picture does not look like a chest radiograph; {_OR_ACCEPT}"
NEGATIVE = "the picture is a negative, with bone dark; correct the file, or use `negative` if all are"
TURNED_90, TURNED_180, TURNED_270 = (
    f"the picture is turned {degrees} degrees clockwise; correct the file, or use `turned: {degrees}` if all are"
    for degrees in (90, 180, 270)
)

# Quarantined
EMPTY = "the file is empty; copy it again"
OTHER_FORMAT = "an image format that is not read (TIFF, BMP, GIF, WebP...); convert it to PNG"
FILE_TOO_LARGE = f"larger than {MAX_FILE_BYTES // 2**20} MiB; export it as a single radiograph"
TOO_MANY_PIXELS = f"declares more than {MAX_PIXELS // 10**6} million pixels; export it again, or smaller"
BAD_HEADER = "the DICOM header is damaged or cut short; copy or export the file again"
NO_PIXELS = "no pixel data: cut short, or exported without its image; copy or export the file again"
CUT_SHORT = "the pixel data is cut short; copy or export the file again"
WRONG_SIZE = "the pixel data does not match Rows and Columns; export the file again"
BAD_PIXELS = "the compressed pixel data is damaged; copy or export the file again"
UNKNOWN_CODING = "the pixels are coded in a way that is not read; export the file uncompressed, in greyscale"
BAD_LUT = "a lookup table does not match its descriptor; export the file again"
BLANK = "every visible pixel has the same value; export the file again"
POLARITY = (
    "PhotometricInterpretation and the Presentation LUT disagree on polarity; "
    "look at `cxr inspect --png DIR --polarity photometric`, then set the centre's polarity"
)
NO_PHOTOMETRIC = "PhotometricInterpretation is missing or unknown, so polarity is too; export the file again"
NO_PATIENT = (
    "no patient id, so it cannot be split by patient; "
    "add a patient column to the label sheet, or give the centre `one_image_per_patient: true`"
)
UNREADABLE = "the file could not be opened; check its permissions, and that it is no broken link"
CRASHED = "the decoder crashed on this file; export it again, uncompressed"
INTERRUPTED = "reading it failed or was killed, perhaps for lack of memory; the next run tries it again"

# These may be the machine's fault, so they say nothing lasting of the file.
PASSING = (UNREADABLE, INTERRUPTED)
