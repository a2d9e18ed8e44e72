"""A stage's whole state as one safetensors file: replaced at once, and read without unpickling anything."""

import json
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from workloads.checksums import CHECKSUMS, checksum
from workloads.errors import Damaged, require_format
from workloads.evaluation.history import History
from workloads.learning.stage import Stage

FORMAT_VERSION = 1

Tensors = dict[str, Tensor]


@dataclass
class EpochTotals:
    """The epoch under way."""

    steps: int = 0
    loss: float = 0.0  # summed over the steps
    seconds: float = 0.0
    waited: float = 0.0  # for data


@dataclass
class State:
    history: History
    totals: EpochTotals = field(default_factory=EpochTotals)
    learner: Tensors = field(default_factory=dict)  # as of the last checkpoint
    best: Tensors = field(default_factory=dict)  # the weights of `history.best_epoch`


def load_state(stage: Stage) -> State | None:
    if not stage.checkpoint.exists():
        return None
    try:
        tensors = safetensors.torch.load(stage.checkpoint.read_bytes())
    except safetensors.SafetensorError as error:
        raise Damaged(f"{stage.checkpoint} is damaged. The same command starts that stage again.") from error
    notes = json.loads(tensors.pop("notes").numpy().tobytes())
    require_format(notes["format_version"], FORMAT_VERSION, stage.checkpoint)
    return State(
        History.parse(notes["history"]),
        EpochTotals(**notes["tally"]),
        part(tensors, "learner"),
        part(tensors, "best"),
    )


class Saver:
    """Writes in the background, so that training waits for no disk. Behind a slow upload, only the newest is kept."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._writes: list[Future[None]] = []  # the last is a checkpoint's
        self.saved_epochs, self.saved_time = 0, 0.0  # of the last checkpoint that is in the storage

    def save(self, state: State, validation_logits: np.ndarray | None = None) -> None:
        if self._writes and self._writes[-1].cancel():
            self._writes.pop()
        while self._writes and self._writes[0].done():
            self._writes.pop(0).result()
        if validation_logits is not None:
            epoch = len(state.history.epochs)
            self._writes.append(self._thread.submit(self._stage.save_logits, epoch, validation_logits))
        notes = {
            "format_version": FORMAT_VERSION,
            "history": asdict(state.history),
            "tally": asdict(state.totals),
        }
        tensors = named("learner", state.learner) | named("best", state.best)
        self._writes.append(self._thread.submit(self._write, tensors, notes, list(self._writes)))

    def finish(self, state: State, network: Tensors) -> None:
        """`network` gives the tensors that the state lacks, such as a frozen backbone's."""
        self.wait()
        self._stage.history_file.write_json(asdict(state.history))  # a kill may have come just before this
        weights = safetensors.torch.save(snapshot(network | state.best))
        (self._stage.folder / CHECKSUMS).write_json({self._stage.weights.name: checksum(weights)})
        self._stage.weights.write_bytes(weights)
        self.saved_epochs, self.saved_time = len(state.history.epochs), time.time()
        self._stage.checkpoint.delete()

    def wait(self) -> None:
        for write in self._writes:
            write.result()

    def _write(self, tensors: Tensors, notes: dict[str, Any], earlier: list[Future[None]]) -> None:
        for write in earlier:  # no checkpoint may hold an epoch whose validation scores were not written
            write.result()
        tensors["notes"] = torch.frombuffer(bytearray(json.dumps(notes).encode()), dtype=torch.uint8)
        self._stage.checkpoint.write_bytes(safetensors.torch.save(tensors))
        # Only now, so that no epoch is shown which a resume would run again.
        self._stage.history_file.write_json(notes["history"])
        self.saved_epochs, self.saved_time = len(notes["history"]["epochs"]), time.time()


def snapshot(tensors: Tensors) -> Tensors:
    """Copies that later steps cannot change, in the plain layout that safetensors needs."""
    return {name: t.detach().to("cpu", memory_format=torch.contiguous_format, copy=True) for name, t in tensors.items()}


def named(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def part(tensors: Tensors, prefix: str) -> Tensors:
    """The reverse of `named`."""
    return {name.partition("/")[2]: tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}/")}
