"""Examples as tensors, read ahead of the step that needs them."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from workloads.cohort.store import Cohort
from workloads.learning.sampling import Example
from workloads.learning.transplant import blend

MASK_STRIDE = 4  # pixels of the stored image to a cell of a lesion's mask


class Batch(NamedTuple):
    pixels: Tensor  # images x side x side, as stored
    crops: Tensor
    labels: Tensor  # images x findings; NaN is unknown
    masks: Tensor  # images x findings x cells x cells, of the whole image; empty where nothing is drawn


def read_ahead(cohort: Cohort, groups: Iterable[Sequence[Example]], device: torch.device) -> Iterator[Batch]:
    """One batch on the device for each group, in order. Decoding releases the GIL, so threads are enough."""
    threads = 4 if device.type == "cuda" else 1
    pending: deque[Future[Batch]] = deque()
    with ThreadPoolExecutor(threads, "read-ahead") as pool:
        for group in groups:
            pending.append(pool.submit(_read, cohort, group, pin=device.type == "cuda"))
            if len(pending) > threads + 1:
                yield _moved(pending.popleft().result(), device)
        while pending:
            yield _moved(pending.popleft().result(), device)


def _read(cohort: Cohort, examples: Sequence[Example], pin: bool) -> Batch:
    side, cells = cohort.image_size, cohort.image_size // MASK_STRIDE
    pixels = torch.empty((len(examples), side, side), dtype=torch.uint16, pin_memory=pin)
    masks = torch.zeros((len(examples), len(cohort.findings), cells, cells), dtype=torch.bool, pin_memory=pin)
    for example, image, mask in zip(examples, pixels.numpy(), masks.numpy(), strict=True):
        image[:] = cohort.pixels(example.case)
        if example.transplant:
            blend(image, cohort.pixels(example.transplant.donor), example.transplant.place)
        for lesion in example.lesions:
            finding = cohort.findings.index(lesion.finding)
            if example.labels[finding]:
                mask[finding] |= lesion.mask(cells)
    crops = np.array([example.crop for example in examples], np.float32)
    labels = np.array([example.labels for example in examples], np.float32)
    return Batch(pixels, torch.from_numpy(crops), torch.from_numpy(labels), masks)


def _moved(batch: Batch, device: torch.device) -> Batch:
    return Batch(*(tensor.to(device, non_blocking=True) for tensor in batch))
