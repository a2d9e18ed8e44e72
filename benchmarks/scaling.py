"""Expected step time on 1 to 32 GPUs. It is calculated, and needs no GPU.

    python -m benchmarks.scaling

One real training step is traced as one worker of a group whose collectives do nothing. The calls and bytes that it
sends are then priced as ring all-reduces, with the assumptions below.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
from torch import distributed
from torch.testing._internal.distributed.fake_pg import FakeStore

from benchmarks.throughput import FINDINGS, made_cohort, stages
from workloads.learning.batches import read_ahead
from workloads.learning.learner import Learner
from workloads.learning.sampling import Sampler
from workloads.learning.world import World

IMAGES_A_SECOND = 250  # of one H100, for ResNet-50 at 1024 px
LAUNCHING = 0.02  # seconds that the processor needs to launch a step's kernels
BACKWARD_SHARE = 2 / 3  # of a step, during which gradients are already on their way
GPUS_A_NODE = 8
LINKS = {False: (20e-6, 200e9), True: (100e-6, 12.5e9)}  # seconds a call and bytes a second: NVLink; 100 Gbit/s


def traced(folder: Path, gpus: int, batch_size: int) -> list[int]:
    """Each collective's bytes. They do not depend on the image size, so the images are small."""
    cohort = made_cohort(folder, 64, batch_size)
    (stage,) = stages(cohort, folder, "resnet50", batch_size, images_per_pass=32)
    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=gpus)
    learner = Learner(replace(stage, previous=None), FINDINGS, World(torch.device("cpu"), size=gpus), 1)
    batch = Sampler(stage, cohort).batches(1)[0]
    sent: list[int] = []

    def send(state: None, bucket: distributed.GradBucket) -> torch.futures.Future[torch.Tensor]:
        sent.append(bucket.buffer().nbytes)
        (done := torch.futures.Future[torch.Tensor]()).set_result(bucket.buffer())
        return done

    learner._ddp.register_comm_hook(None, send)
    with mock.patch.object(distributed, "all_reduce", lambda values: sent.append(values.nbytes)):
        for _ in range(3):  # DDP settles on its buckets in the second step
            sent.clear()
            with torch.profiler.profile() as trace:
                learner.step(batch, read_ahead(cohort, learner.passes(batch), torch.device("cpu")), 64, 0)
    distributed.destroy_process_group()
    return sent + [0 for event in trace.events() if event.name == "c10d::broadcast_"]  # batch norm's small buffers


def seconds(gpus: int, batch_size: int, sent: list[int]) -> float:
    latency, bandwidth = LINKS[across := gpus > GPUS_A_NODE]
    computing = max(batch_size / gpus / IMAGES_A_SECOND, LAUNCHING)
    gradients = [size / (2 if across else 1) for size in sent if size > 2**20]
    sending = sum(latency + 2 * (gpus - 1) / gpus * size / bandwidth for size in gradients)
    return computing + max(sending - BACKWARD_SHARE * computing, 0) + latency * (len(sent) - len(gradients))


def main() -> None:
    print("| GPUs | batch | collectives | MB | ms a step | images/s |\n|--:|--:|--:|--:|--:|--:|")
    for gpus, batch in (1, 32), (2, 32), (4, 32), (8, 32), (16, 32), (8, 128), (16, 128), (32, 256):
        with tempfile.TemporaryDirectory() as name:
            sent = traced(Path(name), gpus, batch) if gpus > 1 else []
        step, megabytes = seconds(gpus, batch, sent), sum(sent) / 1e6 / (2 if gpus > GPUS_A_NODE else 1)
        print(
            f"| {gpus} | {batch} | {len(sent)} | {megabytes:.0f} | {1000 * step:.0f} | {batch / step:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
