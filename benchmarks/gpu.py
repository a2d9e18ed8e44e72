"""The CUDA tests, and then a table of speeds for ResNet-50 at 1024 px. Needs no Ray, MLflow, weights or data.

python -m benchmarks.gpu
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.throughput import bare, heading, made_cohort, peer, recipe, row, stages
from workloads.learning.world import World


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--device", default="cuda:0", help="cpu tries out this script")
    given = parser.parse_args()
    world = World(device := torch.device(given.device))
    if device.type == "cuda" and not torch.cuda.is_available():
        sys.exit("There is no CUDA device.")
    tests = [sys.executable, "-m", "pytest", "-q", "tests/workloads/learning/test_cuda.py"]
    status = subprocess.run(tests, cwd=Path(__file__).parents[1], check=False).returncode
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cohort = made_cohort(folder, given.size, 10 * given.batch * (given.steps + 10))
        heading(given.backbone, given.size, given.batch, device)
        for mode in ("eager", "compiled") if device.type == "cuda" else ("eager",):
            settings = {"compile": mode == "compiled"}
            (whole,) = stages(cohort, folder, given.backbone, given.batch, **settings)
            patch, _ = stages(cohort, folder, given.backbone, given.batch, **settings, curriculum=True)
            recipe(patch, cohort, world, given.steps, f"patch stage, {mode}")
            recipe(whole, cohort, world, given.steps, f"whole images, {mode}")
            row(f"bare step, {mode}", bare(whole, world, given.steps), device)
        if importlib.util.find_spec("monai"):
            small = made_cohort(folder / "peer", given.size, given.steps * given.batch)
            row("MONAI peer", peer(small, given.backbone, given.batch, device), device)
        else:
            print("| MONAI peer | not installed | | |")
    sys.exit(status)


if __name__ == "__main__":
    main()
