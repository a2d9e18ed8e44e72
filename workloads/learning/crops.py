"""How stored pixels become what the network sees: one window and one resampling, on the device.

Training, evaluation and prediction all go through `render`; the last two with the plain `Crop()`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from workloads.cohort.case import Lesion

WINDOW = 3.5  # the window's whole width, in standard deviations
GAIN = 4.0  # brings a window of 0 to 1 to about the spread of ImageNet's inputs
PATCH = 0.5  # a patch's side, as a share of the image's


@dataclass(frozen=True)
class Augmentation:
    degrees: float = 10.0
    zoom_out: float = 0.1
    zoom_in: float = 0.1
    shift: float = 0.1
    mirror: bool = False


class Crop(NamedTuple):
    """A square part of an image, and how it is shown. Lengths are shares of the image's side."""

    x: float = 0.5
    y: float = 0.5
    side: float = 1.0
    angle: float = 0.0  # radians
    flip: float = 1.0  # -1 mirrors
    window: float = WINDOW
    sharpen: float = 0.0  # -1 blurs, 1 sharpens

    def holds(self, lesion: Lesion) -> bool:
        """Whether the lesion's middle is in view."""
        x, y = lesion.middle
        dx, dy, cos, sin = x - self.x, y - self.y, math.cos(self.angle), math.sin(self.angle)
        return max(abs(cos * dx + sin * dy), abs(cos * dy - sin * dx)) <= self.side / 2


def whole_crop(augmentation: Augmentation, random: np.random.Generator) -> Crop:
    zoom, angle, x, y, window, sharpen, mirror = random.uniform(-1, 1, 7).tolist()
    return Crop(
        x=0.5 + x * augmentation.shift,
        y=0.5 + y * augmentation.shift,
        side=1 / float(np.interp(zoom, (-1, 1), (1 - augmentation.zoom_out, 1 + augmentation.zoom_in))),
        angle=math.radians(angle * augmentation.degrees),
        flip=-1.0 if augmentation.mirror and mirror < 0 else 1.0,
        window=WINDOW + window / 2,
        sharpen=sharpen,
    )


def patch_crop(lesion: Lesion, augmentation: Augmentation, random: np.random.Generator) -> Crop:
    """A patch around the lesion, shifted only as far as keeps in view all of the lesion that can fit."""
    crop = whole_crop(augmentation, random)
    side, (x, y) = crop.side * PATCH, lesion.middle
    cos, sin = math.cos(crop.angle), math.sin(crop.angle)
    wide, high = max(x - lesion.left, lesion.right - x), max(y - lesion.top, lesion.bottom - y)
    slack = np.maximum(side / 2 - np.array([cos * wide + abs(sin) * high, cos * high + abs(sin) * wide]), 0)
    along, down = np.clip([crop.x - 0.5, crop.y - 0.5], -slack, slack).tolist()
    return crop._replace(x=x + cos * along - sin * down, y=y + sin * along + cos * down, side=side)


def render(
    pixels: Tensor,
    crops: Tensor | None = None,
    size: int | None = None,
    normalisation: tuple[float, float] | None = None,
) -> Tensor:
    """Integer images (n x side x side) as the network's input (n x 1 x size x size). No crops is `Crop()`."""
    images, size = pixels.unsqueeze(1).float(), size or pixels.shape[-1]
    window = WINDOW if crops is None else crops[:, 5].view(-1, 1, 1, 1)
    if normalisation:
        low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
        images = ((images - low) / (high - low).clamp_min(1) - normalisation[0]) / normalisation[1] * (WINDOW / window)
    else:
        images -= images.mean((2, 3), keepdim=True)
        spread = images.square().mean((2, 3), keepdim=True).sqrt().clamp_min(1e-3)
        images = images.mul_(GAIN / (window * spread)).clamp_(-GAIN / 2, GAIN / 2)
        images -= images.mean((2, 3), keepdim=True)
    if crops is None:
        return images if size == pixels.shape[-1] else functional.interpolate(images, (size, size), mode="bilinear")
    images = warp(images, crops, size)
    return images.lerp(_blur(images), -crops[:, 6].view(-1, 1, 1, 1))


def warp(planes: Tensor, crops: Tensor, size: int) -> Tensor:
    """Each crop of n x channels x side x side planes. Outside the image is 0."""
    x, y, side, angle, flip = crops[:, :5, None, None].unbind(1)
    cos, sin = side * angle.cos(), side * angle.sin()
    steps = (torch.arange(size, device=planes.device) * 2 + 1) / size - 1
    along, down = flip * steps.view(1, 1, -1), steps.view(1, -1, 1)
    grid = torch.stack([(cos * along + 2 * x - 1) - sin * down, (sin * along + 2 * y - 1) + cos * down], -1)
    return functional.grid_sample(planes, grid, align_corners=False)


def _blur(images: Tensor) -> Tensor:
    """A 3 x 3 binomial blur, as sums of shifted slices: a one-channel convolution is slow on every device."""
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    for _ in range(2):
        padded = padded[..., 1:, :] + padded[..., :-1, :]
        padded = padded[..., 1:] + padded[..., :-1]
    return padded / 16
