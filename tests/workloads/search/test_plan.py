from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.workloads.search.test_space import FINDINGS, default
from workloads.search.plan import Planner
from workloads.search.space import CLASS_WEIGHT, WEIGHTS, Space
from workloads.search.trial import control_of

RATE = "train.whole.learning_rate"


def planned(count, space=None, branches=True, trials=()):
    """A higher rate scores higher."""
    planner, trials = Planner(space or default(), count, 0, FINDINGS, branches), list(trials)
    while trial := planner.next_trial(trials):
        trials.append(replace(trial, status="finished", epochs=1, scores=[trial.values[RATE]]))
    return trials


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.integers(1, 20), st.booleans())
def test_branches_change_only_weights_and_a_probe_only_one_findings(count, branches):
    trials = planned(count, branches=branches)
    assert [trial.number for trial in trials] == list(range(count))
    whole = [trial for trial in trials if trial.trunk is None]
    assert len(whole) == (min(max(round(count**0.5), 2), count) if branches else count)
    for trial in trials[len(whole) :]:
        trunk = trials[trial.trunk]
        assert trunk.score == max(each.score for each in whole)
        assert all(key.startswith(WEIGHTS) for key in trial.values if trial.values[key] != trunk.values[key])
    for probe in (trial for trial in trials if trial.raises):
        control = control_of(probe, trials).values
        assert {key.rpartition(".")[2] for key in control if probe.values[key] != control[key]} == {probe.raises}
        assert all(probe.values[key] >= control[key] for key in control)


@pytest.mark.parametrize("branches", [True, False])
def test_sixteen_trials_raise_each_finding_once(branches):
    assert [trial.raises for trial in planned(16, branches=branches) if trial.raises] == list(FINDINGS)


def test_no_branch_starts_while_a_trunk_is_training_or_from_one_that_diverged():
    planner, trunks = Planner(default(), 16, 0, FINDINGS, True), planned(16)[:4]
    assert planner.next_trial([*trunks[:3], replace(trunks[3], status="running")]) is None
    assert planner.next_trial([replace(trunk, status="diverged") for trunk in trunks]).trunk is None


def test_a_search_over_lists_still_tries_every_combination_and_ends():
    weight = CLASS_WEIGHT + "a"
    trials = planned(30, Space({RATE: (1, 2, 3), weight: (1.0, 2.0, 4.0)}, {RATE: 1, weight: 1.0}, FINDINGS))
    assert len({tuple(trial.values.values()) for trial in trials}) == 9
    assert len(trials) <= 11


def test_an_extended_search_adds_trunks_and_keeps_what_it_has():
    first = planned(9)
    extended = planned(25, trials=first)
    assert extended[:9] == first
    assert sum(trial.trunk is None for trial in extended) == 5
    late = planned(16, trials=planned(4))
    assert [control_of(trial, late).values == late[trial.trunk].values for trial in late if trial.raises] == [True] * 3
