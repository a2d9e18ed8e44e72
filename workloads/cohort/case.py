"""One image of a cohort, with all that is known of it but its pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")


@dataclass(frozen=True, slots=True)
class Lesion:
    """A drawn lesion. Its bounds are shares of the image's width (x) and height (y); a point has no extent."""

    finding: str
    left: float
    top: float
    right: float
    bottom: float
    size_mm: float | None = None  # the longer side, where the spacing is known
    outline: bytes | None = None  # for polygons and masks: OUTLINE x OUTLINE packed bits over the bounds

    OUTLINE = 64

    @property
    def is_point(self) -> bool:
        return self.left == self.right and self.top == self.bottom

    @property
    def middle(self) -> tuple[float, float]:
        """A point (x, y) inside the lesion, as near to the middle of its bounds as its outline allows."""
        across = down = 0.5
        if self.outline is not None and (cells := np.argwhere(self.outline_bits())).size:
            points = (cells + 0.5) / self.OUTLINE
            down, across = points[np.square(points - 0.5).sum(1).argmin()].tolist()
        return self.left + across * (self.right - self.left), self.top + down * (self.bottom - self.top)

    def mask(self, size: int) -> np.ndarray:
        """The lesion on a size x size grid over the image. It covers at least one cell."""
        left, top = (min(int(edge * size), size - 1) for edge in (self.left, self.top))
        width = max(min(int(np.ceil(self.right * size)), size) - left, 1)
        height = max(min(int(np.ceil(self.bottom * size)), size) - top, 1)
        inside = np.ones((height, width), bool)
        if self.outline is not None:
            rows, columns = (((np.arange(n) + 0.5) * self.OUTLINE / n).astype(int) for n in (height, width))
            if (shape := self.outline_bits()[np.ix_(rows, columns)]).any():
                inside = shape.astype(bool)
        mask = np.zeros((size, size), bool)
        mask[top : top + height, left : left + width] = inside
        return mask

    def outline_bits(self) -> np.ndarray:
        return np.unpackbits(np.frombuffer(self.outline or b"", np.uint8)).reshape(self.OUTLINE, self.OUTLINE)


@dataclass(frozen=True, slots=True)
class Case:
    image_id: str  # a hash of the picture, so the same in any storage and at any image size
    patient: str  # a pseudonym, which depends on the storage's key: never sort or seed by it
    centre: str
    split: Split
    labels: tuple[bool | None, ...]  # in the order of the cohort's findings; None is unknown
    lesions: tuple[Lesion, ...] = ()
    rows: int = 0  # of the original image, upright
    columns: int = 0
    vendor: str | None = None
    view: str | None = None  # PA or AP
    sex: str | None = None  # F, M or O
    age: int | None = None  # years; 90 stands for 90 and over
    burned_in: bool = False  # its tags say that it has text in its pixels, so never shown


def label_matrix(cases: Sequence[Case]) -> np.ndarray:
    """Cases x findings as float32: 1, 0, or NaN where the label is unknown."""
    return np.array([case.labels for case in cases], dtype=np.float32)
