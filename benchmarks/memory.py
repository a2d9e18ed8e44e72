"""Peak memory of training, with ten times the images and with ten times the epochs.

python -m benchmarks.memory

The network is tiny, so that anything kept for each image or epoch stands out.
"""

import argparse
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

from benchmarks.throughput import made_cohort, stages
from workloads.learning.loop import train_stage
from workloads.learning.world import World


def peak_mib(size: int, images: int, epochs: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        cohort = made_cohort(Path(name), size, images)
        whole = {"epochs": epochs, "learning_rate": 3e-4, "batch_size": 32}
        (stage,) = stages(cohort, Path(name), "test_resnet", 32, whole=whole)
        train_stage(stage, cohort, World(torch.device("cpu")))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--images", type=int, default=1000)
    given = parser.parse_args()
    print("| images | epochs | MiB of pixels read | peak MiB |\n|---|---|---|---|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for images, epochs in (given.images, 1), (10 * given.images, 1), (given.images, 10):
            peak = fresh.submit(peak_mib, given.size, images, epochs).result()
            print(f"| {images:,} | {epochs} | {images * epochs * 2 * given.size**2 / 2**20:,.0f} | {peak:,.0f} |")


if __name__ == "__main__":
    main()
