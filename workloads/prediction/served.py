"""The loader of the MLflow model. It travels with the model, and needs nothing of MLflow's."""

import binascii
import os
import threading
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from workloads.cohort.isolation import Child, read_or_die
from workloads.cohort.radiograph import Radiograph, ReadOptions, Rejected, read_radiograph
from workloads.errors import InputError
from workloads.prediction import load_model
from workloads.prediction.predictor import Predictor
from workloads.prediction.table import REASON, columns

IN_SERVER = "__pyfunc_model_path__"  # the variable by which `mlflow models serve` gives its server the model

Reader = Callable[[bytes, ReadOptions], Radiograph]


@dataclass(frozen=True)
class Served:
    predictor: Predictor
    read: Reader

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """A row for each file in the column `image`. One that is not scored has nulls, and its reason."""
        given = {name: value for name, value in (params or {}).items() if value}
        centre, blank = given.pop("centre", None), dict.fromkeys(columns(self.predictor.model.findings))
        options = ReadOptions(**given)
        try:
            predictor = self.predictor.at(centre)
        except InputError as error:
            rows = [blank | {REASON: str(error)}] * len(model_input)
        else:
            rows = [blank | self._row(predictor, image, options) for image in model_input["image"]]
        # As objects, so that a null stays one: NaN is not JSON.
        return pd.DataFrame(rows, model_input.index, [*blank, REASON], dtype=object)

    def _row(self, predictor: Predictor, image: object, options: ReadOptions) -> dict[str, Any]:
        # MLflow lets text pass for binary, and the predictor would take text for a path on the server.
        if not isinstance(image, bytes | bytearray):
            return {REASON: "not a file's bytes; send the file itself, in JSON as base64"}
        # MLflow decodes base64 in a request's `dataframe_...`, but not in its `inputs`. No image file is valid base64.
        with suppress(binascii.Error):
            image = b64decode(image.replace(b"\n", b""), validate=True)
        try:
            radiograph = self.read(bytes(image), options)
        except Rejected as rejected:
            return {REASON: rejected.reason}
        return {**predictor.predict_radiograph(radiograph).cells(), REASON: ""}


def _isolated_reader() -> Reader:
    """So that a file which crashes or hangs a decoder does not end the server."""
    child, turn = Child(), threading.Lock()

    def read(data: bytes, options: ReadOptions) -> Radiograph:
        with turn:
            return child.call(read_or_die, data, options)

    return read


def _load_pyfunc(folder: str) -> Served:
    """MLflow calls this by its name."""
    # Only a server gets a child process: in a user's script, starting one would run that script again.
    return Served(load_model(folder), _isolated_reader() if IN_SERVER in os.environ else read_radiograph)
