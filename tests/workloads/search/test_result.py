import pytest

from workloads.search.confirmation import Confirmation
from workloads.search.result import SearchResult
from workloads.search.trial import Trial


@pytest.mark.parametrize(("epochs", "rung"), [(1, 1), (10, 1), (11, 2), (300, 30)])
def test_the_first_rung_is_the_epoch_that_ends_a_tenth_of_the_stage(epochs, rung):
    scores = list(range(1, epochs + 1))
    assert Trial(0, {}, epochs=epochs, scores=scores).first_score == rung
    assert Trial(0, {}, epochs=epochs, scores=scores[: rung - 1]).first_score is None


def test_a_search_that_had_no_room_to_gain_says_so():
    trials = [Trial(number, {}, "finished", 1, [1.0]) for number in range(2)]
    assert "harder objective" in SearchResult("sensitivity", {}, trials).lines()[-1]


def test_the_highest_score_alone_does_not_replace_the_studys_own_settings():
    trials = [Trial(number, {}, "finished", 1, [score]) for number, score in enumerate([0.8, 0.9])]
    found = SearchResult("AUC", {}, trials, Confirmation(detectable=0.021))
    assert (found.leader.number, found.summary()["best_trial"], found.summary()["gain"]) == (1, 0, 0)
    assert found.lines()[0] == "No setting beat yours. A gain of about 0.021 in AUC could have been detected."
