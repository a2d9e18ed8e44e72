import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from workloads.cohort.case import Lesion
from workloads.learning.crops import GAIN, Augmentation, Crop, patch_crop, render, warp, whole_crop

quick = settings(derandomize=True, deadline=None, max_examples=150)
shares = st.floats(0, 1)
NOISE = np.random.default_rng(0).gamma(2, 300, (1, 32, 32)).astype(np.uint16)


def test_the_window_is_the_papers():
    image = NOISE[0].astype(float)
    low, high = image.mean() - 1.75 * image.std(), image.mean() + 1.75 * image.std()
    windowed = (image.clip(low, high) - low) / (high - low)
    assert render(torch.from_numpy(NOISE))[0, 0].numpy() == pytest.approx(GAIN * (windowed - windowed.mean()), abs=1e-4)


def test_depth_and_offset_do_not_matter():
    assert torch.allclose(render(torch.from_numpy(NOISE)), render(torch.from_numpy(NOISE * 8 + 999)), atol=1e-4)


def test_the_plain_view_is_what_prediction_sees():
    pixels = torch.from_numpy(NOISE)
    assert torch.allclose(render(pixels, torch.tensor([Crop()])), render(pixels), atol=1e-4)


def test_a_flat_image_stays_finite():
    assert not render(torch.full((1, 8, 8), 7)).any()


def test_warping_agrees_with_scipy():
    crop, plane = Crop(x=0.45, y=0.6, side=0.5, angle=0.3, flip=-1), NOISE[0].astype(np.float32)
    down, along = np.meshgrid(*[(np.arange(16) + 0.5) / 16 - 0.5] * 2, indexing="ij")
    turned = (-along + 1j * down) * 0.5 * np.exp(0.3j) + (0.45 + 0.6j)
    expected = ndimage.map_coordinates(plane, [turned.imag * 32 - 0.5, turned.real * 32 - 0.5], order=1)
    assert warp(torch.from_numpy(plane)[None, None], torch.tensor([crop]), 16)[0, 0].numpy() == pytest.approx(
        expected, abs=0.05
    )


def test_sharpening_adds_detail_and_blurring_takes_it():
    blurred, plain, sharp = (
        render(torch.from_numpy(NOISE), torch.tensor([Crop(sharpen=by)])).std() for by in (-1, 0, 1)
    )
    assert blurred < plain < sharp


def test_the_papers_augmentation_fills_its_stated_ranges():
    random = np.random.default_rng(0)
    crops = np.array([whole_crop(Augmentation(), random) for _ in range(3000)])
    assert crops.min(0) == pytest.approx([0.4, 0.4, 1 / 1.1, -math.radians(10), 1, 3, -1], abs=0.01)
    assert crops.max(0) == pytest.approx([0.6, 0.6, 1 / 0.9, math.radians(10), 1, 4, 1], abs=0.01)


@quick
@given(shares, shares, shares, shares, st.integers(0, 999))
def test_a_patch_holds_its_lesion_after_any_augmentation(x, y, wide, high, seed):
    lesion = Lesion("f", x, y, min(x + wide, 1), min(y + high, 1))
    crop = patch_crop(lesion, Augmentation(mirror=True), np.random.default_rng(seed))
    mask = torch.from_numpy(lesion.mask(256)).float()
    seen = warp(mask[None, None], torch.tensor([crop]), 256).sum() * crop.side**2
    assert crop.holds(lesion)
    assert seen > 0
    if max(lesion.right - x, lesion.bottom - y) < 0.35:  # it fits at any zoom and angle
        assert seen >= 0.9 * mask.sum() - 2


def test_a_patch_finds_a_ring_shaped_lesion_and_not_its_hole():
    ring = np.ones((64, 64), bool)
    ring[8:-8, 8:-8] = False
    lesion = Lesion("f", 0.1, 0.1, 0.9, 0.9, outline=np.packbits(ring).tobytes())
    x, y = lesion.middle
    assert lesion.mask(512)[int(y * 512), int(x * 512)]
