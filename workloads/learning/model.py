"""The model folder: whole in itself, and read without unpickling anything. Nothing here imports PyTorch."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from workloads.errors import InputError, require_format, suggestion
from workloads.evaluation.operating import OperatingPoints
from workloads.fingerprint import fingerprint
from workloads.learning.recipe import SOURCES, ModelSettings
from workloads.storage import Location

FORMAT_VERSION = 1
DESCRIPTION = "model.json"  # written last, so it marks the folder as whole
WEIGHTS = "weights.safetensors"
SEEN = "seen.txt"
CARD = "README.md"
FILES = (WEIGHTS, CARD, DESCRIPTION)  # all that prediction needs

PREPROCESSING = {
    "polarity": "bone bright",
    "resize": "the whole image to image_size x image_size, each axis apart",
    "window": "3.5 standard deviations wide about the image's mean, scaled to a range of 4, less its new mean",
}
MIN_MAX = {"window": "scaled to 0..1, less the first number of `normalisation`, and divided by the second"}


@dataclass(frozen=True)
class SavedModel:
    folder: Location
    network: ModelSettings
    operating_points: OperatingPoints
    cohort: str  # the fingerprint of the cohort that it learnt from
    centres: tuple[str, ...]  # that it learnt from
    lineage: tuple[str, ...] = ()  # sentences on the weights that it began with, and on theirs

    @property
    def findings(self) -> tuple[str, ...]:
        return self.operating_points.findings

    @property
    def weights(self) -> Location:
        return self.folder / WEIGHTS

    def at(self, centre: str | None) -> "SavedModel":
        """The model with that centre's calibration and thresholds in place of the shared ones."""
        own = self.operating_points.centres
        if centre and centre not in own:
            advice = suggestion(centre, own) if own else "Run its study again with evaluation.per_centre=true."
            raise InputError(f"The model has no calibration and thresholds for the centre {centre!r}. {advice}")
        return replace(self, operating_points=own[centre]) if centre else self

    def fingerprint(self) -> str:
        """Changes with anything that could change a prediction, and not with where the folder is."""
        weights = hashlib.sha256(self.weights.read_bytes()).hexdigest()
        return fingerprint(weights, self.network.model_dump(exclude=SOURCES), self.operating_points.to_json())

    def seen(self) -> set[str]:
        """The ids and pseudonyms of the images and patients that had a say in it, on which it must not be judged."""
        if not (self.folder / SEEN).exists():
            raise InputError(
                f"{self.folder} has no {SEEN}, so its training patients cannot be kept out of the test. "
                "Copy that file into it from the model's run, in the storage or in MLflow."
            )
        return set((self.folder / SEEN).read_bytes().decode().split())

    def save(self, weights: bytes, seen: Iterable[str], card: str) -> None:
        self.weights.write_bytes(weights)
        (self.folder / SEEN).write_bytes("".join(f"{image_id}\n" for image_id in seen).encode())
        (self.folder / CARD).write_bytes(card.encode())
        description = {
            "format_version": FORMAT_VERSION,
            "findings": self.findings,
            "network": self.network.model_dump(exclude=SOURCES),
            "preprocessing": PREPROCESSING | (MIN_MAX if self.network.normalisation else {}),
            "operating_points": self.operating_points.to_json(),
            "cohort": self.cohort,
            "centres": self.centres,
            "lineage": self.lineage,
        }
        (self.folder / DESCRIPTION).write_json(description)

    @staticmethod
    def open(folder: Location) -> "SavedModel":
        """A model folder, or the one inside a run's folder."""
        if (folder / "model" / DESCRIPTION).exists():
            folder /= "model"
        file = folder / DESCRIPTION
        try:
            saved: dict[str, Any] = file.read_json()
            require_format(saved["format_version"], FORMAT_VERSION, folder)
            if missing := [name for name in FILES if not (folder / name).exists()]:
                raise InputError(f"{folder} has no {missing[0]}. Copy the whole model folder.")
            network, points = ModelSettings(**saved["network"]), OperatingPoints.parse(saved["operating_points"])
            centres, lineage = tuple(saved["centres"]), tuple(saved.get("lineage", ()))
            return SavedModel(folder, network, points, saved["cohort"], centres, lineage)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise InputError(f"{folder} has no {DESCRIPTION}. Give the `model` folder of a finished run.") from error
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{file} is damaged ({error!r:.200}). Copy the model folder again.") from error
