import numpy as np
import pytest

from workloads.phantom.anatomy import FIELD_MM, Build, healthy_chest
from workloads.phantom.findings import FINDINGS, add_findings

ROWS = 128


def draw(seed, findings, nodule_size=1):
    """What the findings add to a healthy chest's shadow, and their boxes."""
    rng = np.random.default_rng(seed)
    chest = healthy_chest(rng, Build.draw(rng, female=seed % 2 == 0), ROWS, 140, "PA" if seed % 3 else "AP")
    before = chest.shadow()
    boxes = add_findings(rng, chest, findings, nodule_size)
    return chest.shadow() - before, boxes


@pytest.mark.parametrize("finding", FINDINGS)
@pytest.mark.parametrize("seed", range(6))
def test_a_lesion_is_plain_at_128_pixels_and_its_box_is_tight(finding, seed):
    change, boxes = draw(seed, (finding,))
    plain = np.abs(change) > 0.1
    boxed = np.zeros_like(plain)
    for _, x, y, width, height in boxes:
        box = np.s_[y : y + height, x : x + width]
        boxed[box] = True
        assert boxed[box].shape == (height, width)
        assert np.abs(change[box]).max() > 0.2
        assert min(plain[box].any(axis=0).mean(), plain[box].any(axis=1).mean()) > 0.7
    assert boxed[plain].mean() > 0.95


@pytest.mark.parametrize("finding", FINDINGS)
def test_only_a_pneumothorax_darkens_the_lung(finding):
    change, _ = draw(1, (finding,))
    assert ((change < -0.1).sum() > 100) == (finding == "pneumothorax")


def test_nodules_are_round_and_come_in_three_sizes():
    boxes = [box for seed in range(30) for box in draw(seed, ("nodule",), seed % 3)[1]]
    assert all(box.width and abs(box.width - box.height) <= max(1, 0.3 * box.height) for box in boxes)
    sizes_mm = [max(box.width, box.height) * FIELD_MM / ROWS for box in boxes]
    assert set(np.digitize(sizes_mm, [30, 50])) == {0, 1, 2}


def test_a_small_nodule_is_there_but_faint():
    for seed in range(6):
        small, large = (draw(seed, ("nodule",), size)[0].max() for size in (0, 2))
        assert 0.03 < small < 0.7 * large


def test_two_findings_lie_in_different_lungs():
    for seed in range(6):
        _, boxes = draw(seed, ("nodule", "pleural_effusion"))
        assert [box.finding for box in boxes] == ["nodule", "pleural_effusion"]
        left, right = sorted(boxes, key=lambda box: box.x)
        assert left.x + left.width < right.x
