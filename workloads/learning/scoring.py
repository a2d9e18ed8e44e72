"""The network's scores for images, shared out among the workers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from workloads.cohort.case import Case
from workloads.cohort.store import Cohort
from workloads.evaluation.scores import Scores
from workloads.learning import hardware
from workloads.learning.batches import read_ahead
from workloads.learning.crops import Crop, render
from workloads.learning.network import Network, Output
from workloads.learning.sampling import Example
from workloads.learning.world import World


def group_size(side: int, device: torch.device) -> int:
    """Images to score at once: enough to fill a GPU, or few enough to stay in a processor's cache."""
    return max((2**23 if device.type == "cuda" else 2**19) // side**2, 1)


@torch.no_grad()
def infer(network: Network, pixels: Tensor) -> Output:
    """Whole images in full precision, so that an image's result depends on neither its batch nor the device."""
    with _without_tf32():
        return network.eval()(render(pixels))


def score(
    network: Network,
    cohort: Cohort,
    cases: Sequence[Case],
    world: World,
    advance: Callable[[int, int], object] = lambda done, total: None,
) -> Scores | None:
    """Every case exactly once, in order. Only the leader gets them. Every worker calls `advance` equally often."""
    examples, size = [Example(case, Crop(), case.labels) for case in cases], group_size(cohort.image_size, world.device)
    groups = _groups(examples, size)
    own, parts = groups[world.rank :: world.size], list[Scores]()
    batches = zip(own, read_ahead(cohort, own, world.device), strict=True)
    for done in range(0, len(examples), size * world.size):
        advance(done, len(examples))
        part = None
        for group, batch in islice(batches, 1):
            logits, maps, embeddings = infer(network, batch.pixels)
            ids = np.array([example.case.image_id for example in group])
            part = Scores(ids, *(each.cpu().numpy() for each in (logits, maps.half(), embeddings.half())))
        parts += filter(None, world.collect(part))
    return Scores.join(parts) if world.leads else None


@torch.no_grad()
def quick_logits(
    network: Network, cohort: Cohort, examples: Sequence[Example], size: int, world: World, half: bool = False
) -> np.ndarray:
    """Examples x findings in the training's own precision, for validation between epochs."""
    parts = [torch.zeros(0, len(cohort.findings), device=world.device)]
    groups = _groups(world.share(examples), group_size(cohort.image_size, world.device))
    for batch in read_ahead(cohort, groups, world.device, half):
        images = render(batch.pixels, None if size == cohort.image_size else batch.crops, size)
        with hardware.mixed_precision(world.device, one_cell=size <= network.stride):
            parts.append(network.eval()(images).logits)
    return np.concatenate(world.gather(torch.cat(parts).cpu().numpy()))


def _groups(examples: Sequence[Example], size: int) -> list[Sequence[Example]]:
    return [examples[start : start + size] for start in range(0, len(examples), size)]


def _without_tf32() -> AbstractContextManager[None]:
    return torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False)
