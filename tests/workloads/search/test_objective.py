import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from workloads.cohort.case import Case
from workloads.evaluation.paired import paired_by_seed
from workloads.search.estimates import Estimator
from workloads.search.objective import Objective, sensitivity
from workloads.search.settings import TuneSettings

RANDOM = np.random.default_rng(0)
LABELS = np.arange(400) % 4 == 0
CENTRES = np.repeat(["good", "poor"], 200)
LOGITS = (RANDOM.normal(size=400) + LABELS * np.repeat([3, 0.5], 200))[:, None]
CASES = [Case(f"{i:03}", f"p{i // 2}", str(CENTRES[i]), "validation", (bool(LABELS[i]),)) for i in range(400)]
AREAS = [roc_auc_score(LABELS[half], LOGITS[half]) for half in (slice(200), slice(200, None))]


def objective(centres=("good", "poor"), **settings):
    return Objective.of(TuneSettings(**settings), ["f"], [case for case in CASES if case.centre in centres])


def test_centres_are_judged_apart():
    assert objective()(LOGITS) == pytest.approx(np.mean(AREAS))
    assert objective(objective="worst-centre")(LOGITS) == pytest.approx(AREAS[1])
    assert objective(["good"])(LOGITS[:200]) == pytest.approx(AREAS[0])


@pytest.mark.parametrize("settings", [{}, {"objective": "worst-centre"}, {"objective": "sensitivity", "finding": "f"}])
def test_no_shift_that_a_weight_or_a_hospital_causes_moves_it(settings):
    assert objective(**settings)(0.1 * LOGITS + 5 * (CENTRES == "poor")[:, None]) == objective(**settings)(LOGITS)


@pytest.mark.parametrize("specificity", [0.5, 0.833, 0.95])
def test_sensitivity_at_a_specificity_agrees_with_scikit_learn(specificity):
    false, true, _ = roc_curve(LABELS, LOGITS[:, 0], drop_intermediate=False)
    assert sensitivity(LABELS, LOGITS[:, 0], specificity) == pytest.approx(true[false <= 1 - specificity + 1e-9].max())


@pytest.mark.parametrize("settings", [{}, {"objective": "worst-centre"}, {"objective": "sensitivity", "finding": "f"}])
def test_the_estimate_is_the_objective_and_a_real_gain_lies_above_zero(settings):
    estimate = Estimator(judged := objective(**settings), CASES)
    before, after = estimate(LOGITS), estimate(LOGITS + LABELS[:, None])
    assert before.low < before.value == pytest.approx(judged(LOGITS)) and before.value < before.high
    gain = paired_by_seed([before], [after]).difference
    assert 0 < gain.low < gain.value < gain.high
    assert paired_by_seed([before], [before]).difference.low < 0


def test_each_resamples_sensitivity_is_that_of_its_repeated_images():
    estimate = Estimator(objective(), CASES)
    present, scores, resamples = estimate.cell(LOGITS, "poor", "f")
    for draw, found in enumerate(estimate.sensitivity(LOGITS, "poor", "f", 0.8).draws[:20], 1):
        rows = np.repeat(np.arange(200), resamples.counts[resamples.patients, draw].astype(int))
        assert found == pytest.approx(sensitivity(present[rows], scores[rows], 0.8))
