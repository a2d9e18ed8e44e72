"""What the picture check refuses, of a study's frontals as they are, turned and inverted, and of a folder of laterals.

python -m benchmarks.picture_check study.yaml LATERALS
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.fit_picture_check import is_held_out
from orchestrator.study import load_study
from workloads.cohort.radiograph.content import CLASSES, doubt
from workloads.cohort.radiograph.read import decode
from workloads.phantom.cohort import plan_exams
from workloads.phantom.exposure import expose


def share(name: str, count: int, total: int) -> None:
    print(f"{name}: {count:,} of {total:,} ({count / total:.2%})")


def frontals(name: str, pictures: list[np.ndarray]) -> None:
    """Each picture is also given one of the seven wrong poses."""
    share(f"{name}, refused", sum(doubt(pixels) is not None for pixels in pictures), len(pictures))
    refused = right = 0
    for number, pixels in enumerate(pictures):
        pose = 1 + number % 7
        reason = doubt(np.ascontiguousarray(np.rot90(pixels.max() - pixels if pose >= 4 else pixels, -pose)))
        refused, right = refused + (reason is not None), right + (reason == CLASSES[pose])
    share(f"{name}, turned or negative, refused", refused, len(pictures))
    share(f"{name}, turned or negative, with the right reason", right, len(pictures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", type=Path, help="`cxr ingest` gives its refusals by finding")
    parser.add_argument("laterals", type=Path)
    arguments = parser.parse_args()
    for name, centre in load_study(arguments.study).centres.items():
        files = sorted(Path(centre.images.path).iterdir())
        frontals(name, [decode(file.read_bytes()).pixels for file in files])
        if name == "NIH":
            frontals("NIH's held-out patients", [decode(f.read_bytes()).pixels for f in files if is_held_out(f)])
    frontals("phantom", [(4095 * expose(exam, 0, 320)[0]).astype(np.uint16) for exam in plan_exams(1000, 0)])
    reasons = Counter(doubt(decode(file.read_bytes()).pixels) for file in arguments.laterals.iterdir())
    share("laterals, refused", reasons.total() - reasons[None], reasons.total())
    print(*(f"  {count}: {reason}" for reason, count in reasons.most_common() if reason), sep="\n")
    large, start = np.random.default_rng(0).integers(0, 4096, (3000, 2500), np.uint16), time.process_time()
    for _ in range(200):
        doubt(large)
    print(f"{(time.process_time() - start) * 1000 / 200:.2f} ms for a picture of 3000 x 2500")


if __name__ == "__main__":
    main()
