"""The network's scores for images, shared out among the workers."""

from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from workloads.cohort.case import Case
from workloads.cohort.store import Cohort
from workloads.evaluation.scores import Scores
from workloads.learning import hardware
from workloads.learning.batches import Source, in_groups, read_ahead, whole_images
from workloads.learning.features import Features
from workloads.learning.network import Ensemble, Network, Output
from workloads.learning.sampling import Example
from workloads.learning.world import World

Advance = Callable[[int, int], object]  # is told the images done, and their total


@torch.no_grad()
def infer(network: Network | Ensemble, pixels: Tensor) -> Output:
    """Whole images in full precision, so that an image's result depends on neither its batch nor the device."""
    with hardware.without_tf32():
        return network.eval()(network.render(pixels))


@torch.no_grad()
def score(
    network: Network | Ensemble,
    cohort: Cohort,
    cases: Sequence[Case],
    world: World,
    advance: Advance = lambda done, total: None,
) -> Scores | None:
    """Every case exactly once, in order. Only the leader gets them. Every worker calls `advance` equally often."""
    if features := Features(network, cohort) if isinstance(network, Network) and network.settings.freeze else None:
        features.compute(cases, world, advance)
    groups = whole_images(cases, cohort, world.device)
    own, parts = groups[world.rank :: world.size], list[Scores]()
    batches = zip(own, read_ahead(cohort, own, world.device, features.fetch if features else None), strict=True)
    for turn in range(0, len(groups), world.size):
        advance(turn * len(groups[0]), len(cases))
        part = None
        for group, batch in islice(batches, 1):
            with hardware.without_tf32():
                output = network(features.unflatten(batch.pixels)) if features else infer(network, batch.pixels)
            ids, arrays = (
                [each.case.image_id for each in group],
                (output.logits, output.maps.half(), output.embeddings.half()),
            )
            part = Scores(np.array(ids), *(each.cpu().numpy() for each in arrays))
        parts += filter(None, world.collect(part))
    return Scores.join(parts) if world.leads else None


@torch.no_grad()
def quick_logits(
    network: Network,
    cohort: Cohort,
    examples: Sequence[Example],
    size: int,
    world: World,
    source: Source | None = None,
    features: Features | None = None,
) -> np.ndarray:
    """Examples x findings in the training's own precision, for validation between epochs."""
    parts = [torch.zeros(0, len(cohort.findings), device=world.device)]
    for batch in read_ahead(cohort, in_groups(world.share(examples), cohort, world.device), world.device, source):
        crops = None if size == cohort.image_size else batch.crops
        given = features.unflatten(batch.pixels) if features else network.render(batch.pixels, crops, size)
        with hardware.mixed_precision(world.device, one_cell=size <= network.description.stride):
            parts.append(network.eval()(given).logits)
    return np.concatenate(world.gather(torch.cat(parts).cpu().numpy()))
