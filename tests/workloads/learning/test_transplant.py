from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.workloads.learning.made import FINDINGS, SIZE, plan
from tests.workloads.learning.test_sampling import epoch
from workloads.cohort.case import Lesion
from workloads.learning.batches import read_ahead
from workloads.learning.sampling import Sampler
from workloads.learning.transplant import CELLS, Donors, align, blend

bounds = st.lists(st.floats(0, 1), min_size=2, max_size=2).map(sorted)


def noise(seed, side):
    return np.random.default_rng(seed).integers(1000, 3000, (side, side), np.uint16)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(bounds, bounds, st.sampled_from([32, 80, 256]))
def test_a_blend_stays_near_its_place_and_ignores_the_donors_exposure(across, down, side):
    place, host = Lesion("bright", across[0], down[0], across[1], down[1]), noise(0, side)
    plain, brighter, itself = host.copy(), host.copy(), host.copy()
    blend(plain, noise(1, side), place, place)
    blend(brighter, noise(1, side) * 16 + 900, place, place)
    blend(itself, host, place, place)
    assert np.abs(plain.astype(int) - brighter).max() <= 1
    assert np.array_equal(itself, host)
    for changed, (low, high) in zip(np.nonzero(plain != host), (down, across), strict=True):
        assert (np.abs((changed + 0.5) / side - (low + high) / 2) <= 0.8 * (high - low) + 0.0161).all()


def test_a_dark_lesion_on_a_dark_host_does_not_wrap_around_to_white():
    host, donor = np.tile(np.arange(64, dtype=np.uint16) ** 2, (64, 1)), noise(1, 64)
    donor[28:36, 4:12] = 0
    blend(host, donor, place := Lesion("dark", 4 / 64, 28 / 64, 12 / 64, 36 / 64), place)
    assert host[30:34, 6:10].max() == 0


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(-3, 3), st.integers(-3, 3), st.integers(0, 9))
def test_a_lesion_follows_the_anatomy_around_it(down, across, seed):
    anatomy = cv2.resize(noise(seed, 24), (4 * CELLS, 4 * CELLS), interpolation=cv2.INTER_CUBIC)
    donor, host = anatomy.copy(), np.roll(anatomy, (4 * down, 4 * across), (0, 1))
    donor[56:64, 48:56] += 5000
    source = Lesion("bright", 48 / 128, 56 / 128, 56 / 128, 64 / 128)
    place = align(host, donor, source)
    assert (place.left - source.left, place.top - source.top) == pytest.approx((across / CELLS, down / CELLS))
    blend(host, donor, source, place)
    assert host[place.mask(128)].mean() > host[~place.mask(128)].mean() + 2000


@settings(derandomize=True, deadline=None, max_examples=80)
@given(bounds, bounds, st.booleans())
def test_an_aligned_lesion_keeps_its_size_and_stays_in_the_image(across, down, is_flat):
    source = Lesion("bright", across[0], down[0], across[1], down[1])
    place = align(noise(0, 80), noise(1, 80) * (not is_flat), source)
    assert 0 <= place.left <= place.right <= 1 and 0 <= place.top <= place.bottom <= 1
    assert place.right - place.left == pytest.approx(across[1] - across[0], abs=1e-9)
    assert not is_flat or place == source


def test_what_is_read_shows_the_lesion_that_the_label_and_mask_claim(cohort, tmp_path):
    stage = plan(cohort, tmp_path, transplant_share=1)[-1]
    examples = [each for number in (1, 2) for each in epoch(stage, cohort, number) if each.transplant]
    (batch,) = read_ahead(cohort, [examples], torch.device("cpu"))
    for example, pixels, masks in zip(examples, batch.pixels.numpy(), batch.masks.numpy(), strict=True):
        donor, source = example.transplant
        place = align(cohort.pixels(example.case), cohort.pixels(donor), source)
        finding, real = FINDINGS.index(place.finding), not example.transplant.is_sham
        assert (donor.split, donor.centre, example.case.labels[finding]) == ("train", "A", False)
        assert example.labels == tuple(real if i == finding else own for i, own in enumerate(example.case.labels))
        assert masks[finding].any() == real == masks.any()
        assert not real or np.array_equal(masks[finding], place.mask(masks.shape[-1]))
        change = (pixels.astype(float) - cohort.pixels(example.case))[place.mask(SIZE)].mean()
        if real:
            assert change * (1 if place.finding == "bright" else -1) > 100
        else:
            assert abs(change) < 100 or any(example.case.labels)
    assert np.mean([each.transplant.is_sham for each in examples]) == pytest.approx(0.35, abs=0.12)


def test_only_the_default_recipes_whole_training_images_get_any(cohort, tmp_path):
    patch, whole = plan(cohort, tmp_path)
    assert any(example.transplant for example in epoch(whole, cohort))
    untouched = (
        *epoch(patch, cohort),
        *Sampler(whole, cohort).validation,
        *epoch(plan(cohort, tmp_path, "paper")[-1], cohort),
        *epoch(plan(cohort, tmp_path, centres=("B",))[-1], cohort),  # which drew no lesion, and may not borrow A's
    )
    assert not any(example.transplant for example in untouched)


def test_points_and_centres_without_healthy_images_give_none(cohort):
    drawn, random = next(case for case in cohort.cases if case.lesions), np.random.default_rng(0)
    point = replace(drawn, lesions=(Lesion("bright", 0.5, 0.5, 0.5, 0.5),))
    assert Donors([drawn], {"A": [drawn]}).draw(random)
    assert Donors([point], {"A": [drawn]}).draw(random) is None
    assert Donors([drawn], {"B": [drawn]}).draw(random) is None
