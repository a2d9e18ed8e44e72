"""What a network said of a list of images."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from zipfile import BadZipFile

import numpy as np

from workloads.errors import Damaged
from workloads.storage import Location


@dataclass(frozen=True)
class Scores:
    image_ids: np.ndarray  # images, text
    logits: np.ndarray  # images x findings, float32, before calibration
    maps: np.ndarray  # images x findings x side x side, float16 logits; the cells tile the whole image
    embeddings: np.ndarray  # images x channels, float16

    @staticmethod
    def from_logits(image_ids: Sequence[str], logits: np.ndarray) -> "Scores":
        """Another system's, which come with neither maps nor embeddings."""
        return Scores(np.array(image_ids), logits, np.zeros((*logits.shape, 0, 0)), np.zeros((len(logits), 0)))

    @property
    def has_maps(self) -> bool:
        return self.maps.shape[-1] > 0

    @staticmethod
    def join(parts: Sequence["Scores"]) -> "Scores":
        return Scores(**{name: np.concatenate([vars(p)[name] for p in parts]) for name in vars(parts[0])})

    def of(self, image_ids: Sequence[str]) -> "Scores":
        """The rows of these images, in this order."""
        row = {image_id: i for i, image_id in enumerate(self.image_ids.tolist())}
        rows = [row[image_id] for image_id in image_ids]
        return Scores(**{name: array[rows] for name, array in vars(self).items()})

    def save(self, file: Location) -> None:
        buffer = BytesIO()
        np.savez(buffer, **vars(self))
        file.write_bytes(buffer.getvalue())

    @staticmethod
    def load(file: Location) -> "Scores":
        try:
            with np.load(BytesIO(file.read_bytes()), allow_pickle=False) as arrays:
                return Scores(**arrays)
        except (BadZipFile, ValueError, EOFError, FileNotFoundError) as error:
            raise Damaged(f"{file} is damaged or missing. The command that made it writes it again.") from error
