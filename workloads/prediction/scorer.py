"""Score files on all the cores that this process has, with or without a GPU.

Each thread takes a group of files the whole way, so no core waits for another, as PyTorch's own threads do at every
layer. It decodes in a child process of its own, which a bad file can crash at no cost to the others.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from math import ceil

import torch

from workloads.cohort.isolation import Child, share_out
from workloads.cohort.radiograph import Rejected
from workloads.cohort.sources import Source
from workloads.learning import hardware
from workloads.learning.batches import group_size
from workloads.learning.model import SavedModel
from workloads.prediction.folder import OutFolder, Row
from workloads.prediction.outputs import outputs
from workloads.prediction.predictor import Predictor
from workloads.prediction.reading import Read, read
from workloads.prediction.table import Prediction

MAX_THREADS = 16  # each holds a group's activations; further cores go to PyTorch
MAX_GROUP = 16  # images, which may be held at full size


class Scorer:
    def __init__(self, model: SavedModel, out: OutFolder, device: str | None = None) -> None:
        self._predictor, self._out = Predictor(model, device), out
        self._cores = torch.get_num_threads()
        self._children = [Child() for _ in range(min(self._cores, MAX_THREADS))]
        hardware.prepare(self._predictor.device)

    def rows(self, sources: Sequence[Source]) -> Iterator[Row]:
        """A row for each source, yielded once its outputs are written."""
        fitting = group_size(self._predictor.model.network.image_size, self._predictor.device)
        size = min(fitting, MAX_GROUP, ceil(len(sources) / len(self._children)))
        groups = [sources[start : start + size] for start in range(0, len(sources), size)]
        children = self._children[: len(groups)]
        torch.set_num_threads(self._cores // len(children))  # which each new thread takes over
        try:
            with closing(share_out(children, self._score, groups)) as scored:
                for rows in scored:
                    yield from rows
        finally:
            torch.set_num_threads(self._cores)

    def close(self) -> None:
        for child in self._children:
            child.close()

    def _score(self, child: Child, group: Sequence[Source]) -> list[Row]:
        network = self._predictor.model.network
        rows, images = [], {}
        for source in group:
            try:
                images[source] = child.call(read, source, network, self._out.options_for(source), self._out.wanted)
            except Rejected as rejected:
                rows.append(Row(source, reason=rejected.reason))
        if images:
            squares, headers = zip(*((image.square, image.header) for image in images.values()), strict=True)
            rows += map(self._written, images, images.values(), self._predictor.predict_squares(squares, headers))
        return rows

    def _written(self, source: Source, image: Read, prediction: Prediction) -> Row:
        names = []
        for name, content in outputs(image, prediction, self._out.wanted, self._out.model):
            (self._out.own / source.own_name / name).write_bytes(content)
            names.append(name)
        return Row(source, prediction.cells(), files=names)
