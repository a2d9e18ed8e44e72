"""The only way in which a stored picture reaches a page that people look at."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import cv2
import numpy as np

from workloads.cohort.burned_in import cover_text
from workloads.cohort.case import Case
from workloads.cohort.store import Cohort


@contextmanager
def on_all_cores() -> Iterator[None]:
    """Unlike files, pages are made one at a time. Enter it before starting a thread that uses OpenCV."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(cv2.getNumberOfCPUs())
    try:
        yield
    finally:
        cv2.setNumThreads(threads)


@lru_cache(maxsize=64)  # a centre's galleries repeat images
def shown_pixels(cohort: Cohort, case: Case) -> np.ndarray:
    """The picture with its text covered. Text is looked for before any shrinking, which would hide it only in part."""
    with on_all_cores():
        return cover_text(cohort.pixels(case))
