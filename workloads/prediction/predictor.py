"""A saved model, ready to score. Every way of predicting ends here, and so travels as the run's evaluation did."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from copy import copy
from pathlib import Path

import numpy as np
import torch

from workloads.cohort.burned_in import network_input
from workloads.cohort.radiograph import Header, Polarity, Radiograph, ReadOptions, read_radiograph
from workloads.errors import Damaged, InputError
from workloads.evaluation.localisation import peak
from workloads.learning.model import SavedModel
from workloads.learning.network import Ensemble, Network, load_network
from workloads.learning.scoring import infer
from workloads.prediction.table import Prediction
from workloads.storage import Location


class Predictor:
    """Threads may share one."""

    def __init__(self, model: SavedModel, device: str | None = None) -> None:
        self.model = model
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.network = _load(model).to(self.device)
        # `infer` turns TF32 off and on again for the whole process, so on a GPU two must not overlap.
        self._turn = threading.Lock() if self.device.type == "cuda" else nullcontext()

    def at(self, centre: str | None) -> "Predictor":
        """The same network, with that centre's calibration and thresholds."""
        other = copy(self)
        other.model = self.model.at(centre)
        return other

    def predict(
        self,
        image: str | Path | bytes,
        polarity: Polarity | None = None,
        *,
        negative: bool = False,
        turned: int = 0,
        accept: bool = False,
    ) -> Prediction:
        """Score a file, or its bytes. Raises `Rejected`, with the reason, if it is no frontal chest radiograph."""
        data = image if isinstance(image, bytes) else Location.of(image).read_bytes()
        return self.predict_radiograph(read_radiograph(data, ReadOptions(polarity, negative, turned, accept)))

    def predict_radiograph(self, image: Radiograph) -> Prediction:
        square = network_input(image.pixels, self.model.network.image_size, self.model.network.mask_text)
        return self.predict_squares([square], [image.header])[0]

    def predict_pixels(self, pixels: np.ndarray) -> Prediction:
        """Score an upright picture with bone bright, unchecked."""
        return self.predict_radiograph(Radiograph(pixels, Header("png", *pixels.shape)))

    def predict_squares(self, squares: Sequence[np.ndarray], headers: Sequence[Header]) -> list[Prediction]:
        """Score upright squares in one pass. Maps and peaks lie as each file's own picture does."""
        with self._turn:
            output = infer(self.network, torch.from_numpy(np.stack(squares)).to(self.device))
            logits, maps = output.logits.cpu().numpy(), output.maps.cpu().numpy()
        if not np.isfinite(logits).all():  # NaN would reach no threshold, and so pass for a negative
            raise InputError(f"{self.model.weights} gives scores that are not numbers. Copy the model folder again.")
        return [self._prediction(*each) for each in zip(logits, maps, headers, strict=True)]

    def _prediction(self, logits: np.ndarray, maps: np.ndarray, header: Header) -> Prediction:
        points = self.model.operating_points
        probabilities = points.probabilities(logits)
        positive = probabilities >= points.thresholds
        maps = header.orientation.as_in_file(maps)
        peaks = [(int(x * header.columns), int(y * header.rows)) for x, y in map(peak, maps)]
        return Prediction(
            dict(zip(points.by_outcome, probabilities.tolist(), strict=True)),
            dict(zip(points.by_outcome, positive.tolist(), strict=True)),
            dict(zip(self.model.findings, peaks, strict=True)),
            dict(zip(self.model.findings, maps, strict=True)),
        )


def _load(model: SavedModel) -> Network | Ensemble:
    try:
        network = load_network(model.network, len(model.findings), model.weights)
    except (Damaged, RuntimeError) as error:
        raise InputError(f"{model.weights} is damaged, or another model's. Copy the model folder again.") from error
    return network.eval()
