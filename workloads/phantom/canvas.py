"""Soft shapes, given in millimetres of the patient and drawn on an image's pixels."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

FRACTION_BITS = 4  # OpenCV takes positions between pixels as fixed-point integers


@dataclass(frozen=True)
class Canvas:
    """x runs from the spine to the patient's left, and y down from the lungs' apices. Layers are float32."""

    rows: int
    columns: int
    spacing: float  # millimetres a pixel
    pose: np.ndarray  # 2 x 3, from millimetres to pixels

    def fill(self, outlines: Iterable[np.ndarray], soft: float = 1.0) -> np.ndarray:
        """1 inside the outlines and 0 outside, with an edge blurred by `soft` millimetres."""
        ink = np.zeros((self.rows, self.columns), np.uint8)
        for outline in outlines:
            cv2.fillPoly(ink, [self._fixed_point(outline)], 255, cv2.LINE_AA, FRACTION_BITS)
        return self.blur(ink * np.float32(1 / 255), soft)

    def stroke(self, curves: np.ndarray, width: float) -> np.ndarray:
        """Lines along curves x points x 2. One thinner than a pixel is fainter instead."""
        ink = np.zeros((self.rows, self.columns), np.uint8)
        pixels = width / self.spacing
        points = list(self._fixed_point(curves))
        cv2.polylines(ink, points, False, 255, max(round(pixels), 1), cv2.LINE_8, FRACTION_BITS)
        return ink * np.float32(min(pixels, 1) / 255)

    def blur(self, layer: np.ndarray, soft: float) -> np.ndarray:
        sigma = soft / self.spacing
        if sigma < 3:
            return cv2.GaussianBlur(layer, (2 * int(2 * sigma) + 3,) * 2, sigma)
        # A wide blur leaves no detail, so it is done on a quarter of the side.
        small = cv2.resize(layer, None, fx=0.25, fy=0.25)
        return cv2.resize(cv2.GaussianBlur(small, (0, 0), sigma / 4), (self.columns, self.rows))

    def mottle(self, rng: np.random.Generator, grain: float) -> np.ndarray:
        """Smooth noise of about unit spread, in blotches `grain` millimetres across."""
        cells = [int(side * self.spacing / grain) + 2 for side in (self.rows, self.columns)]
        noise = rng.standard_normal(cells, np.float32)
        return cv2.resize(noise, (self.columns, self.rows), interpolation=cv2.INTER_CUBIC)

    def _fixed_point(self, points: np.ndarray) -> np.ndarray:
        pixels = points @ self.pose[:, :2].T + self.pose[:, 2]
        return np.rint(pixels * 2**FRACTION_BITS).astype(np.int32)


def smooth(corners: ArrayLike, rounds: int = 3) -> np.ndarray:
    """Curves (... x points x 2) that keep their ends and round the corners between, by Chaikin's rule."""
    points = np.asarray(corners, float)
    for _ in range(rounds):
        here, step = points[..., :-1, :], np.diff(points, axis=-2)
        cut = np.stack([here + step / 4, here + step * 3 / 4], axis=-2).reshape(*points.shape[:-2], -1, 2)
        points = np.concatenate([points[..., :1, :], cut[..., 1:-1, :], points[..., -1:, :]], axis=-2)
    return points


def ribbon(curves: np.ndarray, width: float) -> np.ndarray:
    """The outlines of bands along curves (... x points x 2)."""
    along = np.gradient(curves, axis=-2)
    across = along[..., ::-1] * (width / 2, -width / 2) / np.linalg.norm(along, axis=-1, keepdims=True)
    return np.concatenate([curves + across, (curves - across)[..., ::-1, :]], axis=-2)


def ellipse(centre: ArrayLike, radii: ArrayLike) -> np.ndarray:
    return np.asarray(centre) + heading(np.linspace(0, 2 * np.pi, 32, endpoint=False)) * np.asarray(radii)


def heading(angles: np.ndarray) -> np.ndarray:
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


def tree(rng: np.random.Generator, root: np.ndarray, angles: np.ndarray, lengths: Iterable[float]) -> list[np.ndarray]:
    """Branches that leave `root` at `angles` and fork in two: for each length, one generation's curves."""
    starts = np.tile(root, (len(angles), 1))
    generations = []
    for length in lengths:
        bends = angles[:, None] + rng.normal(0, 0.13, (len(angles), 3)).cumsum(axis=1)
        steps = heading(bends) * rng.uniform(0.6, 1.3, (len(angles), 1, 1)) * length / 3
        curves = np.concatenate([starts[:, None], steps], axis=1).cumsum(axis=1)
        generations.append(curves)
        starts = curves[:, -1].repeat(2, axis=0)
        angles = (bends[:, -1:] + rng.uniform(0.1, 0.55, (len(angles), 2)) * (-1, 1)).ravel()
    return generations
