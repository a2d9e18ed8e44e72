from dataclasses import replace
from types import SimpleNamespace

from orchestrator.tune.steering import Halving, Proposer
from workloads.search.trial import Trial
from workloads.storage import Location


def trial(number, scores, status="running", **fields):
    return Trial(number, {}, status, 10, scores, **fields)


def verdicts(scheduler, ours):
    """After each of its epochs."""
    scheduler.on_trial_add(None, theirs := SimpleNamespace(trial_id=str(ours.number)))
    so_far = (replace(ours, scores=ours.scores[:epoch]) for epoch in range(1, len(ours.scores) + 1))
    return [scheduler.on_trial_result(None, theirs, {"trial": each}) for each in so_far]


def test_a_trial_that_is_faster_than_the_studys_own_is_judged_once_that_has_caught_up():
    scheduler = Halving([])
    assert verdicts(scheduler, trial(1, [0.5])) == verdicts(scheduler, trial(0, [0.7])) == ["CONTINUE"]
    assert scheduler.on_trial_result(None, SimpleNamespace(trial_id="1"), {"trial": trial(1, [0.5, 0.9])}) == "STOP"


def test_a_resumed_trial_is_not_judged_again_at_a_rung_that_it_passed():
    earlier = [trial(0, [0.7] * 10, "finished"), trial(1, [0.6] * 3, "paused"), trial(2, [0.9], "stopped")]
    assert verdicts(Halving(earlier), trial(1, [0.6] * 4)) == [*["CONTINUE"] * 3, "STOP"]


def test_a_trial_that_raises_a_weight_or_confirms_is_never_stopped():
    for kind in {"raises": "nodule"}, {"repeat": 1}:
        assert set(verdicts(Halving([trial(0, [0.7] * 10, "finished")]), trial(1, [0.5] * 9, **kind))) == {"CONTINUE"}


def test_a_trial_waits_for_one_that_trains_the_same_stage(tmp_path):
    job = SimpleNamespace(stages=[SimpleNamespace(folder="whole-same")])
    search = SimpleNamespace(folder=Location.of(tmp_path), job=lambda _: job, objective=None, next_trial=lambda: None)
    search.study = SimpleNamespace(name="study")
    proposer = Proposer(search, [trial(1, []), trial(2, [])], None, float("inf"))
    assert proposer.suggest("a")["assignment"].trial.number == 1
    assert proposer.suggest("b") is None
    proposer.on_trial_complete("a", {"trial": trial(1, [0.5])})
    assert proposer.suggest("b")["assignment"].trial.number == 2
    assert proposer.suggest("c") is None
    proposer.on_trial_complete("b", {"trial": trial(2, [0.5])})
    assert proposer.suggest("c") == Proposer.FINISHED
