"""The picture check: what the pixels show, whatever the tags say.

A small network, which OpenCV runs, sorts a thumbnail into CLASSES. It was fitted by benchmarks/fit_picture_check.py to
the phantom, to drawings, and to frontals of ChestX-ray14 (Wang et al. 2017, NIH Clinical Center).
"""

import threading
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files

import cv2
import numpy as np

from workloads.cohort.radiograph import reasons

SIDE = 64
NETWORK = "content.onnx"
# Frontals by their quarter turns clockwise, the same as negatives, and the rest.
CLASSES = (
    *(None, reasons.TURNED_90, reasons.TURNED_180, reasons.TURNED_270),
    *(reasons.NEGATIVE, reasons.NEGATIVE, reasons.NEGATIVE, reasons.NEGATIVE),
    *(reasons.LOOKS_LATERAL, reasons.NO_CHEST),
)
LEAST_PROBABILITY = 0.8  # of an upright frontal; the true ones among NIH's all reach 0.9

_one_at_a_time = threading.Lock()  # a network holds its input


def doubt(pixels: np.ndarray) -> str | None:
    """Why this is not an upright frontal chest with bone bright, or None if it is one."""
    found = probabilities(pixels)
    return None if found[0] >= LEAST_PROBABILITY else CLASSES[1 + int(found[1:].argmax())]


def is_accepted(path: str, patterns: Iterable[str]) -> bool:
    """Whether a user has overruled the check for this file: by its path, the end of it, or a pattern with `*`."""
    # Brackets are common in file names, so they stand for themselves.
    return any(fnmatchcase(f"/{path}", "*/" + pattern.replace("[", "[[]").lstrip("/")) for pattern in patterns)


def probabilities(pixels: np.ndarray) -> np.ndarray:
    """One for each of CLASSES."""
    # Sampling first makes the cost the same at any size.
    sampled = cv2.resize(pixels, (4 * SIDE, 4 * SIDE), interpolation=cv2.INTER_LINEAR).astype(np.float32)
    given = channels(cv2.resize(sampled, (SIDE, SIDE), interpolation=cv2.INTER_AREA))
    with _one_at_a_time:
        _network().setInput(given[None])
        return _network().forward()[0].copy()


def channels(thumbnail: np.ndarray) -> np.ndarray:
    """The network's input: brightness, and local contrast, which differs less from one machine to another."""
    ordered = np.sort(thumbnail, axis=None)
    tail = len(ordered) // 50  # a marker can be many times brighter than bone
    clipped = thumbnail.clip(ordered[tail], ordered[-tail])
    brightness = (clipped - clipped.mean()) / (clipped.std() + 1e-6)
    detail = brightness - cv2.blur(brightness, (9, 9))
    return np.stack([brightness, detail / (cv2.blur(np.abs(detail), (13, 13)) + 0.05)])


@cache
def _network() -> cv2.dnn.Net:
    return cv2.dnn.readNetFromONNX(np.frombuffer(files(__package__).joinpath(NETWORK).read_bytes(), np.uint8))
