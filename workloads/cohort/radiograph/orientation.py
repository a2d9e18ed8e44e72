"""The eight ways in which a picture can lie, and the way from a file's picture to the upright one and back."""

import re
from dataclasses import dataclass, replace

import numpy as np

from workloads.cohort.case import Lesion


@dataclass(frozen=True)
class Orientation:
    """To set the picture upright: mirror it left to right or not, and then turn it anticlockwise."""

    mirrored: bool = False
    quarter_turns: int = 0

    def __str__(self) -> str:
        turn = f"turned {90 * self.quarter_turns} degrees anticlockwise"
        return " and ".join(["mirrored"] * self.mirrored + [turn] * bool(self.quarter_turns))

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        """Rows and columns are the last two axes, here and in `as_in_file`."""
        return np.ascontiguousarray(
            np.rot90(pixels[..., ::-1] if self.mirrored else pixels, self.quarter_turns, (-2, -1))
        )

    def as_in_file(self, pixels: np.ndarray) -> np.ndarray:
        turned = np.rot90(pixels, -self.quarter_turns, (-2, -1))
        return np.ascontiguousarray(turned[..., ::-1] if self.mirrored else turned)

    def upright_shape(self, rows: int, columns: int) -> tuple[int, int]:
        return (columns, rows) if self.quarter_turns % 2 else (rows, columns)

    def upright_lesion(self, lesion: Lesion) -> Lesion:
        """A lesion that was drawn on the file's picture."""
        if self == UPRIGHT:
            return lesion
        left, top, right, bottom = lesion.left, lesion.top, lesion.right, lesion.bottom
        if self.mirrored:
            left, right = 1 - right, 1 - left
        for _ in range(self.quarter_turns):
            left, top, right, bottom = top, 1 - right, bottom, 1 - left
        outline = lesion.outline and np.packbits(self.upright(lesion.outline_bits())).tobytes()
        return replace(lesion, left=left, top=top, right=right, bottom=bottom, outline=outline)


UPRIGHT = Orientation()
# The patient's directions along a row and down a column (PS3.3 C.7.6.1.1.1). Upright, they are left and feet.
BY_DIRECTIONS = {
    "LF": UPRIGHT,
    "HL": Orientation(False, 1),
    "RH": Orientation(False, 2),
    "FR": Orientation(False, 3),
    "RF": Orientation(True, 0),
    "FL": Orientation(True, 1),
    "LH": Orientation(True, 2),
    "HR": Orientation(True, 3),
}


def stated_orientation(patient_orientation: str) -> Orientation:
    """Each value's first letter is its main direction. A tag that fits no frontal view says nothing."""
    values = re.fullmatch(r"([LRHF])[A-Z]* *\\ *([LRHF])[A-Z]*", patient_orientation)
    return BY_DIRECTIONS.get("".join(values.groups()), UPRIGHT) if values else UPRIGHT
