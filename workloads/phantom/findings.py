"""The five findings. Each alters one lung of a chest, and returns the pixels that its lesion covers."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from workloads.phantom.anatomy import LEFT, RIGHT, Chest, Lung
from workloads.phantom.canvas import ellipse, smooth, tree

NODULE_DIAMETERS_MM = [(5, 11), (35, 44), (56, 60)]  # clear of 3 and 5 cm at any patient's scale
OPAQUE_MM = 35  # a smaller nodule is fainter, in proportion


class Box(NamedTuple):
    """A lesion's bounds in the image's pixels."""

    finding: str
    x: int
    y: int
    width: int
    height: int


def add_findings(rng: np.random.Generator, chest: Chest, findings: tuple[str, ...], nodule_size: int = 1) -> list[Box]:
    """Draw at most two findings, in different lungs so that neither hides the other.

    `nodule_size` is a place in NODULE_DIAMETERS_MM.
    """
    draw = FINDINGS | {"nodule": partial(_nodule, size=nodule_size)}
    if len(findings) == 1 and rng.random() < BILATERAL.get(findings[0], 0):
        findings *= 2
    boxes = []
    for finding, side in zip(findings, rng.permutation([RIGHT, LEFT]), strict=False):
        lesion = draw[finding](rng, chest, chest.lungs[side])
        boxes.append(Box(finding, *cv2.boundingRect(lesion.astype(np.uint8))))
    return boxes


def _nodule(rng: np.random.Generator, chest: Chest, lung: Lung, size: int = 1) -> np.ndarray:
    """A sharp, round, slightly lobed ball."""
    radius = rng.uniform(*NODULE_DIAMETERS_MM[size]) / 2
    lowest = lung.dome - 50 if lung.side == RIGHT else 135  # above the heart
    centre = lung.across(rng.uniform(45 + radius, lowest), 0.63 + rng.uniform(-1, 1) * (34 - radius) / 150)
    lobes = 1 + 0.04 * np.sin(np.linspace(0, 2 * np.pi, 32) * rng.integers(3, 6) + rng.uniform(0, 6))
    ball = chest.canvas.fill([ellipse(centre, radius * lobes[:, None])])
    thickness = ball * (0.45 + 0.55 * chest.canvas.blur(ball, radius / 3))
    opacity = min(2 * radius / OPAQUE_MM, 1)
    chest.markings *= 1 - 0.7 * opacity * ball
    chest.air -= rng.uniform(0.88, 1) * opacity * thickness
    return ball >= ball.max() / 2


def _consolidation(rng: np.random.Generator, chest: Chest, lung: Lung) -> np.ndarray:
    """A fluffy cloud that hides the vessels, and through which the bronchi show dark."""
    canvas = chest.canvas
    centre = lung.across(rng.uniform(70, lung.dome - 50 if lung.side == RIGHT else 140), rng.uniform(0.6, 0.7))
    core = canvas.fill([ellipse(centre, rng.uniform((36, 36), (48, 54)))], soft=13)
    fluff = 0.16 * canvas.mottle(rng, 15) + 0.1 * canvas.mottle(rng, 6)
    cloud = np.clip(1.35 * core * (1 + fluff) - 0.2, 0, 1) * chest.field
    outwards = centre - lung.hilum
    angle = np.arctan2(outwards[1], outwards[0])
    root = centre - 36 * outwards / np.linalg.norm(outwards)
    branches = tree(rng, root, angle + np.array([-0.4, 0.4]), (26, 22, 16))
    bronchi = np.maximum.reduce([canvas.stroke(*pair) for pair in zip(branches, (3, 2.2, 1.2), strict=True)])
    chest.markings *= 1 - cloud
    chest.air *= 1 - rng.uniform(0.88, 1) * cloud * (1 - 0.48 * canvas.blur(bronchi, 1.1))
    return cloud > 0.25


def _interstitial_opacity(rng: np.random.Generator, chest: Chest, lung: Lung) -> np.ndarray:
    """A net of thickened septa, from the base up through most of the lung."""
    canvas = chest.canvas
    zone = ellipse((lung.side * 95, lung.dome - 30), (75, rng.uniform(125, 175)))
    extent = canvas.fill([zone], soft=10) * canvas.fill([lung.outline]) * chest.field
    # Smooth noise crosses zero along closed, winding lines.
    coarse, fine = (np.clip(1 - np.abs(canvas.mottle(rng, grain)) / 0.6, 0, 1) for grain in (8, 5))
    septa = (0.7 * coarse + 0.45 * fine) * (1 + 0.22 * canvas.mottle(rng, 7))
    chest.air *= 1 - extent * rng.uniform(0.68, 0.82) * septa
    return extent > 0.4


def _pleural_effusion(rng: np.random.Generator, chest: Chest, lung: Lung) -> np.ndarray:
    """Fluid that hides the dome, fills the costophrenic angle and climbs the ribs in a meniscus."""
    canvas = chest.canvas
    level = lung.dome - rng.uniform(42, 85)
    top = lung.across(level - rng.uniform(42, 58), 1.02)
    surface = [lung.across(level + dip, share) for dip, share in ((-6, 0), (6, 0.5), (-4, 0.88))]
    meniscus = smooth([*surface, top])
    pool = np.concatenate([meniscus, [(lung.side * 175, top[1]), (lung.side * 175, 330), (0, 330)]])
    fluid = 0.65 * canvas.fill([pool], soft=2.2) + 0.35 * canvas.fill([pool], soft=9)
    chest.markings *= 1 - fluid
    chest.air *= 1 - fluid
    return fluid * chest.field > 0.5


def _pneumothorax(rng: np.random.Generator, chest: Chest, lung: Lung) -> np.ndarray:
    """A lung that has shrunk towards its hilum: denser, edged by the pleura, with bare air around it."""
    canvas = chest.canvas
    root = np.array([lung.side * 10, lung.dome - 40])
    edge = root + (lung.outline - root) * rng.uniform((0.56, 0.66), (0.72, 0.78))
    collapsed = canvas.fill([edge])
    cavity = canvas.fill([lung.outline]) * chest.field
    gap = cavity * (1 - collapsed)
    pleura = canvas.blur(canvas.stroke(edge[None], 1.8), 0.8) * cavity
    chest.markings *= 1 - gap
    chest.air *= 1 - rng.uniform(0.3, 0.42) * collapsed * cavity
    chest.air += gap * (rng.uniform(1.25, 1.35) - chest.air) * 0.8
    chest.markings += 0.16 * pleura
    return gap > 0.5


FINDINGS: dict[str, Callable[[np.random.Generator, Chest, Lung], np.ndarray]] = {
    "nodule": _nodule,
    "consolidation": _consolidation,
    "interstitial_opacity": _interstitial_opacity,
    "pleural_effusion": _pleural_effusion,
    "pneumothorax": _pneumothorax,
}
# How often a lone finding is in both lungs.
BILATERAL = {"nodule": 0.15, "consolidation": 0.15, "interstitial_opacity": 0.8, "pleural_effusion": 0.2}
