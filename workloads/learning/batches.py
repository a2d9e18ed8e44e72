"""Examples as tensors, read ahead of the step that needs them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from workloads.cohort.case import Case
from workloads.cohort.store import Cohort
from workloads.learning.crops import Crop
from workloads.learning.sampling import Example
from workloads.learning.transplant import align, blend

MASK_STRIDE = 4  # pixels of the stored image to a cell of a lesion's mask
REQUESTS = 32  # in flight at once, so that a storage's latency does not show
IMAGES_AHEAD = 128

Source = Callable[[Case], Callable[[], np.ndarray]]  # reads an image's array, and returns what decodes it
Fetches = Mapping[str, Future[Callable[[], np.ndarray]]]  # by image id
T = TypeVar("T")


class Batch(NamedTuple):
    pixels: Tensor  # images x side x side, as stored; or their cached features
    crops: Tensor
    labels: Tensor  # images x findings; NaN is unknown
    masks: Tensor  # images x findings x cells x cells, of the whole image; empty where nothing is drawn


def read_ahead(
    cohort: Cohort, groups: Iterable[Sequence[Example]], device: torch.device, source: Source | None = None
) -> Iterator[Batch]:
    """One batch on the device for each group, in order. Many threads fetch far ahead, and a few decode just ahead."""
    threads, pin = (4, True) if device.type == "cuda" else (1, False)
    # A processor trains more slowly than any disk reads, and more threads would only contend for the GIL.
    requests = 1 if device.type == "cpu" and cohort.location.is_local else REQUESTS
    fetchers, decoders = ThreadPoolExecutor(requests, "fetch"), ThreadPoolExecutor(threads, "decode")

    def fetch(group: Sequence[Example]) -> tuple[Sequence[Example], Fetches]:
        cases = [each.case for each in group] + [each.transplant.donor for each in group if each.transplant]
        return group, {case.image_id: fetchers.submit(source or cohort.fetch, case) for case in cases}

    try:
        fetched = _ahead(map(fetch, groups), IMAGES_AHEAD, lambda each: len(each[0]))
        decoded = (decoders.submit(_decode, cohort, *each, pin) for each in fetched)
        for batch in _ahead(decoded, threads + 1, lambda each: 1):
            yield Batch(*(tensor.to(device, non_blocking=True) for tensor in batch.result()))
    finally:
        for pool in fetchers, decoders:
            pool.shutdown(cancel_futures=True)


def group_size(side: int, device: torch.device) -> int:
    """Images to score at once: enough to fill a GPU, or few enough to stay in a processor's cache."""
    return max((2**23 if device.type == "cuda" else 2**19) // side**2, 1)


def in_groups(examples: Sequence[Example], cohort: Cohort, device: torch.device) -> list[Sequence[Example]]:
    size = group_size(cohort.image_size, device)
    return [examples[start : start + size] for start in range(0, len(examples), size)]


def whole_images(cases: Sequence[Case], cohort: Cohort, device: torch.device) -> list[Sequence[Example]]:
    return in_groups([Example(case, Crop(), case.labels) for case in cases], cohort, device)


def _ahead(items: Iterable[T], limit: int, size: Callable[[T], int]) -> Iterator[T]:
    """The same items, each given out only once later ones with a total size of `limit` have been started."""
    started, total = deque[T](), 0
    for item in items:
        started.append(item)
        total += size(item)
        while total - size(started[0]) >= limit:
            total -= size(started[0])
            yield started.popleft()
    yield from started


def _decode(cohort: Cohort, examples: Sequence[Example], fetches: Fetches, pin: bool) -> Batch:
    first, cells = fetches[examples[0].case.image_id].result()(), cohort.image_size // MASK_STRIDE
    pixels = torch.empty((len(examples), *first.shape), dtype=getattr(torch, first.dtype.name), pin_memory=pin)
    masks = torch.zeros((len(examples), len(cohort.findings), cells, cells), dtype=torch.bool, pin_memory=pin)
    for example, image, mask in zip(examples, pixels.numpy(), masks.numpy(), strict=True):
        image[:] = first if example is examples[0] else fetches[example.case.image_id].result()()
        lesions = example.case.lesions
        if transplant := example.transplant:
            donor = fetches[transplant.donor.image_id].result()()
            blend(image, donor, transplant.place, place := align(image, donor, transplant.place))
            lesions += () if transplant.is_sham else (place,)
        for lesion in lesions:
            finding = cohort.findings.index(lesion.finding)
            if example.labels[finding]:
                mask[finding] |= lesion.mask(cells)
    crops = np.array([example.crop for example in examples], np.float32)
    labels = np.array([example.labels for example in examples], np.float32)
    return Batch(pixels, torch.from_numpy(crops), torch.from_numpy(labels), masks)


def blank_batch(images: int, findings: int, side: int, device: torch.device) -> Batch:
    """Shaped like a real one, to try or to time a step."""
    pixels = torch.from_numpy(np.random.default_rng(0).integers(4096, size=(side, side), dtype=np.uint16))
    masks = torch.zeros(images, findings, side // MASK_STRIDE, side // MASK_STRIDE, dtype=torch.bool)
    batch = pixels.repeat(images, 1, 1), torch.tensor([Crop()] * images), torch.zeros(images, findings), masks
    return Batch(*(tensor.to(device) for tensor in batch))
