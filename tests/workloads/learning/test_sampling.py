from collections import Counter

import pytest

from tests.workloads.learning.made import FINDINGS, plan
from workloads.cohort.case import Case, Lesion
from workloads.learning.crops import Crop
from workloads.learning.sampling import Sampler, patch_labels


def epoch(stage, cohort, number=1):
    return [example for batch in Sampler(stage, cohort).batches(number) for example in batch]


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_the_order_depends_on_seed_and_epoch_alone(cohort, tmp_path, recipe):
    for stage, elsewhere, reseeded in zip(
        *(plan(cohort, tmp_path, recipe, **each) for each in ({}, {"workers": 3}, {"seed": 1})), strict=True
    ):
        assert epoch(stage, cohort) == epoch(elsewhere, cohort)
        assert epoch(stage, cohort) != epoch(stage, cohort, 2)
        assert epoch(stage, cohort) != epoch(reseeded, cohort)
        assert {example.case.split for example in epoch(stage, cohort)} == {"train"}
        assert {example.case.split for example in Sampler(stage, cohort).validation} == {"validation"}


def test_the_paper_takes_as_many_of_each_class_as_the_smallest_has(cohort, tmp_path):
    stage = plan(cohort, tmp_path, "paper", batch=1)[-1]
    rarest = [case for case in stage.cases(cohort, "train") if case.labels[2]]
    drawn = [example.case for example in epoch(stage, cohort)]
    assert len(drawn) == 4 * len(rarest)
    assert set(rarest) <= set(drawn)
    assert sum(not any(case.labels) for case in drawn) == len(rarest)


def test_the_default_shows_every_image_in_every_epoch_and_drawn_ones_twice(cohort, tmp_path):
    stage = plan(cohort, tmp_path, batch=1)[-1]
    expected = {case: 2 if case.lesions else 1 for case in stage.cases(cohort, "train")}
    assert Counter(example.case for example in epoch(stage, cohort)) == expected
    assert set(expected.values()) == {1, 2}


@pytest.mark.parametrize(("recipe", "most"), [("default", 1.3), ("paper", 1.1)])
def test_each_recipe_zooms_as_far_as_it_says(cohort, tmp_path, recipe, most):
    stage = plan(cohort, tmp_path, recipe)[-1]
    zooms = [1 / example.crop.side for number in range(1, 9) for example in epoch(stage, cohort, number)]
    assert (min(zooms), max(zooms)) == pytest.approx((0.9, most), abs=0.01)


def test_only_the_named_centres_are_trained_on(cohort, tmp_path):
    assert {example.case.centre for example in epoch(plan(cohort, tmp_path, centres=("B",))[-1], cohort)} == {"B"}


def test_healthy_patches_come_from_the_centres_that_drew_lesions(cohort, tmp_path):
    patches = epoch(plan(cohort, tmp_path)[0], cohort)
    assert {example.case.centre for example in patches} == {"A"}
    assert {example.labels for example in patches if not any(example.case.labels)} == {(False, False, None)}
    assert all(any(example.labels) for example in patches if any(example.case.labels))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ((True, True, True), (True, None, None)),
        ((True, False, False), (True, False, None)),
        ((True, None, False), (True, None, None)),
    ],
)
def test_a_finding_outside_the_patch_or_never_drawn_is_unknown(labels, expected):
    lesions = (Lesion("bright", 0.2, 0.2, 0.3, 0.3), Lesion("dark", 0.8, 0.8, 0.9, 0.9))
    case = Case("id", "patient", "A", "train", labels, lesions[: 1 + bool(labels[1])])
    assert patch_labels(case, Crop(0.25, 0.25, 0.5), FINDINGS, {"bright", "dark"}) == expected
