"""A trained model put to use.

from workloads.prediction import load_model

model = load_model("model")
print(model.predict("chest.dcm").probabilities)
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from workloads.storage import Location

if TYPE_CHECKING:
    from workloads.prediction.predictor import Predictor

# ONNX Runtime, which `export` imports, reports to its maker unless this is set first.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def load_model(folder: str | Path, device: str | None = None, centre: str | None = None) -> "Predictor":
    """The model in a model's or a run's folder, by default on a GPU if there is one.

    With `centre`, it uses that centre's calibration and thresholds.
    """
    # Here, so that the command line and the processes that only decode do not wait for PyTorch.
    from workloads.learning.model import SavedModel
    from workloads.prediction.predictor import Predictor

    return Predictor(SavedModel.open(Location.of(folder)).at(centre), device)
