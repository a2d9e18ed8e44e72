"""Made-up laterals and pictures that are no chest. NIH's set has only frontals, so the check learns from these.

Every picture is SIDE x SIDE float32, with bone bright. Places and sizes are shares of the side.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from numpy.random import Generator

SIDE = 96
Y, X = (np.mgrid[:SIDE, :SIDE].astype(np.float32) + 0.5) / SIDE


def blurred(picture: np.ndarray, width: float) -> np.ndarray:
    return cv2.GaussianBlur(picture.astype(np.float32), (0, 0), width * SIDE)


def clouds(rng: Generator, cells: int) -> np.ndarray:
    return cv2.resize(rng.standard_normal((cells, cells), np.float32), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)


def step(distance: np.ndarray, softness: float = 0.01) -> np.ndarray:
    """1 where `distance` is positive, and 0 where it is negative."""
    return np.clip(0.5 + distance / (2 * softness), 0, 1)


def ellipse(x: float, y: float, width: float, height: float, softness: float = 0.1) -> np.ndarray:
    return step(1 - np.hypot((X - x) / width, (Y - y) / height), softness)


def rod(start: Sequence[float], end: Sequence[float], width: float) -> np.ndarray:
    """The shadow of a cylinder with round ends."""
    dx, dy = end[0] - start[0], end[1] - start[1]
    along = np.clip(((X - start[0]) * dx + (Y - start[1]) * dy) / (dx * dx + dy * dy + 1e-6), 0, 1)
    away = np.hypot(X - start[0] - along * dx, Y - start[1] - along * dy)
    return np.sqrt(np.clip(1 - (away / width) ** 2, 0, 1))


def remapped(picture: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    x, y = ((SIDE * np.broadcast_to(axis, X.shape)).astype(np.float32) for axis in (x, y))
    return cv2.remap(picture.astype(np.float32), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def lateral(rng: Generator, frontal: np.ndarray) -> np.ndarray:
    """A chest that faces left. One lung of `frontal` lends it texture, or fills it altogether."""
    u = rng.uniform
    apex, dome = u(0.03, 0.25), u(0.55, 0.8)
    back = u(0.76, 0.98) - u(0, 0.7) * (Y - u(0.4, 0.65)) ** 2
    front = u(0.03, 0.28) + u(0, 0.8) * np.minimum(Y - u(0.5, 0.75), 0) ** 2 + u(-0.1, 0.15) * np.maximum(Y - 0.7, 0)
    depth = (X - front) / np.maximum(back - front, 0.05)  # 0 at the breastbone and 1 at the back
    trunk = np.clip(4 * depth * (1 - depth), 0, 1) ** u(0.15, 0.5)
    shoulder = u(0.45, 0.7), apex + u(-0.05, 0.12)
    elbow = u(-0.2, 0.4), u(-0.3, 0.3)
    arm = rod(shoulder, elbow, u(0.08, 0.18)) * u(0.2, 0.7)
    breast = ellipse(float(front[SIDE * 2 // 3, 0]), u(0.55, 0.75), u(0.03, 0.14), u(0.1, 0.2), 0.4) * u(0, 0.5)
    arm = blurred(arm, u(0.003, 0.03))
    body = np.maximum(trunk, np.maximum(arm, breast)) + u(0, 0.5) * ellipse(*shoulder, *u(0.12, 0.3, 2), 0.7)

    summit, slope = u(0.25, 0.5), u(0.3, 1)
    floors = [dome + u(-0.04, 0.04) + slope * (depth - summit - u(-0.1, 0.1)) ** 2 for _ in range(2)]
    walls = step(depth - u(0.04, 0.14), 0.04) * step(u(0.84, 0.95) - depth, 0.04)
    cage = walls * step(Y - apex - u(0.3, 1) * (depth - 0.58) ** 2, u(0.03, 0.2))
    lungs = cage * sum(step(floor - Y, u(0.008, 0.03)) for floor in floors) / 2
    heart_x = float(front[int(dome * SIDE), 0]) + u(0.17, 0.27)
    heart = ellipse(heart_x, dome - u(0.03, 0.12), u(0.14, 0.24), u(0.13, 0.24), u(0.1, 0.4))
    hilum = ellipse(heart_x + u(0.08, 0.2), (apex + dome) / 2, u(0.05, 0.1), u(0.06, 0.13), 0.7)
    arch = step(0.04 - abs(np.hypot(X - heart_x - 0.14, Y - apex - 0.27) - u(0.09, 0.15)), 0.025) * (apex + 0.33 > Y)
    shoulders = step(apex + u(0.05, 0.3) - Y, u(0.1, 0.2)) * step(depth - u(0, 0.4), 0.2)
    air = lungs * (1 - u(0.3, 0.85) * heart) * (1 - u(0.1, 0.6) * hilum) * (1 - u(0, 0.35) * arch)
    air *= 1 - u(0.2, 0.9) * shoulders

    spine = step(u(0.05, 0.085) - abs(depth - u(0.66, 0.8)), 0.02) * (
        0.7 + 0.3 * np.tanh(3 * np.sin(Y * u(80, 130)) + 2)
    )
    ribs = np.maximum(np.sin((Y + u(0.2, 0.7) * depth - u(0, 0.5) * np.maximum(depth - 0.6, 0)) * u(55, 90)), 0) * cage
    rim = step(0.03 - abs(depth - u(0.88, 0.95)), 0.03) + step(0.02 - abs(depth - u(0.03, 0.1)), 0.02) * (dome > Y)
    bones = u(0.03, 0.2) * spine + u(0, 0.07) * ribs + u(0, 0.15) * rim + u(0, 0.2) * rod(shoulder, elbow, 0.035)
    trachea = rod((shoulder[0] - 0.05, apex - 0.1), (heart_x + 0.15, (apex + dome) / 2), 0.02) * u(0, 0.12)
    gas = ellipse(heart_x + u(-0.1, 0.2), dome + u(0.06, 0.2), u(0.04, 0.13), u(0.02, 0.07), 0.5) * u(0, 0.3)
    drawn = body * (1 + u(-0.1, 0.35) * (Y - 0.5)) * (1 - u(0.45, 0.85) * air) + (bones - trachea - gas) * (body > 0.2)

    frontal = frontal[:, :: rng.choice([-1, 1])]
    outer, inner = u(0.02, 0.18), u(0.46, 0.58)
    across = depth if rng.random() < 0.6 else 1 - depth
    lung = remapped(frontal, outer + (inner - outer) * across.clip(0, 1), Y * u(0.85, 1.1) + u(-0.08, 0.05))
    real = rng.choice([0, u(0.2, 0.6), u(0.6, 1)])
    filled = np.maximum(lung * trunk**0.5 + u(0, 0.3) * lungs * heart + bones * trunk, arm)
    texture = (lung - blurred(lung, 0.03)) * u(0.3, 1.5) + u(0, 0.04) * clouds(rng, 7)
    picture = (1 - real) * (drawn + texture * body) + real * filled
    width, height = u(0.62, 1.05), u(0.8, 1)  # a large patient fills the plate
    return remapped(picture, u(0.47, 0.6) + width * (X - 0.5), (1 - height) * u() + height * Y)


def _limbs(rng: Generator, frontal: np.ndarray) -> np.ndarray:
    """Bones in flesh that meet at a joint, or fan out as fingers do."""
    u = rng.uniform
    joint, count = u(0.3, 0.7, 2), rng.choice([2, 2, 3, 6])
    angles = u(0, 6.3) + (np.arange(count) * u(1.6, 3.3) if count < 4 else np.append(np.arange(5) * u(0.15, 0.35), 3.7))
    flesh, bone, width = np.zeros_like(X), np.zeros_like(X), u(0.1, 0.3) if count < 4 else u(0.035, 0.07)
    for angle in angles:
        way = np.array([np.cos(angle), np.sin(angle)])
        start, end = joint + u(0, 0.06) * way, joint + u(0.4, 0.9) * way
        flesh = np.maximum(flesh, rod(joint, end, width))
        bone += rod(start, end, width * u(0.25, 0.45)) ** 0.4 + u(0, 0.6) * rod(start, start, width * 0.55)
    return flesh * u(0.2, 0.6) + bone * u(0.2, 0.5) * (1 + 0.15 * clouds(rng, 20))


def _abdomen(rng: Generator, frontal: np.ndarray) -> np.ndarray:
    """A belly or a pelvis: symmetric about a spine as a chest is, but without lungs."""
    u = rng.uniform
    side, hips = abs(X - 0.5), u(0.2, 0.95)
    trunk = np.clip(1 - (side / (u(0.36, 0.6) + u(0, 0.3) * (Y - 0.4) ** 2)) ** 2, 0, 1) ** u(0.2, 0.6)
    spine = step(u(0.04, 0.08) - side) * (0.8 + 0.2 * np.sin(Y * u(45, 80))) * step(hips + 0.15 - Y, 0.05)
    wing = ellipse(u(0.2, 0.3), hips, u(0.1, 0.17), u(0.12, 0.2)) + rod((0.2, hips + 0.3), (u(0.1, 0.25), 1.5), 0.06)
    ring = step(0.03 - abs(np.hypot(side, Y - hips - 0.2) - u(0.13, 0.2)), 0.02)
    gas = step(clouds(rng, rng.integers(8, 18)) - u(0.6, 1.5), 0.5) * step(0.33 - side, 0.08)
    bones = u(0.1, 0.35) * spine + u(0.08, 0.35) * (wing + wing[:, ::-1] + ring)
    bases = step(u(-0.1, 0.1) + 1.5 * (side - 0.22) ** 2 - Y, 0.02) * (1 - spine)
    return trunk * (0.7 + bones - u(0.05, 0.3) * gas - 0.4 * bases + 0.04 * clouds(rng, 5))


def _section(rng: Generator, frontal: np.ndarray) -> np.ndarray:
    """A skull, a breast or a slice of CT or MR: something round, with a rim and hollows."""
    u = rng.uniform
    x, width, height = rng.choice([0.5, 0.5, u(0, 0.5)]), u(0.3, 0.5), u(0.25, 0.48)
    outer, inner = (ellipse(x, 0.5, width * share, height * share, 0.04) for share in (1, u(0.8, 0.95)))
    hollow = ellipse(x - width * u(0.2, 0.5), u(0.4, 0.6), width * u(0.1, 0.4), height * u(0.1, 0.7))
    inside = u(0.3, 0.8) + u(0, 0.2) * clouds(rng, rng.integers(5, 30))
    return (outer - inner) * u(0.3, 1) + inner * inside * (1 - u(0, 1) * np.maximum(hollow, hollow[:, ::-1]))


def _jaw(rng: Generator, frontal: np.ndarray) -> np.ndarray:
    u = rng.uniform
    side = abs(X - 0.5)
    below = Y - u(0.5, 0.65) + u(0.3, 1.5) * side**2
    teeth = step(u(0.1, 0.2) - abs(below), 0.04) * step(u(0.25, 0.35) - side) * (0.7 + 0.3 * np.sin(side * u(90, 170)))
    bone = step(0.08 - abs(below - 0.22), 0.03) + step(side - u(0.35, 0.45), 0.04)
    sinus = ellipse(u(0.3, 0.38), 0.25, 0.1, 0.12, 0.4)
    gaps = step(0.02 - abs(below)) + sinus + sinus[:, ::-1]
    return 0.4 + u(0.2, 0.5) * teeth + u(0.1, 0.3) * bone - u(0.1, 0.3) * gaps + 0.06 * clouds(rng, 9)


def _detail(rng: Generator, frontal: np.ndarray) -> np.ndarray:
    """A small part of a chest, such as a shoulder."""
    share = rng.uniform(0.15, 0.4)
    left, top = rng.uniform(0, 1 - share, 2)
    return remapped(frontal, left + share * X, top + share * Y)


def _scrambled(rng: Generator, frontal: np.ndarray) -> np.ndarray:
    if rng.random() < 0.5:
        return remapped(frontal, *(rng.random() + 0.3 * clouds(rng, rng.integers(3, 6)) for _ in range(2)))
    count = rng.choice([3, 4, 6])
    tiles = rng.permutation([tile for row in np.vsplit(frontal, count) for tile in np.hsplit(row, count)])
    return np.vstack([np.hstack(row) for row in np.split(tiles, count)])


def _pattern(rng: Generator, frontal: np.ndarray) -> np.ndarray:
    """Noise at any scale, ramps, waves and chequers."""
    u = rng.uniform
    field = sum(rng.random() ** 3 * clouds(rng, cells) for cells in (2, 3, 5, 9, 20, SIDE))
    if rng.random() < 0.3:
        field = u(0, 0.5) * field + np.sin(X * u(0, 7) ** 2 + u(0, 6)) * np.sin(Y * u(0, 7) ** 2 + u(0, 6))
    if rng.random() < 0.4:
        field = field + field[:, ::-1]
    return np.tanh(field * u(0.2, 4))


def _shapes(rng: Generator, frontal: np.ndarray) -> np.ndarray:
    """Overlapping patches, as in a photograph or a test object."""
    picture = 0.5 + 0.2 * clouds(rng, 3)
    for _ in range(rng.integers(1, 25)):
        x, y, width, height = *rng.random(2), *rng.uniform(0.15, 0.65, 2) ** 2
        box = (abs(X - x) < width) & (abs(Y - y) < height)
        picture = picture + (box if rng.random() < 0.5 else ellipse(x, y, width, height)) * (rng.random() - picture)
    return picture


def _page(rng: Generator, frontal: np.ndarray) -> np.ndarray:
    page, line = np.zeros((4 * SIDE, 4 * SIDE), np.uint8), int(rng.integers(10, 60))
    for y in range(line, int(rng.integers(SIDE, 4 * SIDE)), line):
        words = "".join(rng.choice(list("abcdeKLMNO0123   "), rng.integers(3, 50)))
        cv2.putText(page, words, (int(rng.integers(40)), y), cv2.FONT_HERSHEY_SIMPLEX, line / 40, (255,))
    return cv2.resize(page, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


NO_CHESTS: tuple[Callable[[Generator, np.ndarray], np.ndarray], ...] = (
    *(_limbs, _limbs, _abdomen, _abdomen, _section, _jaw, _detail, _detail),
    *(_scrambled, _scrambled, _pattern, _pattern, _shapes, _page),
)


def no_chest(rng: Generator, frontal: np.ndarray) -> np.ndarray:
    picture = NO_CHESTS[rng.integers(len(NO_CHESTS))](rng, frontal).astype(np.float32)
    grain = remapped(frontal - blurred(frontal, 0.02), 0.5 + 0.3 * clouds(rng, 2) + X, Y)
    return picture + rng.uniform(0, 1) * grain * np.clip(picture, 0, 1)
