"""Runs that are broken again and again, held to the demo that was left alone. `make test-cluster` runs these."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient

from orchestrator.runs import Run
from tests.cluster.lab import MLFLOW
from tests.cluster.saboteur import Saboteur
from tests.cluster.studies import curve
from workloads.storage import Location

pytestmark = pytest.mark.slow

ON_THE_SAME_NODES = {
    "ingest": ("worker", "driver", "worker"),
    "patch": ("worker", "worker", "driver", "worker", "worker"),
    "whole": ("worker", "stop", "worker", "worker"),
    "scoring": ("worker",),
    "judging": ("driver",),
    "recording": ("driver",),
}
WITH_NODES_LOST = {"ingest": ("node",), "patch": ("node",), "whole": ("silent node", "node", "tracking server")}


def broken_run(lab, name, faults, seed, settings=()):
    saboteur = Saboteur(lab, name, seed, settings)
    for phase, victims in faults.items():
        for victim in victims:
            saboteur.strike(phase, victim)
    return saboteur.result, saboteur.recoveries


def assert_nothing_is_lost_or_repeated(result, demo):
    client = MlflowClient(MLFLOW)
    runs = client.search_runs([client.get_run(result["run_id"]).info.experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 3  # the run, and a child for each centre
    run, undisturbed = (Run.open(Location(each["folder"])) for each in (result, demo))
    for history, other in zip(run.histories(), undisturbed.histories(), strict=True):
        numbers = range(1, int(run.settings[f"train.{history.stage}.epochs"]) + 1)
        assert [(each.number, each.images) for each in history.epochs] == [(n, other.epochs[0].images) for n in numbers]
        assert curve(result, f"{history.stage}/loss") == [(each.number, each.loss) for each in history.epochs]
    ours, theirs = (
        pq.read_table(pa.BufferReader(each.predictions.read_bytes())).to_pandas() for each in (run, undisturbed)
    )
    assert ours.image_id.is_unique
    assert ours.value_counts(["centre", "split"]).to_dict() == theirs.value_counts(["centre", "split"]).to_dict()


def test_training_goes_on_without_a_node_or_the_tracking_server(lab, demo):
    # Long enough for each lost node to be replaced within the stage.
    result, recoveries = broken_run(lab, "shrunk", WITH_NODES_LOST, seed=2, settings=["train.whole.epochs=50"])
    assert_nothing_is_lost_or_repeated(result, demo)
    assert [each.workers for each in recoveries if each.epoch] == [1, 1, 1, 2]
    assert "MLflow will be caught up" in lab.log


def test_killed_workers_and_drivers_change_no_weight(lab, demo):
    result, recoveries = broken_run(lab, "killed", ON_THE_SAME_NODES, seed=1)
    assert {each.phase for each in recoveries} >= {"ingest", "patch", "whole", "judging"}
    assert_nothing_is_lost_or_repeated(result, demo)
    ours, theirs = ((Location(each["model"]) / "weights.safetensors").read_bytes() for each in (result, demo))
    assert ours == theirs
    assert result["metrics"] == demo["metrics"]
