"""Runs that are broken again and again, held to the demo that was left alone. `make test-cluster` runs these."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient

from tests.cluster.lab import MLFLOW
from tests.cluster.saboteur import Saboteur
from tests.cluster.studies import EPOCHS, curve
from workloads.storage import Location

pytestmark = pytest.mark.slow

ON_THE_SAME_NODES = {
    "ingest": ("worker", "driver", "worker"),
    "patch": ("worker", "worker", "driver", "worker"),
    "whole": ("worker", "stop", "worker", "driver", "worker"),
    "scoring": ("worker",),
    "judging": ("driver",),
    "recording": ("driver",),
}
WITH_NODES_LOST = {"ingest": ("node",), "patch": ("node",), "whole": ("silent node", "node", "tracking server")}


def broken_run(lab, name, faults, seed):
    saboteur = Saboteur(lab, name, seed)
    for phase, victims in faults.items():
        for victim in victims:
            saboteur.strike(phase, victim)
    result = saboteur.finish()
    assert [each.phase for each in saboteur.outcomes] == [phase for phase in faults for _ in faults[phase]]
    return result, saboteur.outcomes


def assert_nothing_is_lost_or_repeated(result, demo):
    client = MlflowClient(MLFLOW)
    runs = client.search_runs([client.get_run(result["run_id"]).info.experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 3  # the run, and a child for each centre
    for stage, epochs in EPOCHS.items():
        assert [step for step, _ in curve(result, f"{stage}/loss")] == list(range(1, epochs + 1))
        assert curve(result, f"{stage}/learning_rate") == curve(demo, f"{stage}/learning_rate")
    ours, theirs = (
        pq.read_table(pa.BufferReader(Location(each["predictions"]).read_bytes())).to_pandas()
        for each in (result, demo)
    )
    assert ours.image_id.is_unique
    assert ours.value_counts(["centre", "split"]).to_dict() == theirs.value_counts(["centre", "split"]).to_dict()


def test_killed_workers_and_drivers_change_no_weight(lab, demo):
    result, _ = broken_run(lab, "killed", ON_THE_SAME_NODES, seed=1)
    assert_nothing_is_lost_or_repeated(result, demo)
    ours, theirs = ((Location(each["model"]) / "weights.safetensors").read_bytes() for each in (result, demo))
    assert ours == theirs
    assert curve(result, "whole/loss") == curve(demo, "whole/loss")
    assert result["metrics"] == demo["metrics"]


def test_training_goes_on_without_a_node_or_the_tracking_server(lab, demo):
    result, outcomes = broken_run(lab, "shrunk", WITH_NODES_LOST, seed=2)
    assert_nothing_is_lost_or_repeated(result, demo)
    assert [each.workers for each in outcomes] == [None, 1, 1, 1, 2 if outcomes[-1].workers else None]
    assert "MLflow will be caught up" in lab.log
