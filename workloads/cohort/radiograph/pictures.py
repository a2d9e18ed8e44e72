"""PNG and JPEG files, as public sets come. They carry no polarity, so bone is taken to be bright."""

import re
import struct
from contextlib import suppress
from io import BytesIO

import cv2
import imagecodecs
import numpy as np

from workloads.cohort.radiograph import codestreams, reasons
from workloads.cohort.radiograph.colour import to_grey
from workloads.cohort.radiograph.greyscale import from_black
from workloads.cohort.radiograph.orientation import Orientation
from workloads.cohort.radiograph.reasons import Quarantined, quarantine_failures
from workloads.cohort.radiograph.tags import without_warnings

PNG_START = b"\x89PNG\r\n\x1a\n"
ORIENTATION = 0x0112
# For each EXIF orientation: whether to mirror left and right, then the quarter turns anticlockwise.
TURNS = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}
EXIF = re.compile(rb"Exif\0\0|eXIf")
EXIF_WITHIN = 2**17


def read_png(data: bytes) -> tuple[np.ndarray, list[str]]:
    if data.rfind(b"IEND") < 0:
        raise Quarantined(reasons.CUT_SHORT)
    with quarantine_failures(reasons.BAD_PIXELS):
        columns, rows = struct.unpack_from(">II", data, data.index(b"IHDR", 12, 16) + 4)
        codestreams.require_sane_size(rows, columns)
        samples = imagecodecs.png_decode(data)
    return _upright(data, *_brightness(samples, 8 * samples.itemsize, ["PNG"]))


def read_jpeg(data: bytes) -> tuple[np.ndarray, list[str]]:
    stream = codestreams.describe(data)
    return _upright(data, *_brightness(codestreams.decode(stream), stream.precision, [stream.coding]))


def _brightness(samples: np.ndarray, bits: int, steps: list[str]) -> tuple[np.ndarray, list[str]]:
    samples, visible = np.atleast_3d(samples), None
    if samples.shape[2] in (2, 4):
        samples, alpha = samples[..., :-1], samples[..., -1]
        # An alpha channel that is 0 throughout was never filled in.
        if alpha.any() and not alpha.all():
            visible = (alpha > 0).view(np.uint8)
            samples = cv2.copyTo(samples, visible).reshape(samples.shape)
            steps.append("transparent pixels blackened")
    if samples.shape[2] == 3:
        samples = to_grey(samples, bits)
        steps.append("grey taken from colour")
    return from_black(samples.reshape(samples.shape[:2]).astype(np.uint16), visible=visible), steps


def _upright(data: bytes, pixels: np.ndarray, steps: list[str]) -> tuple[np.ndarray, list[str]]:
    if (turn := TURNS.get(_orientation(data))) is None:
        return pixels, steps
    return Orientation(*turn).upright(pixels), [*steps, "turned upright by its EXIF orientation"]


def _orientation(data: bytes) -> int:
    if not EXIF.search(data, 0, EXIF_WITHIN):
        return 1
    from PIL import Image  # few radiographs need it

    # Viewers show a picture with damaged EXIF as it is stored.
    with suppress(Quarantined), quarantine_failures(reasons.BAD_HEADER), without_warnings():
        return int(Image.open(BytesIO(data), formats=["JPEG", "PNG"]).getexif().get(ORIENTATION, 1))
    return 1
