import threading
from dataclasses import replace

import numpy as np
import pytest

from tests.workloads.learning.made import ALONE, plan
from workloads.cohort import shard
from workloads.cohort.store import Address, Cohort
from workloads.evaluation.history import History
from workloads.learning import batches
from workloads.learning.checkpoint import Saver, State
from workloads.learning.crops import Crop
from workloads.learning.sampling import Example
from workloads.storage import Location


def test_many_fetches_are_in_flight_before_the_first_is_decoded(cohort, monkeypatch):
    together, fetch = threading.Barrier(batches.REQUESTS, timeout=30), Cohort.fetch
    monkeypatch.setattr(Cohort, "fetch", lambda _, case: (together.wait(), fetch(cohort, case))[1])
    remote = replace(cohort, location=Location("s3://bucket/cohorts/one"))
    cases = cohort.cases[: 2 * batches.REQUESTS]
    groups = [[Example(case, Crop(), case.labels)] for case in cases]
    read = [batch.pixels[0].numpy() for batch in batches.read_ahead(remote, groups, ALONE.device)]
    assert np.array_equal(read, [fetch(cohort, case)() for case in cases])


@pytest.mark.parametrize("stored", [True, False])
def test_half_size_pictures_are_the_same_whether_or_not_the_shard_holds_them(cohort, stored):
    case, pixels = cohort.cases[0], cohort.pixels(cohort.cases[0]) + 60_000
    halves = {"a": shard.encode(shard.halve(pixels))} if stored else None
    shard.write_shard(cohort.location.parent.parent / f"{stored}.parquet", {"a": shard.encode(pixels)}, halves)
    other = replace(cohort, addresses={case.image_id: Address(f"{stored}.parquet", 0)})
    assert np.array_equal(other.fetch(case, half=True)(), pixels.reshape(32, 2, 32, 2).mean((1, 3)).astype(int))
    assert np.array_equal(other.pixels(case), pixels)


def test_training_does_not_wait_for_a_slow_upload_and_loses_no_validation_scores(cohort, tmp_path, monkeypatch):
    (stage,) = plan(cohort, tmp_path, curriculum=False)
    saver, begun, free, written = Saver(stage), threading.Event(), threading.Event(), []

    def slow(tensors, notes, earlier):
        begun.set()
        assert free.wait(30)
        written.append(len(notes["history"]["epochs"]))

    monkeypatch.setattr(saver, "_write", slow)
    for epoch in 1, 2, 3, 4:
        saver.save(State(History("whole", "CPU", (None,) * epoch)), np.full(1, epoch))
        assert begun.wait(30)
    free.set()
    saver.wait()
    assert written == [1, 4]
    assert [stage.logits(epoch).item() for epoch in (1, 2, 3, 4)] == [1, 2, 3, 4]
