from dataclasses import replace
from math import log, prod

import numpy as np
import pytest

from workloads.learning.recipe import RECIPES, LossSettings, TrainSettings
from workloads.search.result import SearchResult
from workloads.search.settings import Range, TuneSettings
from workloads.search.space import CLASS_WEIGHT, POSITIVE_WEIGHT, Space, default_space
from workloads.search.trial import Trial, ranked

FINDINGS = ("a", "b", "c")


def default(**class_weights):
    train = TrainSettings(**RECIPES["default"]["train"])
    loss = LossSettings(**RECIPES["default"]["loss"], class_weights=class_weights)
    own = {
        "train.whole.learning_rate": train.whole.learning_rate,
        "train.patch.learning_rate": train.patch.learning_rate,
    }
    for finding in FINDINGS:
        own[CLASS_WEIGHT + finding], own[POSITIVE_WEIGHT + finding] = map(float, loss.weights_of(finding))
    return Space(default_space(FINDINGS, train, loss), own, FINDINGS)


def search(space, count, score):
    trials = []
    for number in range(count):
        values = space.propose(trials, seed=0)
        trials.append(Trial(number, values, "finished", epochs=1, scores=[score(values)]))
    return trials


def test_the_first_trial_is_the_study_and_the_rest_have_no_common_scale():
    space = default(a=5)
    first, *others = search(space, 12, lambda values: 0.5)
    assert first.values == space.own
    assert [prod(trial.values[CLASS_WEIGHT + f] for f in FINDINGS) for trial in others] == pytest.approx(
        [1] * 11, abs=0.01
    )
    assert len({trial.values["train.patch.learning_rate"] for trial in (first, *others)}) == 3
    assert len({str(trial.values) for trial in others}) == 11


def test_it_climbs_away_from_a_planted_bad_weight_and_says_which_setting_mattered():
    space = default(a=0.001)
    trials = search(space, 25, lambda values: -abs(log(values[CLASS_WEIGHT + "a"])))
    assert ranked(trials)[0].values[CLASS_WEIGHT + "a"] > 0.5
    influences = {each.key: each for each in SearchResult("test", space.dimensions, trials).influences()}
    assert influences[CLASS_WEIGHT + "a"].share > 0.6
    assert influences[CLASS_WEIGHT + "a"].p < 0.01 < influences[POSITIVE_WEIGHT + "b"].p


def test_a_proposal_depends_only_on_the_trials_so_far():
    trials = search(default(), 10, lambda values: values["train.whole.learning_rate"])
    trials[3], trials[4] = replace(trials[3], status="diverged"), replace(trials[4], status="stopped", epochs=9)
    assert default().propose(trials, 0) == default().propose(trials, 0) != default().propose(trials, 1)


def test_whole_numbers_and_choices_outside_the_studys_own_value():
    space = Space({"epochs": Range(low=1, high=4), "mirror": (False,)}, {"epochs": 9, "mirror": True}, ())
    tried = [trial.values for trial in search(space, 5, lambda values: 0.5)[1:]]
    assert sorted(values["epochs"] for values in tried) == [1, 2, 3, 4]
    assert space.propose(search(space, 5, lambda values: 0.5), 0) is None


def test_a_setting_that_the_study_leaves_unset_can_be_searched():
    space = Space({"warm_up": Range(low=0.1, high=0.3)}, {"warm_up": None}, ())
    assert all(0.1 <= trial.values["warm_up"] <= 0.3 for trial in search(space, 3, lambda values: 0.5)[1:])


def test_only_a_finished_trial_wins_and_a_diverged_one_is_last():
    trials = [
        Trial(n, {}, status, 2, [score])
        for n, (status, score) in enumerate([("diverged", 1), ("stopped", 0.9), ("finished", 0.6)])
    ]
    assert [trial.number for trial in ranked(trials)] == [2, 1, 0]


def test_a_space_may_be_nested_like_the_rest_of_the_file():
    nested = TuneSettings(space={"train": {"whole": {"epochs": {"low": "1", "high": "4"}}, "mirror": ["true"]}})
    assert nested.space == {"train.whole.epochs": Range(low=1, high=4), "train.mirror": ("true",)}


def test_noise_is_seldom_said_to_matter():
    random, space = np.random.default_rng(0), default()
    trials = search(space, 8, lambda values: 0.0)
    ps = [
        each.p
        for _ in range(30)
        for each in SearchResult(
            "test", space.dimensions, [replace(t, scores=[random.normal()]) for t in trials]
        ).influences()
    ]
    assert np.mean(np.array(ps) < 0.05) < 0.1
