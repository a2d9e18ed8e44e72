from dataclasses import replace

import numpy as np
import pytest

from tests.workloads.evaluation.made import evaluated, make_cases, make_scores
from workloads.cohort.case import Case, Lesion
from workloads.evaluation.localisation import peak
from workloads.evaluation.scores import Scores

TOP_RIGHT = Lesion("a", 0.5, 0, 1, 0.25)


def located(*pairs):
    """Each pair is an image's lesions and the rows and columns that its 16 x 16 map lights."""
    cases = [Case(str(i), str(i), "A", "test", (True, True), lesions) for i, (lesions, _) in enumerate(pairs)]
    maps = np.zeros((len(pairs), 2, 16, 16), np.float16)
    for activation, (_, lit) in zip(maps, pairs, strict=True):
        activation[0][lit] = 1
    ids, nothing = np.array([case.image_id for case in cases]), np.zeros((len(pairs), 2), np.float32)
    return evaluated(cases, Scores(ids, nothing, maps, nothing), ("a", "b")).metrics["A"]


def test_a_peak_hits_only_where_x_and_y_both_lie_in_the_lesion():
    metrics = located(((TOP_RIGHT,), (1, 12)), ((TOP_RIGHT,), (12, 1)), ((), (1, 12)))
    assert (metrics["pairs/all"], metrics["hit_rate/all"], metrics["hit_rate_chance/all"]) == (2, 0.5, 0.125)


def test_a_lesion_of_another_finding_is_no_hit():
    metrics = located(((Lesion("a", 0, 0.5, 0.5, 1), replace(TOP_RIGHT, finding="b")), (1, 12)))
    assert (metrics["pairs/all"], metrics["hit_rate/a"]) == (2, 0)


def test_any_lesion_of_the_finding_will_do():
    assert located(((Lesion("a", 0, 0.5, 0.5, 1), TOP_RIGHT), (1, 12)))["hit_rate/a"] == 1


def test_an_outline_counts_and_not_its_bounds():
    triangle = Lesion("a", 0, 0, 1, 1, outline=np.packbits(np.tri(Lesion.OUTLINE, dtype=bool)).tobytes())
    assert located(((triangle,), (12, 1)))["hit_rate/a"] == 1
    assert located(((triangle,), (1, 12)))["hit_rate/a"] == 0


def test_iou_is_that_of_the_lit_region():
    assert located(((TOP_RIGHT,), np.s_[:4, 8:]))["iou/a"] == pytest.approx(1, abs=0.01)
    assert located(((TOP_RIGHT,), np.s_[:4, 4:12]))["iou/a"] == pytest.approx(1 / 3, abs=0.01)


def test_a_point_is_hit_nearby_and_has_no_iou():
    point = (Lesion("a", 0.5, 0.25, 0.5, 0.25),)
    metrics = located((point, (4, 8)), (point, (4, 10)))
    assert (metrics["hit_rate/a"], metrics["iou/a"]) == (0.5, None)


def test_a_flat_map_points_nowhere():
    metrics = located(((Lesion("a", 0, 0, 0.5, 0.5),), np.s_[:]))
    assert metrics["hit_rate/a"] == metrics["iou/a"] == 0


def test_a_map_that_knows_only_the_usual_place_is_matched_by_its_baseline():
    metrics = located(*[((TOP_RIGHT,), (1, 12))] * 5)
    assert metrics["hit_rate/a"] == metrics["hit_rate_shuffled/a"] == 1


def test_aimless_maps_score_their_baseline():
    cases = make_cases("A", 900)
    metrics = evaluated(cases, make_scores(cases, aim=0)).metrics["A"]
    assert metrics["hit_rate_low/all"] < metrics["hit_rate_shuffled/all"] < metrics["hit_rate_high/all"]


@pytest.mark.parametrize("seed", range(20))
def test_the_peak_of_a_smooth_map_is_found_between_cells(seed):
    x, y = np.random.default_rng(seed).uniform(0.15, 0.85, 2)
    across, down = (np.arange(12) + 0.5) / 12, (np.arange(8)[:, None] + 0.5) / 8
    found = peak(np.exp(-((across - x) ** 2 + (down - y) ** 2) / 0.05).astype(np.float16))
    assert abs(found[0] - x) < 0.25 / 12 and abs(found[1] - y) < 0.25 / 8
