"""A stored result or page without one patient. Pages do not say whose each radiograph is, so they lose them all."""

import re
from base64 import b64encode
from collections.abc import Set
from functools import cache
from io import BytesIO

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from workloads.cohort.erasure import as_parquet, without

PREDICTIONS = "predictions.parquet"
CHARTS = re.compile(r"(.*/)?(figures/\w+|at_a_glance|roc|reliability|(cam_)?peaks)\.png")
RADIOGRAPH = re.compile(rb"data:image/jpeg;base64,[\w+/=]*")


def is_tested(predictions: bytes, images: Set[str]) -> bool:
    """Only test images are shown."""
    rows = pq.read_table(pa.BufferReader(predictions), columns=["image_id", "split"]).to_pylist()
    return any(row["image_id"] in images and row["split"] == "test" for row in rows)


def may_show(path: str) -> bool:
    return path.endswith(".html") or (path.endswith(".png") and not CHARTS.fullmatch(path))


def redacted(path: str, data: bytes, images: Set[str]) -> bytes:
    """`data` itself where there is nothing to take out."""
    if path.endswith(".parquet"):
        table = without(whole := pq.read_table(pa.BufferReader(data)), images)
        return as_parquet(table) if len(table) < len(whole) else data
    if path.endswith(".npz"):
        with np.load(BytesIO(data), allow_pickle=False) as arrays:
            if (kept := ~np.isin(arrays["image_ids"], list(images))).all():
                return data
            np.savez(buffer := BytesIO(), **{name: array[kept] for name, array in arrays.items()})
        return buffer.getvalue()
    if path.endswith(".png"):
        return _notice()
    data = RADIOGRAPH.sub(b"data:image/png;base64," + b64encode(_notice()), data)
    for image in images:
        data = data.replace(image.encode(), b"erased")
    return data


@cache
def _notice() -> bytes:
    picture = np.full((224, 224), 235, np.uint8)
    for number, line in enumerate(("Removed when a", "patient was erased")):
        cv2.putText(picture, line, (24, 104 + 26 * number), cv2.FONT_HERSHEY_SIMPLEX, 0.55, 70, 1, cv2.LINE_AA)
    return cv2.imencode(".png", picture)[1].tobytes()
