import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.workloads.evaluation.made import FINDINGS, QUICK, evaluated, make_cases, make_run, make_scores
from workloads.cohort.case import Case
from workloads.evaluation.arms import Arm
from workloads.evaluation.comparison import compare
from workloads.evaluation.operating import OperatingPoints, fit_operating_points
from workloads.evaluation.predictions import predictions_table
from workloads.evaluation.settings import EvaluationSettings

OWN = EvaluationSettings(per_centre=True, threshold={"sensitivity": 0.9}, resamples=200)


@pytest.fixture(scope="module")
def shifted():
    """Scores run lower at B, where findings are rarer too."""
    cases = make_cases("A", 2400, prevalence=0.4, drawn=False) + make_cases("B", 2400, prevalence=0.12, drawn=False)
    scores = make_scores(cases)
    scores.logits[2400:] -= 1
    return cases, scores


def test_each_centre_meets_the_target_and_is_calibrated_to_its_own_prevalence(shifted):
    shared, own = (evaluated(*shifted, settings=OWN.model_copy(update={"per_centre": on})) for on in (False, True))
    assert max(shared.metrics["B"][f"sensitivity/{name}"] for name in FINDINGS) < 0.8
    for name, centre in own.centres.items():
        for outcome, row in centre.outcomes.items():
            assert row.estimates["sensitivity"].value == pytest.approx(0.9, abs=0.07)
            assert centre.calibration[outcome].mean_probability == pytest.approx(
                centre.calibration[outcome].prevalence, abs=0.04
            )
        assert own.metrics[name]["auc/macro"] == pytest.approx(shared.metrics[name]["auc/macro"])
    assert replace(own.operating_points, centres={}) == shared.operating_points
    assert "evaluation.per_centre=true" in " ".join(shared.lines())

    rows = predictions_table(FINDINGS, *shifted, own.operating_points).to_pandas()
    positives = rows.query("centre == 'B' and split == 'test' and nodule_label == 1").nodule
    assert (positives >= own.metrics["B"]["threshold/nodule"]).mean() == own.metrics["B"]["sensitivity/nodule"]


def test_the_fewer_positives_the_nearer_the_threshold_is_to_the_shared_one(shifted):
    cases, scores = shifted
    positives = [
        i for i, case in enumerate(cases) if (case.centre, case.split, case.labels[0]) == ("B", "validation", 1)
    ]
    logits, moves = scores.logits.copy(), []
    logits[positives, 0] = -4
    for count in 0, 2, 10, 20:
        fewer = [replace(case, split="test") if i in positives[count:] else case for i, case in enumerate(cases)]
        points = fit_operating_points(FINDINGS, fewer, logits, OWN, shared_by=["A"])
        assert points.points[0].positives == points.at("A").points[0].positives
        moves.append(points.at("B").points[0].cut - points.points[0].cut)
    assert np.divide(moves, moves[-1]) == pytest.approx([0, 0.1, 0.5, 1], abs=1e-6)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from("AB"), st.sampled_from([True, False, None]), st.integers(-8, 8)), max_size=30),
    st.sampled_from(["youden", {"sensitivity": 0.9}, {"specificity": 1}, "0.3"]),
)
def test_whatever_validation_holds_every_centre_gets_points_that_rise_and_can_be_saved(rows, rule):
    cases = [Case("", "", centre, "validation", (label,)) for centre, label, _ in rows] + [
        Case("", "", "C", "test", (1,))
    ]
    logits = np.array([*(logit for _, _, logit in rows), 0.0])[:, None]
    points = fit_operating_points(["a"], cases, logits, EvaluationSettings(per_centre=True, threshold=rule))
    assert OperatingPoints.parse(json.loads(json.dumps(points.to_json(), allow_nan=False))) == points
    assert points.at("C").thresholds == pytest.approx(points.thresholds)
    for own in points.centres.values():
        assert (np.diff(own.probabilities(np.linspace(-8, 8, 9)[:, None]), axis=0) >= 0).all()
        assert rule != "0.3" or own.thresholds.tolist() == points.thresholds.tolist() == [0.3, 0.3]


def test_a_comparison_with_shared_thresholds_says_what_each_centre_gains(shifted):
    run = replace(make_run(shifted[0]), scores=shifted[1])
    arms = [
        Arm(str(on), [replace(run, operating_points=fit_operating_points(FINDINGS, run.cases, run.scores.logits, how))])
        for on, how in ((False, QUICK), (True, EvaluationSettings(per_centre=True)))
    ]
    assert "For nodule, sensitivity rose" in " ".join(compare(arms, QUICK).verdicts()["True", "B"])
