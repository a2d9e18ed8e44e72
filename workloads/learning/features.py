"""A frozen backbone's features: computed once for each image, and kept in the storage for every later head."""

import math
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import torch
from torch import Tensor

from workloads.checksums import checksum
from workloads.cohort import shard
from workloads.cohort.case import Case
from workloads.cohort.store import Cohort
from workloads.errors import Damaged
from workloads.fingerprint import fingerprint
from workloads.learning import hardware
from workloads.learning.batches import read_ahead, whole_images
from workloads.learning.checkpoint import snapshot
from workloads.learning.network import Network
from workloads.learning.stage import METHOD_VERSION, network_settings
from workloads.learning.world import World
from workloads.storage import Location

FOLDER = "features"
SHARD_IMAGES = 64
BYTES_IN_MEMORY = 2**31  # any more are read from the storage at each epoch


@lru_cache(1)
def _memory_for(folder: Location) -> dict[str, np.ndarray]:
    """By image id. It outlives a stage, for the scoring or the trial that this process does next."""
    return {}


class Features:
    def __init__(self, network: Network, cohort: Cohort) -> None:
        weights = checksum(safetensors.torch.save(snapshot(network.backbone.state_dict())))
        key = fingerprint(METHOD_VERSION, weights, network_settings(network.settings) | {"pooling": None})
        self._network, self._cohort, self._folder = network, cohort, cohort.location.parent.parent / FOLDER / key
        self._stored: dict[str, tuple[Location, int]] = {}
        self._in_memory = _memory_for(self._folder)

    def compute(self, cases: Sequence[Case], world: World, advance: Callable[[int, int], object]) -> None:
        """Those that are not yet stored. Every worker calls `advance` equally often."""
        self._list()
        ids = world.gather([case.image_id for case in cases if case.image_id not in self._stored])[0]
        by_id = {case.image_id: case for case in cases}
        missing = [by_id[image_id] for image_id in sorted(set(ids))]
        shards = [missing[start : start + SHARD_IMAGES] for start in range(0, len(missing), SHARD_IMAGES)]
        own = shards[world.rank :: world.size]
        random.SystemRandom().shuffle(own)  # so that runs side by side share the work
        for done in range(0, len(missing), SHARD_IMAGES * world.size):
            advance(done, len(missing))
            if own:
                self._store(own.pop(), world.device)
        world.any(False)
        self._list()

    def fetch(self, case: Case) -> Callable[[], np.ndarray]:
        if (flat := self._in_memory.get(case.image_id)) is None:
            file, row = self._stored[case.image_id]
            try:
                flat = np.frombuffer(shard.read_cell(file, row), np.float16)
            except (OSError, pa.ArrowInvalid) as error:
                raise Damaged(
                    f"Cannot read {file}: {error}. Delete it, and the same command makes it again."
                ) from error
            if len(self._in_memory) * flat.nbytes < BYTES_IN_MEMORY:
                self._in_memory[case.image_id] = flat
        return lambda: flat

    def unflatten(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([math.prod(shape) for shape in self._shapes], 1)
        return [part.unflatten(1, shape).permute(0, 3, 1, 2) for part, shape in zip(parts, self._shapes, strict=True)]

    @cached_property
    def _shapes(self) -> list[list[int]]:
        return (self._folder / "shapes.json").read_json()

    @torch.no_grad()
    def _store(self, cases: Sequence[Case], device: torch.device) -> None:
        if (file := self._folder / f"{fingerprint([case.image_id for case in cases])}.parquet").exists():
            return
        rows = []
        for batch in read_ahead(self._cohort, whole_images(cases, self._cohort, device), device):
            with hardware.without_tf32():
                found = self._network.eval().features(self._network.render(batch.pixels))
            found = [each.permute(0, 2, 3, 1) for each in found]
            rows += [row.tobytes() for row in torch.cat([each.flatten(1) for each in found], 1).cpu().numpy()]
        (self._folder / "shapes.json").write_json([each.shape[1:] for each in found])
        shard.write_shard(file, {case.image_id: row for case, row in zip(cases, rows, strict=True)})

    def _list(self) -> None:
        for file in (self._folder / each.path for each in self._folder.files() if each.path.endswith(".parquet")):
            try:
                with file.reading() as stream:
                    ids = pq.ParquetFile(stream).read(["image_id"], use_threads=False)[0].to_pylist()
            except pa.ArrowInvalid:
                with suppress(OSError):
                    file.delete()  # it is damaged, and is made again
                continue
            self._stored |= {image_id: (file, row) for row, image_id in enumerate(ids)}
