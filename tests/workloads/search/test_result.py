import pytest

from workloads.search.result import SearchResult
from workloads.search.trial import Trial


@pytest.mark.parametrize(("epochs", "rung"), [(1, 1), (10, 1), (11, 2), (300, 30)])
def test_the_first_rung_is_the_epoch_that_ends_a_tenth_of_the_stage(epochs, rung):
    scores = list(range(1, epochs + 1))
    assert Trial(0, {}, epochs=epochs, scores=scores).first_score == rung
    assert Trial(0, {}, epochs=epochs, scores=scores[: rung - 1]).first_score is None


@pytest.mark.parametrize(("score", "said"), [(1.0, "harder objective"), (0.9, "nothing that was tried beat them")])
def test_a_search_that_had_no_room_to_gain_says_so(score, said):
    trials = [Trial(number, {}, "finished", 1, [score]) for number in range(2)]
    assert said in SearchResult("sensitivity", {}, trials, (0, 0, 0)).lines()[-1]
