import threading

import pytest

from orchestrator.train import side_by_side as module
from orchestrator.train.side_by_side import SLOT, side_by_side


@pytest.fixture(autouse=True)
def without_ray(monkeypatch):
    monkeypatch.setattr(module.runtime, "connect", lambda: None)


def test_runs_go_on_together_and_their_results_keep_their_order():
    pair = threading.Barrier(2, timeout=30)
    tasks = [(str(number), lambda number=number: (pair.wait(), number)[1]) for number in range(6)]
    assert side_by_side(tasks, 2) == list(range(6))


def test_a_failure_stops_the_others_and_starts_no_more():
    begun, seen = threading.Event(), []

    def long():
        begun.set()
        seen.append(SLOT.get().stop.wait(30))
        raise KeyboardInterrupt

    def failing():
        begun.wait(30)
        raise ValueError("the cause")

    with pytest.raises(ValueError, match="the cause"):
        side_by_side([("long", long), ("failing", failing), ("later", lambda: seen.append("later"))], 2)
    assert seen == [True]
