import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from sklearn.metrics import roc_auc_score, roc_curve

from workloads.cohort.case import Case
from workloads.errors import InputError
from workloads.evaluation.metrics import auc, sigmoid, with_abnormal
from workloads.evaluation.operating import OperatingPoints, fit_operating_points
from workloads.evaluation.settings import EvaluationSettings

scored = st.lists(st.tuples(st.sampled_from([True, False, None]), st.integers(-8, 8)), max_size=30)
quickly = settings(derandomize=True, deadline=None, max_examples=60)


def fitted(labels, logits, **chosen):
    cases = [Case(str(i), str(i), "A", "validation", (label,)) for i, label in enumerate(labels)]
    logits = np.array(logits, np.float32).reshape(-1, 1)
    points = fit_operating_points(["nodule"], cases, logits, EvaluationSettings.model_validate(chosen))
    return points, points.probabilities(logits)[:, 0]


def binormal(count=2000):
    random = np.random.default_rng(0)
    labels = random.random(count) < 0.2
    return labels, random.normal(size=count) + 1.5 * labels


@quickly
@given(scored)
def test_auc_agrees_with_scikit_learn_under_ties_and_unknown_labels(rows):
    labels, scores = np.array(rows, float).reshape(-1, 2).T
    known = ~np.isnan(labels)
    if len(set(labels[known])) < 2:
        assert auc(labels, scores) is None
    else:
        assert auc(labels, scores) == pytest.approx(roc_auc_score(labels[known], scores[known]))


def test_abnormal_is_unknown_wherever_any_label_is():
    labels = np.array([[1, np.nan], [0, np.nan], [0, 0], [0, 1]])
    np.testing.assert_array_equal(with_abnormal(labels)[:, -1], [np.nan, np.nan, 0, 1])


@quickly
@given(scored)
def test_calibration_is_strictly_increasing_whatever_validation_holds(rows):
    points, _ = fitted([label for label, _ in rows], [logit for _, logit in rows])
    grid = np.linspace(-8, 8, 9)[:, None]
    for probabilities in points.probabilities(grid).T:
        assert (np.diff(probabilities) >= 0).all()
        assert (np.diff(probabilities[probabilities < 0.999]) > 0).all()
    assert OperatingPoints.parse(json.loads(json.dumps(points.to_json(), allow_nan=False))) == points


def test_calibration_recovers_true_probabilities_from_distorted_logits():
    random = np.random.default_rng(0)
    true = random.normal(-2, 1.5, 20_000)
    _, probabilities = fitted((random.random(len(true)) < sigmoid(true)).tolist(), 3 * true + 5)
    assert np.abs(probabilities - sigmoid(true)).max() < 0.02


def test_two_perfectly_separated_positives_give_no_certainty():
    points, probabilities = fitted([False] * 50 + [True] * 2, [*np.linspace(-9, -5, 50), 6, 7])
    assert probabilities.min() > 0.001
    assert probabilities.max() < 0.9
    assert (probabilities >= points.thresholds[0]).tolist() == [False] * 50 + [True] * 2


def test_without_a_positive_the_rule_says_that_nothing_was_fitted():
    points, probabilities = fitted([False, False], [-1, 0])
    assert points.points[0].rule == "0.5, since validation has no positive image; not calibrated"
    assert probabilities[1] == points.thresholds[0] == 0.5


def test_youden_reaches_the_best_point_of_the_roc_curve():
    labels, logits = binormal()
    points, probabilities = fitted(labels.tolist(), logits, threshold="youden")
    called, (alarms, found, _) = probabilities >= points.thresholds[0], roc_curve(labels, logits)
    assert called[labels].mean() - called[~labels].mean() == pytest.approx((found - alarms).max())


@pytest.mark.parametrize("target", [0.5, 0.95, 1.0])
def test_a_target_is_met_at_the_least_cost_to_the_other_class(target):
    labels, logits = binormal()
    alarms, found, _ = roc_curve(labels, logits, drop_intermediate=False)

    points, probabilities = fitted(labels.tolist(), logits, thresholds={"nodule": {"sensitivity": target}})
    called = probabilities >= points.thresholds[0]
    assert called[labels].mean() >= target
    assert called[~labels].mean() == pytest.approx(alarms[found >= target].min())
    assert "Youden" in points.abnormal.rule

    points, probabilities = fitted(labels.tolist(), logits, threshold={"specificity": target})
    called = probabilities >= points.thresholds[0]
    assert (~called[~labels]).mean() >= target
    assert called[labels].mean() == pytest.approx(found[1 - alarms >= target].max())


def test_only_validation_cases_have_a_say():
    labels, logits = binormal(200)
    cases = [Case(str(i), str(i), "A", "validation", (bool(label),)) for i, label in enumerate(labels)]
    others = [replace(case, split=split) for split in ("train", "test") for case in cases]
    reversed_too = np.concatenate([logits, -logits, -logits])[:, None]
    assert fit_operating_points(["a"], cases + others, reversed_too, EvaluationSettings()) == (
        fit_operating_points(["a"], cases, logits[:, None], EvaluationSettings())
    )


@pytest.mark.parametrize(
    "rule",
    ["best", "30", {"fixed": 0.3, "specificity": 0.9}, {"sensitivity": 95}, {"sensitivity": 0.9, "specificity": 0.9}],
)
def test_an_impossible_rule_is_refused(rule):
    with pytest.raises(ValidationError, match="threshold"):
        EvaluationSettings.model_validate({"threshold": rule})


def test_a_rule_for_a_misspelt_finding_suggests_the_right_one():
    with pytest.raises(InputError, match="Did you mean 'nodule'"):
        fitted([True], [0], thresholds={"nodules": "youden"})


def test_using_operating_points_imports_only_numpy():
    code = "import sys, workloads.evaluation.operating; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"scipy", "sklearn", "pyarrow", "pydantic", "cv2", "torch"} & set(loaded.split())


def test_a_centre_that_lacks_a_finding_does_not_inflate_abnormal():
    random = np.random.default_rng(0)
    truth = random.random((2000, 2)) < 0.15
    logits = random.normal(size=truth.shape) + truth
    labels = [(bool(a), bool(b) if i % 2 else None) for i, (a, b) in enumerate(truth)]
    cases = [Case(str(i), str(i), "A", "validation", each) for i, each in enumerate(labels)]
    points = fit_operating_points(["a", "b"], cases, logits, EvaluationSettings())
    assert points.probabilities(logits)[:, -1].mean() == pytest.approx(truth.any(axis=1).mean(), abs=0.03)
