"""Score batches of files on Ray Data, with an actor on each GPU, or else on each node's cores."""

import logging
import pickle
from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import cached_property
from math import ceil
from typing import TYPE_CHECKING

from orchestrator.cluster import runtime
from orchestrator.cluster.resources import Node, Workers, cluster_nodes, fit_workers
from workloads.cohort.sources import Source
from workloads.errors import CxrError, InputError
from workloads.learning.model import SavedModel
from workloads.prediction.folder import OutFolder, Row

if TYPE_CHECKING:
    from workloads.prediction.scorer import Scorer

MAX_BATCH_FILES = 128
BATCHES_A_WORKER = 4  # at least, so that the workers finish together


def score_on_ray(model: SavedModel, sources: Sequence[Source], out: OutFolder) -> Generator[Row, None, None]:
    """Ray runs a batch again if its actor dies."""
    runtime.connect()
    import ray.data

    workers = plan_actors(cluster_nodes(), len(sources))
    size = min(MAX_BATCH_FILES, ceil(len(sources) / (workers.count * BATCHES_A_WORKER)))
    # Rows are pickles, which spares Ray from guessing Arrow types and keeps paths out of its logs.
    batches = [{"work": pickle.dumps(sources[start : start + size])} for start in range(0, len(sources), size)]
    # The model's folder may be on this node alone, but every node has to reach the output folder anyway.
    shared = replace(model, folder=out.own / ".weights")
    shared.weights.write_bytes(model.weights.read_bytes())
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    scored = ray.data.from_items(batches, override_num_blocks=len(batches)).map(
        Actor,
        fn_constructor_args=(shared, out, "cuda" if workers.gpu else "cpu"),
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers.count),
        num_cpus=workers.cpus,
        num_gpus=int(workers.gpu),
    )
    try:
        for batch in scored.iter_rows():
            if isinstance(rows := pickle.loads(batch["done"]), Exception):
                raise rows
            yield from rows
    finally:
        shared.folder.delete()


def plan_actors(nodes: Sequence[Node], files: int) -> Workers:
    """One for each GPU. Without GPUs, actors the size of the smallest node, so that every node takes part."""
    if any(node.gpus for node in nodes):
        return fit_workers(min(sum(node.gpus for node in nodes), files), nodes)
    sizes = [node.cpus for node in nodes if node.cpus]
    actor = Workers(1, min(sizes, default=1), gpu=False)  # an autoscaling cluster may have no worker yet
    return replace(actor, count=min(max(actor.room(nodes), 1), files))


class Actor:
    """Its faults travel as results, since Ray would bury their messages in a traceback or try again for ever."""

    def __init__(self, model: SavedModel, out: OutFolder, device: str) -> None:
        self._model, self._out, self._device = model, out, device

    @cached_property
    def _scorer(self) -> "Scorer":
        from workloads.prediction.scorer import Scorer

        return Scorer(self._model, self._out, self._device)

    def __call__(self, batch: dict[str, bytes]) -> dict[str, bytes]:
        try:
            return {"done": pickle.dumps(self._rows(pickle.loads(batch["work"])))}
        except (CxrError, OSError, MemoryError) as error:
            return {"done": pickle.dumps(error)}

    def _rows(self, sources: Sequence[Source]) -> list[Row]:
        for needed, place in (self._model.weights, self._out.root), (sources[0].location.parent,) * 2:
            if not needed.exists():
                raise InputError(
                    f"A node of the Ray cluster cannot see {place}. Use a shared folder or s3://, or give --no-ray."
                )
        return list(self._scorer.rows(sources))
