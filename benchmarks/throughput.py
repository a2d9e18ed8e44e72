"""Training speed: the product's loop beside the bare step that bounds it, and beside the peer.

python -m benchmarks.throughput --backbone resnet18 --size 256
python -m benchmarks.throughput --backbone resnet50 --size 1024 --batch 2 --steps 5 --no-peer
"""

import argparse
import os
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from workloads.cohort import shard
from workloads.cohort.case import Case, Lesion
from workloads.cohort.store import Address, Cohort
from workloads.errors import Stopped
from workloads.learning import hardware
from workloads.learning.learner import Learner
from workloads.learning.loop import STEPS_BETWEEN_CHECKS, Progress, train_stage
from workloads.learning.recipe import RECIPES, LossSettings, ModelSettings, TrainSettings
from workloads.learning.stage import Stage, plan_stages
from workloads.learning.world import World
from workloads.storage import Location

FINDINGS = tuple("abcde")
PICTURES = 64  # to a shard. Cases may share them, but each is read and decoded every time


@dataclass(frozen=True)
class Speed:
    images_per_second: float
    data_wait: float | None = None


def made_cohort(folder: Path | str, size: int, images: int, shards: int = 1) -> Cohort:
    """Twelve-bit noise, which is as hard to decode as a radiograph. A sixth have a lesion, and half are healthy."""
    random, storage = np.random.default_rng(0), Location.of(folder)
    pictures = {str(i): random.normal(2000, 12, (size, size)).astype(np.uint16) for i in range(PICTURES)}
    halves = {i: shard.encode(shard.halve(each)) for i, each in pictures.items() if size >= shard.HALVED_FROM}
    cells = {i: shard.encode(each) for i, each in pictures.items()}
    for number in range(shards):
        shard.write_shard(storage / f"{number}.parquet", cells, halves)
    cases = []
    for i in range(images + 2):
        labels = tuple(i % 6 == 0 if column == 0 else i % 12 == 1 + column for column in range(5))
        lesions = (Lesion("a", 0.3, 0.4, 0.45, 0.5),) if labels[0] else ()
        cases.append(Case(f"{i:06}", str(i), "made", "train" if i < images else "validation", labels, lesions))
    addresses = {
        case.image_id: Address(f"{i // PICTURES % shards}.parquet", i % PICTURES) for i, case in enumerate(cases)
    }
    return Cohort.draft(storage, cases, addresses, findings=FINDINGS, centres=["made"], image_size=size)


def stages(cohort: Cohort, folder: Path, backbone: str, batch: int, **train: object) -> list[Stage]:
    recipe = RECIPES["default"]
    schedules = {name: recipe["train"][name] | {"batch_size": batch} for name in ("patch", "whole")}
    model = ModelSettings(**recipe["model"], backbone=backbone, weights="none", image_size=cohort.image_size)
    settings = TrainSettings(**recipe["train"] | schedules | {"curriculum": False} | train)
    root = Location.of(tempfile.mkdtemp(dir=folder))
    return plan_stages(cohort, model, settings, LossSettings(**recipe["loss"]), seed=0, pretrained=None, root=root)


def sides(stage: Stage) -> Counter[int]:
    """How many epochs the recipe spends at each."""
    return Counter(stage.side(epoch + 1) for epoch in range(stage.schedule.epochs))


def product(stage: Stage, cohort: Cohort, world: World, steps: int, side: int) -> Speed:
    """The real loop at one of its sides, timed between two of its own progress reports after a warm-up."""
    marks: list[tuple[float, Progress]] = []
    stage = replace(stage, folder=stage.folder / f"{side}-{world.size}")
    object.__setattr__(stage, "side", lambda epoch: side)

    def listen(progress: Progress) -> bool:
        marks.append((time.perf_counter(), progress))
        return progress.step >= STEPS_BETWEEN_CHECKS + steps

    with suppress(Stopped):
        train_stage(stage, cohort, world, listen)
    (began, first), (ended, last) = marks[1], marks[-1]
    batch = stage.schedule.batch_size
    waited = [each.data_wait * each.step * batch / each.images_per_second for each in (first, last)]
    return Speed((last.step - first.step) * batch / (ended - began), (waited[1] - waited[0]) / (ended - began))


def recipe(stage: Stage, cohort: Cohort, world: World, steps: int, name: str) -> None:
    """A row for each side that the stage trains at, and one for the stage as a whole."""
    seconds = 0.0
    for side, epochs in sides(stage).items():
        row(f"{name}, {side} px", speed := product(stage, cohort, world, steps, side), world.device)
        seconds += epochs / speed.images_per_second
    if len(sides(stage)) > 1:
        row(f"{name}, all epochs", Speed(stage.schedule.epochs / seconds), world.device)


def bare(stage: Stage, world: World, steps: int) -> Speed:
    """Forward, backward and update of the same network in the same passes, on a tensor already on the device."""
    hardware.prepare(world.device)
    learner = Learner(stage, FINDINGS, world, steps)
    network, passes = learner.training_network(), learner.passes(range(stage.schedule.batch_size))
    forward = torch.compile(network) if stage.train.compile is True else network
    optimiser = torch.optim.AdamW([each for each in network.parameters() if each.requires_grad], 1e-5, fused=True)
    images = torch.randn(max(map(len, passes)), 1, *[stage.model.image_size] * 2, device=world.device)

    def step() -> torch.Tensor:
        for each in passes:
            with hardware.mixed_precision(world.device):
                loss = forward(images[: len(each)]).logits.square().mean()
            loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss

    return Speed(steps * stage.schedule.batch_size / _seconds(step, steps))


def peer(cohort: Cohort, backbone: str, batch: int, device: torch.device) -> Speed:
    """The second of two epochs."""
    from benchmarks.peer import train_peer

    *_, last = train_peer(cohort, backbone, None, 2, device, batch)
    return Speed(last.images / last.seconds)


def one_core_worker(rank: int, size: int, stage: Stage, cohort: Cohort, steps: int, meeting: Path) -> None:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", meeting.as_uri(), rank=rank, world_size=size)
    world = World(torch.device("cpu"), rank, size, size)
    speed = product(stage, cohort, world, steps, cohort.image_size)
    if world.leads:
        row(f"product, {size} x one-core worker", speed, world.device)
    torch.distributed.destroy_process_group()


def _seconds(step: Callable[[], torch.Tensor], steps: int) -> float:
    for count in 2, steps:  # the first two warm up
        began = time.perf_counter()
        [step() for _ in range(count)][-1].item()
    return time.perf_counter() - began


def row(name: str, speed: Speed, device: torch.device) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    if device.type == "cuda":
        peak = torch.cuda.max_memory_allocated() / 2**30
        torch.cuda.reset_peak_memory_stats()
    wait = "" if speed.data_wait is None else f"{speed.data_wait:.2%}"
    print(f"| {name} | {speed.images_per_second:.2f} | {wait} | {peak:.1f} |", flush=True)


def heading(backbone: str, size: int, batch: int, device: torch.device) -> None:
    print(f"{backbone}, {size} px, batch {batch}, {hardware.describe(device)}, {torch.get_num_threads()} threads\n")
    print("| what | images/s | data wait | peak GiB |\n|---|---|---|---|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--scaling", action="store_true", help="also one and two workers of one core each")
    given, world = parser.parse_args(), World(torch.device("cpu"))
    with tempfile.TemporaryDirectory() as name:
        cohort = made_cohort(Path(name), given.size, 100 * given.batch)
        (stage,) = stages(cohort, Path(name), given.backbone, given.batch)
        heading(given.backbone, given.size, given.batch, world.device)
        if not given.no_peer:  # first, since the product changes the process's memory allocator
            small = made_cohort(Path(name, "peer"), given.size, given.steps // 2 * given.batch)
            row("MONAI peer", peer(small, given.backbone, given.batch, world.device), world.device)
        row("bare step", bare(stage, world, given.steps), world.device)
        recipe(stage, cohort, world, given.steps, "product")
        for size in (1, 2) if given.scaling else ():
            (stage,) = stages(cohort, Path(name), given.backbone, given.batch)
            arguments = size, stage, cohort, given.steps, Path(name, f"meeting{size}")
            torch.multiprocessing.spawn(one_core_worker, arguments, size)


if __name__ == "__main__":
    main()
