"""What stored values mean: Modality LUT, VOI LUT, Presentation LUT and polarity (PS3.3 C.11)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from workloads.cohort.radiograph import reasons
from workloads.cohort.radiograph.reasons import Quarantined
from workloads.cohort.radiograph.tags import Tags

Polarity = Literal["photometric", "presentation"]
"""Which to believe where they disagree: PhotometricInterpretation, or the Presentation LUT."""

PHOTOMETRICS = ("MONOCHROME1", "MONOCHROME2", "PALETTE", "RGB", "YBR")


@dataclass(frozen=True)
class Lut:
    entries: np.ndarray
    first: int  # the input that the first entry stands for
    bits: int

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Inputs beyond either end take the entry at that end."""
        return self.entries[np.clip(np.rint(values) - self.first, 0, len(self.entries) - 1).astype(np.intp)]

    @property
    def falls(self) -> bool:
        return bool(self.entries[0] > self.entries[-1])


@dataclass(frozen=True)
class Sigmoid:
    """The SIGMOID VOI function (C.11.2.1.3.1): a tone curve as a VOI LUT is, which clips nothing."""

    centre: float
    width: float
    bits: int

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.rint((2**self.bits - 1) * (1 + np.tanh(2 * (values - self.centre) / self.width)) / 2)


@dataclass(frozen=True)
class Tones:
    """The way from stored values to brightness. Linear windows are no part of it: training draws its own."""

    stored_range: tuple[int, int]
    slope: float
    intercept: float
    modality: Lut | None
    voi: Lut | Sigmoid | None
    presentation: Lut | None
    invert: bool

    @property
    def is_linear(self) -> bool:
        return not (self.modality or self.voi or self.presentation)

    @property
    def steps(self) -> list[str]:
        done = {
            "Modality LUT applied": self.modality,
            "turned over by a negative rescale slope": self.slope < 0,
            "VOI LUT applied": isinstance(self.voi, Lut),
            "sigmoid window applied": isinstance(self.voi, Sigmoid),
            "Presentation LUT applied": self.presentation,
            "inverted": self.invert,
        }
        return [step for step, applies in done.items() if applies]

    def looked_up(self, stored: np.ndarray) -> np.ndarray:
        """`stored` through every table, not yet inverted."""
        values = stored * self.slope + self.intercept
        low, high = sorted(end * self.slope + self.intercept for end in self.stored_range)
        for lut in filter(None, (self.modality, self.voi)):
            values, low, high = lut(values).astype(np.float64), 0, 2**lut.bits - 1
        if self.presentation:
            # Its entries span the whole output range of the step before (C.11.6.1).
            values = self.presentation((values - low) / (high - low) * (len(self.presentation.entries) - 1))
        return values.astype(np.uint16)


def read_tones(tags: Tags, stored_range: tuple[int, int], polarity: Polarity | None) -> Tones:
    modality = _first_lut(tags, "ModalityLUTSequence", signed=stored_range[0] < 0)
    slope, intercept = 1.0, 0.0
    if modality is None:
        slope, intercept = tags.number("RescaleSlope", 1) or 1, tags.number("RescaleIntercept", 0)
    may_be_negative = modality is None and min(end * slope + intercept for end in stored_range) < 0
    voi = _first_lut(tags, "VOILUTSequence", signed=may_be_negative) or _sigmoid(tags, stored_range)
    presentation = _first_lut(tags, "PresentationLUTSequence", signed=False)
    # A falling Presentation LUT does the inverting itself.
    invert = _low_is_white(tags, presentation, polarity) != bool(presentation and presentation.falls)
    return Tones(stored_range, slope, intercept, modality, voi, presentation, invert)


def read_lut(tags: Tags, descriptor: str, data: str, signed: bool) -> Lut:
    """`signed` says whether the table's input can be negative (C.11.1.1, C.11.2.1.1)."""
    described, entries = tags.words(descriptor).tolist(), tags.words(data)
    if len(described) != 3:
        raise Quarantined(reasons.BAD_LUT)
    count, first, bits = described[0] or 2**16, described[1], described[2]
    if first >= 2**15 and (signed or tags.representation(descriptor) == "SS"):
        first -= 2**16
    if bits <= 8 and len(entries) == (count + 1) // 2:  # two entries to a word; some writers use one
        entries = entries.astype("<u2").view(np.uint8).astype(np.uint16)
    if len(entries) < count or not 1 <= bits <= 16:
        raise Quarantined(reasons.BAD_LUT)
    return Lut(entries[:count], first, bits)


def _first_lut(tags: Tags, sequence: str, signed: bool) -> Lut | None:
    item = tags.first_item(sequence)
    if item is None or not (item.raw("LUTDescriptor") or item.raw("LUTData")):
        return None
    return read_lut(item, "LUTDescriptor", "LUTData", signed)


def _sigmoid(tags: Tags, stored_range: tuple[int, int]) -> Sigmoid | None:
    centres, width = tags.numbers("WindowCenter"), tags.number("WindowWidth", 0)
    if tags.term("VOILUTFunction") != "SIGMOID" or not centres or width <= 0:
        return None
    return Sigmoid(centres[0], width, min(max((stored_range[1] - stored_range[0]).bit_length(), 12), 16))


def _low_is_white(tags: Tags, presentation: Lut | None, polarity: Polarity | None) -> bool:
    """MONOCHROME1 and INVERSE state one fact twice (C.7.6.3.1.2), so they must agree."""
    photometric = tags.term("PhotometricInterpretation")
    if not photometric.startswith(PHOTOMETRICS):
        raise Quarantined(reasons.NO_PHOTOMETRIC)
    by_photometric = photometric == "MONOCHROME1"
    by_shape = {"IDENTITY": False, "INVERSE": True}.get(tags.term("PresentationLUTShape"), by_photometric)
    by_presentation = presentation.falls if presentation else by_shape
    if by_photometric != by_presentation and polarity is None:
        raise Quarantined(reasons.POLARITY)
    return by_presentation if polarity == "presentation" else by_photometric
