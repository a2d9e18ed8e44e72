from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, norm
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.workloads.evaluation.made import make_cases
from workloads.cohort.case import Case, label_matrix
from workloads.evaluation.intervals import average, holm, share_estimate, subtract
from workloads.evaluation.performance import ranking
from workloads.evaluation.resampling import Resamples


def resampled(patients, count=4000):
    return Resamples.draw([Case(str(i), str(p), "A", "test", ()) for i, p in enumerate(patients)], count)


def share(right, of, copies=1):
    resamples = resampled(np.repeat(range(of), copies))
    return share_estimate(resamples.mean(np.repeat(np.arange(of) < right, copies)), resamples.support())


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5), st.integers(0, 9)), max_size=25))
def test_every_resample_agrees_with_scikit_learn_on_the_repeated_images(rows):
    present, scores, patients = map(np.array, zip(*rows, (True, 3, 0), (False, 3, 0), strict=True))
    resamples = resampled(patients, 5)
    estimates = ranking(present, scores / 5, resamples)
    for metric, oracle in {"auc": roc_auc_score, "average_precision": average_precision_score}.items():
        values = [estimates[metric].value, *estimates[metric].draws]
        for value, times in zip(values, resamples.counts[resamples.patients].T.astype(int), strict=True):
            if len(set(labels := np.repeat(present, times))) == 2:
                assert value == pytest.approx(oracle(labels, np.repeat(scores, times)))


@pytest.mark.parametrize(("right", "of"), [(4, 4), (0, 4), (1, 1), (15, 20), (81, 263), (999, 1000)])
def test_with_one_image_a_patient_a_share_gets_wilsons_interval(right, of):
    estimate, wilson = share(right, of), binomtest(right, of).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(wilson, abs=0.03 * (wilson.high - wilson.low))


@pytest.mark.parametrize("right", [30, 40])
def test_copies_of_each_image_add_no_certainty(right):
    once, five_times = share(right, 40), share(right, 40, copies=5)
    assert (five_times.low, five_times.high) == pytest.approx((once.low, once.high), abs=0.01)


def test_a_perfect_auc_keeps_a_width_that_shrinks_with_more_patients():
    lows = []
    for positives in (4, 40):
        present = np.arange(200) < positives
        area = ranking(present, present.astype(float), resampled(range(200), 200))["auc"]
        assert (area.value, area.high, area.few) == (1, 1, positives == 4)
        lows.append(area.low)
    assert lows[0] < 0.8 < lows[1] < 0.99


def test_a_difference_matches_newcombes_published_example():
    # Newcombe (1998), "Interval estimation for the difference between independent proportions", 56/70 - 48/80.
    difference = subtract(share(56, 70), share(48, 80))
    assert (difference.low, difference.high) == pytest.approx((0.0524, 0.3339), abs=0.005)
    assert difference.p_value(difference.low) == pytest.approx(0.05)
    assert difference.p_value(difference.high) == pytest.approx(0.05)


def test_a_mean_of_independent_shares_is_about_as_sure_as_their_pool():
    estimate = share(27, 30)
    parts = [replace(estimate, draws=np.roll(estimate.draws, shift)) for shift in range(8)]
    mean, pool = average(parts), binomtest(8 * 27, 8 * 30).proportion_ci(method="wilson")
    assert (mean.low, mean.high) == pytest.approx(pool, abs=0.004)
    assert average([estimate] * 8).low == pytest.approx(estimate.low)


def test_holm_steps_down_and_keeps_the_order():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    assert holm([]) == []


@pytest.mark.parametrize("repeats", [0, 2])
def test_intervals_hold_the_true_auc_95_times_in_100(repeats):
    studies = tuple(map(str, range(1200)))  # each finding is a study of its own
    cases = make_cases("A", 150, studies, repeats=repeats, drawn=False)
    random, resamples, held = np.random.default_rng(0), Resamples.draw(cases, 400), []
    for present in label_matrix(cases).T == 1:
        own, shared = random.normal(size=(2, len(cases)))
        scores = present * 2 * norm.ppf(0.8) + own + shared[resamples.patients]
        area = ranking(present, scores, resamples)["auc"]
        held.append(area.low <= 0.8 <= area.high)
    assert 0.93 <= np.mean(held) <= 0.97
