"""The loader of the MLflow model. It travels with the model, and needs nothing of MLflow's."""

import binascii
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args

import pandas as pd

from workloads.cohort.radiograph import Polarity, Rejected
from workloads.errors import InputError, suggestion
from workloads.prediction import load_model
from workloads.prediction.predictor import Predictor
from workloads.prediction.table import REASON, columns


@dataclass(frozen=True)
class Served:
    predictor: Predictor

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
            return {**self.predictor.predict(bytes(image), polarity).cells(), REASON: ""}
        except Rejected as rejected:
            return {REASON: rejected.reason}


def _load_pyfunc(folder: str) -> Served:
    """MLflow calls this by its name."""
    return Served(load_model(folder))
