"""Fit the picture check's network, and write it into the package. It takes about ten minutes on one core.

    python -m benchmarks.fit_picture_check IMAGES

IMAGES is a folder of ChestX-ray14's frontals (Wang et al. 2017, NIH Clinical Center) under NIH's own names, which
begin with the patient's number. Every fifth patient is held out, for choosing the threshold.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from numpy.random import Generator
from torch import nn

from benchmarks import drawn_pictures as drawn
from workloads.cohort.radiograph import content
from workloads.cohort.radiograph.read import decode
from workloads.phantom.cohort import plan_exams
from workloads.phantom.exposure import expose

BATCH = 64
PHANTOMS, DRAWINGS = 300, 8000
LATERAL, NO_CHEST = 8, 9
# The share of a batch: upright frontals, other frontals, laterals, and pictures that are no chest.
SHARES = (0.36, 0.22, 0.22, 0.2)


def is_held_out(file: Path) -> bool:
    return int(file.name[:8]) % 5 == 0


def small(pixels: np.ndarray) -> np.ndarray:
    picture = cv2.resize(pixels.astype(np.float32), (drawn.SIDE, drawn.SIDE), interpolation=cv2.INTER_AREA)
    return (picture - picture.min()) / (np.ptp(picture) + 1e-6)


def sicker(rng: Generator, frontal: np.ndarray) -> np.ndarray:
    """With one lung or both filled from below, up to a white-out."""
    u = rng.uniform
    lungs = [drawn.ellipse(x, 0.5, 0.22, 0.42, 0.3) for x in (0.3, 0.7)]
    both = rng.random() < 0.3
    region = np.maximum(*lungs) * u(0.3, 0.75) if both else lungs[rng.integers(2)] * u(0.6, 1)
    fluid = region * drawn.step(drawn.Y - u(-0.1, 0.55), u(0.03, 0.2))
    return frontal + fluid * np.maximum(np.percentile(frontal, u(65, 90)) - frontal, 0)


def photographed(rng: Generator, picture: np.ndarray) -> np.ndarray:
    """As another machine might frame and process it. Every class gets the same, so none is known by this."""
    u, side = rng.uniform, content.SIDE
    if rng.random() < 0.25:  # a longer plate, which shows more of the belly
        picture = drawn.remapped(picture, drawn.X, np.minimum(drawn.Y * u(1, 1.3), 0.85 + 0.15 * drawn.Y))
    scale = np.exp(rng.normal(0, 0.11) + rng.normal(0, 0.07, 2)) * [rng.choice([-1, 1]), 1]
    move = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 6), 1)
    move[:, :2] *= scale[:, None]
    move[:, 2] = drawn.SIDE * (0.5 + rng.normal(0, 0.045, 2) - move[:, :2].sum(axis=1) / 2)
    border = rng.choice([cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE])
    picture = cv2.warpAffine(picture, move, picture.shape, borderMode=int(border))
    if rng.random() < 0.2:  # letterboxed, or collimated far inside the plate
        margins = rng.integers(0, 30, 2) * rng.integers(0, 2, 2)
        picture = cv2.copyMakeBorder(picture, *np.repeat(margins, 2).tolist(), cv2.BORDER_CONSTANT, value=u() ** 5)
    picture = cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA).clip(0, 1)
    curve = np.cumsum(np.exp(rng.normal(0, 0.55, 6)))
    picture = np.interp(picture, np.linspace(0, 1, 7), [0, *curve / curve[-1]]).astype(np.float32)
    if rng.random() < 0.5:
        picture += u(-0.3, 1.5) * (picture - cv2.GaussianBlur(picture, (0, 0), u(0.7, 4)))
    picture = (picture * np.linspace(*u(0.8, 1.1, 2), side, dtype=np.float32)[:, None]).clip(0, 1)
    for _ in range(rng.poisson(0.8)):  # collimator edges
        np.rot90(picture, rng.integers(4))[: rng.integers(1, 9)] = rng.choice([0, 0, 1, u()])
    for _ in range(rng.poisson(0.8)):  # labels, devices and covered names
        x, y, width, height = *rng.integers(0, side, 2), rng.integers(2, 16), rng.integers(1, 8)
        picture[y : y + height, x : x + width] = rng.integers(2)
    return picture + 0.08 * u() ** 4 * rng.standard_normal(picture.shape, np.float32)


def example(rng: Generator, pools: dict[str, list[np.ndarray]]) -> tuple[np.ndarray, int]:
    def draw(name: str) -> np.ndarray:
        return pools[name][rng.integers(len(pools[name]))]

    kind = rng.choice(len(SHARES), p=SHARES)
    if kind < 2:
        picture = draw("phantom" if rng.random() < 0.08 else "frontal")
        picture = sicker(rng, picture).astype(np.float32) if rng.random() < 0.12 else picture
        label = pose = int(rng.integers(1, 8)) if kind else 0
    else:
        picture, label = (draw("lateral"), LATERAL) if kind == 2 else (draw("no chest"), NO_CHEST)
        pose = int(rng.integers(8)) if rng.random() < (0.2 if kind == 2 else 0.5) else 0
    picture = np.ascontiguousarray(np.rot90(photographed(rng, picture), -pose))
    return content.channels(1 - picture if pose >= 4 else picture), label


def network() -> nn.Sequential:
    layers: list[nn.Module] = []
    widths = (2, 16, 32, 32, 48, 48, 64)
    for before, after, stride in zip(widths, widths[1:], (2, 2, 1, 2, 1, 2), strict=False):
        layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
    flat = widths[-1] * (content.SIDE // 16) ** 2
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(flat, 48), nn.ReLU(), nn.Linear(48, len(content.CLASSES)))


def fit(frontals: list[np.ndarray], steps: int) -> nn.Sequential:
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    pools = {"frontal": frontals, "phantom": [small(expose(exam, 1, 128)[0]) for exam in plan_exams(PHANTOMS, 1)]}
    for name, draw in ("lateral", drawn.lateral), ("no chest", drawn.no_chest):
        pools[name] = [small(draw(rng, frontals[i]).clip(-1, None)) for i in rng.integers(len(frontals), size=DRAWINGS)]
    model = network().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=steps, pct_start=0.1)
    for number in range(steps):
        pictures, labels = zip(*(example(rng, pools) for _ in range(BATCH)), strict=True)
        logits = model(torch.from_numpy(np.stack(pictures)).contiguous(memory_format=torch.channels_last))
        loss = nn.functional.cross_entropy(logits, torch.tensor(labels), label_smoothing=0.01)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if number % 250 == 0:
            print(f"step {number}: loss {loss.item():.3f}", flush=True)
    return model.to(memory_format=torch.contiguous_format).eval()


def write(model: nn.Sequential, file: Path) -> None:
    given = (torch.zeros(1, 2, content.SIDE, content.SIDE),)
    graph = torch.onnx.export(nn.Sequential(model, nn.Softmax(1)).eval(), given, verbose=False).model_proto
    for part in (graph.graph, *graph.graph.node, *graph.graph.value_info, *graph.graph.input, *graph.graph.output):
        del part.metadata_props[:]  # stack traces, with this machine's paths
    graph.doc_string = "Fitted to a phantom, drawings, and ChestX-ray14 (Wang et al. 2017, NIH Clinical Center)."
    onnx.save(graph, file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("--steps", type=int, default=5000)
    arguments = parser.parse_args()
    files = [file for file in sorted(arguments.images.iterdir()) if not is_held_out(file)]
    frontals = [small(decode(file.read_bytes()).pixels) for file in files]
    write(fit(frontals, arguments.steps), Path(content.__file__).with_name(content.NETWORK))


if __name__ == "__main__":
    main()
