"""One image's result, and its columns in predictions.csv and in a served model's answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from workloads.evaluation.settings import ABNORMAL

REASON = "reason"

Cells = dict[str, float | bool | int]


@dataclass(frozen=True, eq=False)
class Prediction:
    probabilities: dict[str, float]  # calibrated: of each finding, and of any as "abnormal"
    positive: dict[str, bool]  # whether each of those reaches its threshold
    peaks: dict[str, tuple[int, int]]  # each finding's column and row in the original image, from the top left
    maps: dict[str, np.ndarray] = field(repr=False)  # each finding's logits, in cells that tile the whole image

    def cells(self) -> Cells:
        values: list[float] = []
        for name, probability in self.probabilities.items():
            values += [probability, self.positive[name], *self.peaks.get(name, ())]
        return dict(zip(columns(list(self.peaks)), values, strict=True))


def columns(findings: Sequence[str]) -> dict[str, type]:
    endings = {"": float, "_positive": bool, "_x": int, "_y": int}
    own = {finding + ending: kind for finding in findings for ending, kind in endings.items()}
    return own | {ABNORMAL: float, f"{ABNORMAL}_positive": bool}
