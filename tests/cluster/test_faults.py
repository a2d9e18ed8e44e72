"""Runs that are broken again and again, held to the demo that was left alone. `make test-cluster` runs these."""

import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
import yaml
from mlflow import MlflowClient

from orchestrator.runs import Run
from orchestrator.study import load_study
from tests.cluster.lab import HEAD, JOBS, MLFLOW, NODES, SUBMITTER
from tests.cluster.saboteur import Saboteur, Sight
from tests.cluster.studies import DEMO, curve, study_file
from tests.command import wait_until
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


def test_a_ray_job_that_is_suspended_and_then_loses_its_head_ends_with_the_same_weights(services, demo, request):
    lab, storage = services, Location("s3://studies/job")
    request.addfinalizer(lab.stop_ray)
    study = load_study(study_file(lab), ["name=job", f"storage={storage}", *DEMO, "train.checkpoint_seconds=600"])
    job = {"study": yaml.safe_dump(study.model_dump(mode="json", exclude_unset=True), sort_keys=False)}

    def start(job_id):
        """As KubeRay does for each try."""
        lab.start_ray({"ray": "job", "job": job, "queue": "gpus"})
        lab.start_submitter(job_id)

    def status(job_id):
        return requests.get(f"{JOBS}/api/jobs/{job_id}", headers=lab.bearer).json()["status"]

    start("suspended")
    lab.wait_for(SUBMITTER, lambda: Sight.of(lab, storage).has_reached("patch"))
    on_head, *on_workers = (lab.pre_stop(pod) for pod in (HEAD, *NODES))
    for pod, hook in zip(NODES, on_workers, strict=True):  # as the kubelet would, within the grace period
        assert hook.wait(60) == 0
        assert not lab.processes(pod, "ray::RayTrainWorker")
        lab.kill(pod)
    assert on_head.wait(60) == 0
    assert status("suspended") == "FAILED"  # KubeRay would take STOPPED for the end of the RayJob
    wait_until(lambda: "Saving a checkpoint" in lab.log_of(SUBMITTER), 30)

    start("beheaded")
    lab.wait_for(SUBMITTER, lambda: Sight.of(lab, storage).has_reached("whole"))
    lab.kill(HEAD)

    start("finished")
    assert lab.running[SUBMITTER].wait(900) == 0
    assert status("finished") == "SUCCEEDED", lab.log_of(SUBMITTER)[-6000:]
    (folder,) = {storage / found[0] for file in storage.files() if (found := re.match(r"runs/[^/]+", file.path))}
    result = {"folder": str(folder), "run_id": (folder / "mlflow.json").read_json()["run_id"]}
    assert_nothing_is_lost_or_repeated(result, demo)
    weights = "weights.safetensors"
    assert (folder / "model" / weights).read_bytes() == (Location(demo["model"]) / weights).read_bytes()
