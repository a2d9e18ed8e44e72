"""A trained model on new files."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from cxr.process import call
from workloads.errors import InputError, suggestion
from workloads.storage import Location

if TYPE_CHECKING:
    import numpy as np
    from pandas import DataFrame
    from PIL.Image import Image

    from workloads.prediction import predictor, table

Place = str | os.PathLike[str]


class Prediction:
    """One image's `probabilities`, `positive`, `peaks` and `maps`, each by finding."""

    def __init__(self, found: "table.Prediction", pixels: "np.ndarray") -> None:
        self.probabilities, self.positive = found.probabilities, found.positive
        self.peaks, self.maps, self._pixels = found.peaks, found.maps, pixels

    def overlay(self, finding: str | None = None) -> "Image":
        """The finding's map on the image, as `cxr predict --overlays` draws it. By default the likeliest finding's."""
        from PIL.Image import fromarray

        from workloads.report.overlay import in_grey, with_map

        if (finding := finding or max(self.maps, key=self.probabilities.__getitem__)) not in self.maps:
            raise InputError(f"The model has no map of {finding!r}. {suggestion(finding, self.maps)}")
        return fromarray(with_map(in_grey(self._pixels), self.maps[finding], self.probabilities[finding]))

    def __repr__(self) -> str:
        said = (
            f"{name} {value:.3f}" + " (positive)" * self.positive[name] for name, value in self.probabilities.items()
        )
        return f"Prediction: {', '.join(said)}"


class Model:
    """For research use. It is not a medical device."""

    def __init__(self, folder: str, device: str | None = None) -> None:
        from workloads.learning.model import SavedModel

        self._saved, self._device = SavedModel.open(Location.of(folder)), device
        self.folder, self.findings = self._saved.folder.uri, self._saved.findings

    @cached_property
    def _predictor(self) -> "predictor.Predictor":
        from workloads.prediction.predictor import Predictor

        return Predictor(self._saved, self._device)

    def predict(self, image: Place | bytes, *, centre: str | None = None, **reading: Any) -> Prediction:
        """Score a file or its bytes. `reading` may hold `polarity`, `negative`, `turned` and `accept`.

        With `centre`, it uses that centre's calibration and thresholds.
        Raises `workloads.cohort.radiograph.Rejected`, with the reason, if it is no frontal chest radiograph.
        """
        from workloads.cohort.radiograph import ReadOptions, read_radiograph

        data = image if isinstance(image, bytes) else Location.of(os.fspath(image)).read_bytes()
        read = read_radiograph(data, ReadOptions(**reading))
        found = self._predictor.at(centre).predict_radiograph(read)
        return Prediction(found, read.header.orientation.as_in_file(read.pixels))

    def predict_many(self, paths: Place | Iterable[Place], **options: Any) -> "DataFrame":
        """`cxr predict` on files or folders: the rows of predictions.csv, in the order given.

        `options` are the command's, such as `centre="AMC"`, or `out="results", overlays=True`.
        """
        import pandas

        from workloads.prediction.table import REASON

        places = [str(each) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        if not places:
            raise InputError("predict_many was given no path. Name files, or a folder of them.")
        with TemporaryDirectory(prefix="cxr-") as scratch:
            words = [word for name, value in ({"out": scratch} | options).items() for word in _option(name, value)]
            done = call(["predict", *words, "--", self.folder, *places], self._visible_devices())
            with Location.of(done["predictions"]).reading() as file:
                rows = pandas.read_csv(file, dtype={"path": str, REASON: str}, keep_default_na=False, na_values=[""])
        rows["path"] = rows["path"].str.replace(r"^'(?=[=+@\t\r-])", "", regex=True)  # that was for spreadsheets
        rows[REASON] = rows[REASON].fillna("")
        order = {Path(place): number for number, place in reversed(list(enumerate(places)))}
        given = [
            next((order[each] for each in (Path(path), *Path(path).parents) if each in order), 0)
            for path in rows["path"]
        ]
        return rows.iloc[pandas.Series(given).argsort(kind="stable")].reset_index(drop=True)

    def _visible_devices(self) -> dict[str, str]:
        kind, _, number = (self._device or "").partition(":")
        if kind != "cpu" and not number:
            return {}
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return {"CUDA_VISIBLE_DEVICES": "" if kind == "cpu" else visible.split(",")[int(number)] if visible else number}

    def __repr__(self) -> str:
        return f"Model of {', '.join(self.findings)} in {self.folder}"


def _option(name: str, value: Any) -> list[str]:
    if name == "accept" and value is True:
        value = "*"
    if value is None or isinstance(value, bool):
        return [f"--{name}"] if value else ["--no-ray"] * (name == "ray" and value is False)
    return [f"--{name}={each}" for each in (value if isinstance(value, list | tuple) else [value])]
