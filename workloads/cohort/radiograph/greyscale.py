"""Stored samples to brightness: bone bright, the darkest visible pixel 0, and what is hidden black.

An ordinary file costs one look at its range and at most one write; every other pass runs only when needed.
"""

from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np

from workloads.cohort.radiograph import reasons
from workloads.cohort.radiograph.colour import to_grey
from workloads.cohort.radiograph.header import Header
from workloads.cohort.radiograph.reasons import Quarantined
from workloads.cohort.radiograph.samples import Samples
from workloads.cohort.radiograph.shutters import shutter_openings
from workloads.cohort.radiograph.tags import Tags
from workloads.cohort.radiograph.tones import Polarity, read_lut, read_tones

LEVELS = 2**16


@dataclass(frozen=True)
class Stored:
    """Stored values, held unsigned and in order: a pixel's value is its code plus `lowest`."""

    codes: np.ndarray
    lowest: int
    highest: int


def dicom_brightness(
    samples: Samples, tags: Tags, header: Header, polarity: Polarity | None
) -> tuple[np.ndarray, list[str]]:
    """The picture, and the steps that made it."""
    stored, masks, steps = _grey(samples, tags)
    if openings := shutter_openings(tags, header):
        steps.append("blackened outside the shutter")
    visible = reduce(np.minimum, masks + openings) if masks or openings else None
    tones = read_tones(tags, (stored.lowest, stored.highest), polarity)
    codes, start, step = _in_16_bits(stored.codes, visible)
    if tones.is_linear:
        return from_black(codes, tones.invert != (tones.slope < 0), visible), steps + tones.steps
    table = np.zeros(LEVELS, np.uint16)
    used = int(codes.max()) + 1
    table[:used] = tones.looked_up(stored.lowest + start + step * np.arange(used))
    return from_black(cv2.LUT(codes, table), tones.invert, visible), steps + tones.steps


def from_black(values: np.ndarray, invert: bool = False, visible: np.ndarray | None = None) -> np.ndarray:
    """uint16 `values`, moved so that the darkest visible one is 0. Hidden pixels are 0 too."""
    low, high = (values.min(), values.max()) if visible is None else cv2.minMaxLoc(values, visible)[:2]
    if low >= high:
        raise Quarantined(reasons.BLANK)
    # A decoder's array is ours to overwrite; a view of the file's bytes is not.
    out = values if values.flags.writeable else None
    if invert:
        values = np.subtract(np.uint16(high), values, out=out)
    elif low:
        values = np.subtract(values, np.uint16(low), out=out)
    return values if visible is None else cv2.copyTo(values, visible)


def _grey(samples: Samples, tags: Tags) -> tuple[Stored, list[np.ndarray], list[str]]:
    """One value a pixel, the mask of what is not padding (if any is), and the steps taken."""
    if samples.array.ndim == 3:
        grey = to_grey(samples.array, samples.bits)
        return Stored(grey, 0, 2**samples.bits - 1), [], ["grey taken from colour"]
    stored, steps = _stored(samples, tags)
    if tags.term("PhotometricInterpretation").startswith("PALETTE"):
        return (
            Stored(_through_palette(stored, tags), 0, LEVELS - 1),
            [],
            [*steps, "grey taken from a palette"],
        )
    padding = _padding(samples, stored, tags)
    if padding is None or not padding.any():
        return stored, [], steps
    return stored, [(~padding).view(np.uint8)], [*steps, "padding blackened"]


def _stored(samples: Samples, tags: Tags) -> tuple[Stored, list[str]]:
    codes, levels, steps = samples.array, 2**samples.bits, []
    if samples.bits < 8 * codes.itemsize and codes.max() >= levels:
        shift = tags.word("HighBit") + 1 - samples.bits  # retired, but older devices fill a word from the top
        if 0 < shift <= 8 * codes.itemsize - samples.bits:
            codes = codes >> shift
        codes = codes & (levels - 1)
        steps.append(f"masked to {samples.bits} bits")
    if not samples.signed:
        return Stored(codes, 0, levels - 1), steps
    # Flipping the sign bit puts two's complement values in order.
    return Stored(codes ^ (levels // 2), -levels // 2, levels // 2 - 1), [*steps, "read as signed"]


def _padding(samples: Samples, stored: Stored, tags: Tags) -> np.ndarray | None:
    """True where a pixel has the padding value, or lies between it and its range limit (C.7.5.1.1.2)."""
    if not tags.raw("PixelPaddingValue"):
        return None
    kind = np.int16 if stored.lowest < 0 else np.uint16
    value = tags.word("PixelPaddingValue")
    low, high = sorted(np.array([value, tags.word("PixelPaddingRangeLimit", value)]).astype(kind).tolist())
    if high >= stored.lowest and low <= stored.highest:
        values, low, high = stored.codes, low - stored.lowest, high - stored.lowest
    else:  # a value outside BitsStored can be found only before masking
        values = samples.array.view(kind) if samples.array.itemsize == 2 else samples.array
    return values == low if low == high else (values >= low) & (values <= high)


def _through_palette(stored: Stored, tags: Tags) -> np.ndarray:
    if not tags.raw("RedPaletteColorLookupTableData") or stored.codes.itemsize > 2:
        raise Quarantined(reasons.UNKNOWN_CODING)
    names = (f"{colour}PaletteColorLookupTable" for colour in ("Red", "Green", "Blue"))
    luts = [read_lut(tags, f"{name}Descriptor", f"{name}Data", stored.lowest < 0) for name in names]
    palette = np.stack([lut(np.arange(stored.lowest, stored.highest + 1)) for lut in luts], axis=-1)
    return to_grey(palette[stored.codes], luts[0].bits)


def _in_16_bits(codes: np.ndarray, visible: np.ndarray | None) -> tuple[np.ndarray, int, int]:
    """uint16 codes, with the start and step that lead back. Only a range beyond 16 bits loses depth."""
    if codes.itemsize <= 2:
        return codes.astype(np.uint16, copy=False), 0, 1
    low, high = map(int, cv2.minMaxLoc(codes.astype(np.float64), visible)[:2])
    step = (high - low) // LEVELS + 1
    return ((np.clip(codes, low, high) - low) // step).astype(np.uint16), low, step
