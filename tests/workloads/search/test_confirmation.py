from dataclasses import replace

import numpy as np
import pytest

from benchmarks.confirmation import simulate
from tests.workloads.evaluation.made import make_cases
from workloads.search import estimates
from workloads.search.confirmation import confirm
from workloads.search.effects import weight_effects
from workloads.search.objective import Objective
from workloads.search.settings import TuneSettings
from workloads.search.trial import Trial

FINDINGS = ("a", "b")


@pytest.fixture
def estimator(monkeypatch):
    monkeypatch.setattr(estimates, "RESAMPLES", 200)
    cases = make_cases("A", 300, FINDINGS, drawn=False)
    return estimates.Estimator(Objective.of(TuneSettings(), FINDINGS, cases), cases)


def finished(number, score=0.5, **fields):
    return Trial(number, {}, "finished", 1, [score], **fields)


def test_luck_seldom_wins_and_a_real_gain_does(estimator):
    random = np.random.default_rng(0)
    lucky = [simulate(estimator, 0.8, 0.007, 0, random)[0] for _ in range(40)]
    assert sum(each.winner is not None for each in lucky) <= 4
    detectable = np.median([each.detectable for each in lucky])
    real = [simulate(estimator, 0.8, 0.007, detectable, random)[0].winner for _ in range(20)]
    assert sum(each is not None and each.trial.number == 1 for each in real) >= 14


def test_only_the_best_few_that_are_ahead_are_repeated_and_one_that_diverges_loses(estimator):
    trials = [finished(number, score) for number, score in enumerate([0.7, 0.71, 0.6, 0.74, 0.72, 0.73])]
    wanted = confirm(trials, [], 3, None).wanted
    assert [(each.number, each.repeat) for each in wanted] == [(0, 1), (3, 1), (5, 1), (4, 1)]
    found = confirm(trials, [replace(each, status="diverged") for each in wanted], 3, None)
    assert (found.wanted, found.winner) == ((), None)


def test_a_weight_that_only_shifts_scores_is_no_better_than_a_threshold_and_a_real_trade_is_named(estimator):
    labels = estimator.objective.labels
    control = np.random.default_rng(0).normal(size=labels.shape) + labels
    logits = [control, control + np.array([0.7, 0]), control + labels * [-0.6, 0.9]]
    trials = [finished(0), finished(1, raises="a"), finished(2, raises="b")]
    effects = weight_effects(trials, estimator, lambda trial: logits[trial.number])
    shifted, traded = effects.rows
    assert shifted.threshold.candidate.value > shifted.sensitivity and shifted.specificity[1] < shifted.specificity[0]
    assert shifted.threshold.difference.value == shifted.auc.difference.value == 0
    assert traded.auc.difference.low > 0 > traded.others.difference.high
    assert [line.split(" by ")[0] for line in effects.lines()] == [
        "At A, raising the weights of b raised its AUC",
        "At A, raising the weights of b lowered the other findings' mean AUC",
        "At A, raising the weights of b raised its sensitivity, beyond what moving the threshold does,",
    ]
