"""The files that are made for one scored image."""

from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO

import cv2
import numpy as np

from workloads.cohort.radiograph import Quarantined
from workloads.prediction.reading import Read, Wanted
from workloads.prediction.table import Prediction
from workloads.report.overlay import in_grey, with_map
from workloads.storage import file_name

MAPS = "maps.npy"
JPEG_QUALITY = 92  # PNGs at full size would take far longer to write than the image takes to score


def outputs(image: Read, prediction: Prediction, wanted: Wanted, model: str) -> Iterator[tuple[str, bytes]]:
    """Each file's name and content. `model` is the model's fingerprint."""
    if wanted.maps:
        np.save(buffer := BytesIO(), np.stack(list(prediction.maps.values())))
        yield MAPS, buffer.getvalue()
    if image.pixels is None:
        return
    picture = in_grey(image.pixels)
    if wanted.overlays:
        for finding, activation in prediction.maps.items():
            drawn = cv2.cvtColor(with_map(picture, activation, prediction.probabilities[finding]), cv2.COLOR_RGB2BGR)
            coded = cv2.imencode(".jpg", drawn, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
            yield f"{file_name(finding)}.jpg", coded.tobytes()
    if image.origin:
        from workloads.prediction.dicom import dicom_results  # an optional extra

        with suppress(Quarantined):  # the score stands, and the summary counts such images
            yield from dicom_results(image.origin, picture, prediction, model).items()
