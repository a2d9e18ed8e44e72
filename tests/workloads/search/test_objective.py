import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from workloads.cohort.case import Case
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


def test_a_real_gain_has_an_interval_above_zero_and_none_has_none():
    gain, low, high = objective().gain(LOGITS, LOGITS + LABELS[:, None])
    assert 0 < low < gain < high
    assert objective().gain(LOGITS, LOGITS) == (0, 0, 0)
