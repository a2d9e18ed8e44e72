import pytest

from orchestrator.references import find_model, find_run, split_runs
from orchestrator.runs import Run
from orchestrator.tracking.address import embedded_uri
from orchestrator.tracking.experiment import Experiment
from orchestrator.tracking.model import log_model
from tests.models import random_model
from workloads.errors import InputError
from workloads.storage import Location


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A run in demo/runs, with its model registered, and the ids of it and of a centre's run in MLflow."""
    storage = Location.of(tmp_path_factory.mktemp("work") / "demo/runs")
    run = Run(storage / "runs/a", "study", "title", "cohort", (), ("A",), {}).begin()
    random_model(run.model.uri)
    experiment = Experiment.open(embedded_uri(storage), "study")
    entry = experiment.entry(run.token, "title", tags={"cxr.folder": run.folder.uri})
    centre = experiment.entry("centre", "A", entry, {"centre": "A"})
    run.mlflow_id_file.write_json({"run_id": entry.id})
    log_model(entry, run.model)
    experiment.client.create_registered_model("chest")
    experiment.client.create_model_version("chest", f"runs:/{entry.id}/model", entry.id)
    experiment.client.set_registered_model_alias("chest", "champion", "1")
    return run, {"id": entry.id, "centre": centre.id}


@pytest.mark.parametrize(
    "reference",
    [
        *("demo/runs/runs/a", "demo/runs/runs/a/model/", "{id}", "runs:/{id}", "runs:/{id}/model", "{centre}"),
        *("models:/chest@champion", "models:/chest/1"),
    ],
)
def test_every_kind_of_reference_leads_to_the_run_and_its_model(recorded, monkeypatch, reference):
    run, ids = recorded
    monkeypatch.chdir(run.storage.parent.parent.uri)
    assert find_run(reference.format(**ids)) == run
    assert find_model(reference.format(**ids)).fingerprint() == find_model(run.model.uri).fingerprint()


def test_without_the_storage_a_model_comes_from_mlflows_artifacts(recorded, monkeypatch, tmp_path):
    run, ids = recorded
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="no MLflow to ask"):
        find_model(ids["id"])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", embedded_uri(run.storage))
    fetched = find_model(ids["id"])
    assert fetched.folder != run.model
    assert (fetched.fingerprint(), fetched.seen()) == (find_model(run.model.uri).fingerprint(), {"seen-1"})


@pytest.mark.parametrize(
    ("reference", "fault"),
    [
        ("nowhere", "does not exist"),
        ("0" * 32, "has no runs:/0000"),
        ("models:/chest@challenger", "has no models:/chest@challenger"),
        ("models:/chest/2", "has no models:/chest/2"),
        ("models:/chest", "names no version"),
    ],
)
def test_a_reference_to_nothing_is_the_users_to_mend(recorded, reference, fault):
    for find in find_run, find_model:
        with pytest.raises(InputError, match=fault):
            find(reference, recorded[0].storage)


def test_a_mistyped_database_is_not_created(tmp_path):
    with pytest.raises(InputError, match=r"typo\.db does not exist"):
        find_model("models:/chest/1", tracking_uri=f"sqlite:///{tmp_path}/typo.db")
    assert not list(tmp_path.iterdir())


def test_commas_join_runs_unless_they_are_in_a_folders_name(tmp_path):
    (folder := tmp_path / "a,b").mkdir()
    ids = [f"{number:032x}" for number in range(10)]
    assert split_runs(",".join(ids)) == ids
    assert split_runs(str(folder)) == [str(folder)]
