"""The loader of the MLflow model. It travels with the model, and needs nothing of MLflow's."""

import binascii
import os
import threading
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args

import pandas as pd

from workloads.cohort.isolation import Child, read_or_die
from workloads.cohort.radiograph import Polarity, Radiograph, Rejected, read_radiograph
from workloads.errors import InputError, suggestion
from workloads.prediction import load_model
from workloads.prediction.predictor import Predictor
from workloads.prediction.table import REASON, columns

IN_SERVER = "__pyfunc_model_path__"  # the variable by which `mlflow models serve` gives its server the model

Reader = Callable[[bytes, Polarity | None], Radiograph]


@dataclass(frozen=True)
class Served:
    predictor: Predictor
    read: Reader

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """A row for each file in the column `image`. One that is not scored has nulls, and its reason."""
        polarity = (params or {}).get("polarity") or None
        if polarity and polarity not in get_args(Polarity):
            raise InputError(f"polarity: {polarity!r} is unknown. {suggestion(polarity, get_args(Polarity))}")
        blank = dict.fromkeys(columns(self.predictor.model.findings))
        rows = [blank | self._row(image, polarity) for image in model_input["image"]]
        # As objects, so that a null stays one: NaN is not JSON.
        return pd.DataFrame(rows, model_input.index, [*blank, REASON], dtype=object)

    def _row(self, image: object, polarity: Polarity | None) -> dict[str, Any]:
        # MLflow lets text pass for binary, and the predictor would take text for a path on the server.
        if not isinstance(image, bytes | bytearray):
            return {REASON: "not a file's bytes; send the file itself, in JSON as base64"}
        # MLflow decodes base64 in a request's `dataframe_...`, but not in its `inputs`. No image file is valid base64.
        with suppress(binascii.Error):
            image = b64decode(image.replace(b"\n", b""), validate=True)
        try:
            pixels = self.read(bytes(image), polarity).pixels
        except Rejected as rejected:
            return {REASON: rejected.reason}
        return {**self.predictor.predict_pixels(pixels).cells(), REASON: ""}


def _isolated_reader() -> Reader:
    """So that a file which crashes or hangs a decoder does not end the server."""
    child, turn = Child(), threading.Lock()

    def read(data: bytes, polarity: Polarity | None) -> Radiograph:
        with turn:
            return child.call(read_or_die, data, polarity)

    return read


def _load_pyfunc(folder: str) -> Served:
    """MLflow calls this by its name."""
    # Only a server gets a child process: in a user's script, starting one would run that script again.
    return Served(load_model(folder), _isolated_reader() if IN_SERVER in os.environ else read_radiograph)
