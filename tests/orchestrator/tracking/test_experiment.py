import math
import shutil
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name

from orchestrator.tracking.address import database_file, embedded_uri, tracking_uri, uri_beside, without_password
from orchestrator.tracking.experiment import Experiment, safe_key
from orchestrator.tracking.server import serve
from workloads.errors import InputError
from workloads.storage import Location

names = st.text(st.characters(codec="utf-8") | st.sampled_from("./ <%"), min_size=1, max_size=8)


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    return embedded_uri(Location.of(tmp_path_factory.mktemp("mlflow") / "50% 흉부?"))


@settings(derandomize=True, deadline=None)
@given(names, names)
def test_any_name_gives_a_key_that_mlflow_takes(finding, centre):
    assert _validate_metric_name(safe_key(f"auc/{finding}/{centre}")) is None


def test_plain_and_korean_names_stay_and_others_stay_apart():
    assert safe_key("auc/결절 a_b-1.5") == "auc/결절 a_b-1.5"
    assert safe_key("auc/<3cm") != safe_key("auc/>3cm")


def test_long_names_fit_a_key_and_stay_apart():
    keys = {safe_key(f"auc/{'(' * 100}/{centre}") for centre in "AB"}
    assert [_validate_metric_name(key) for key in keys] == [None, None]


def test_a_copied_storage_keeps_its_artifacts_and_leaves_the_original_alone(uri, tmp_path):
    (tmp_path / "a.txt").write_text("a")
    original = database_file(uri).parent
    tags = {"cxr.folder": f"{original.parent}/runs/a"}
    Experiment.open(uri, "copied").entry("before", "name", tags=tags).log_files(Location.of(tmp_path), ["a.txt"])
    copy = shutil.copytree(original, tmp_path / "copy/mlflow")
    experiment = Experiment.open(embedded_uri(Location.of(copy.parent)), "copied")
    before, after = (experiment.entry(token, "name") for token in ("before", "after"))
    after.log_files(Location.of(tmp_path), ["a.txt"])
    assert before.run.info.artifact_uri.startswith(copy.as_uri())
    assert before.run.data.tags["cxr.folder"] == f"{copy.parent}/runs/a"
    assert [each.path for each in experiment.client.list_artifacts(before.id)] == ["a.txt"]
    assert [len(list(folder.rglob("a.txt"))) for folder in (original, copy)] == [1, 2]


def test_a_run_that_was_deleted_comes_back_with_children_of_its_own(uri):
    experiment = Experiment.open(uri, "deleted run")
    for _ in range(2):
        parent = experiment.entry("parent", "name")
        assert experiment.entry("child", "name", parent).run.data.tags["mlflow.parentRunId"] == parent.id
        experiment.client.delete_run(parent.id)


def test_the_ui_refuses_a_port_that_is_taken(uri):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="--port"):
        serve(uri, taken.getsockname()[1])


def test_logging_again_doubles_nothing(uri):
    for _ in range(2):
        entry = Experiment.open(uri, "a '%' study").entry("token", "name")
        entry.describe({"seed": "1"})
        entry.log_steps([(1, 0.5, {"loss": 2.0}), (2, 1.5, {"loss": 1.0})])
        entry.log_once({"auc/rare": None})
    (run,) = entry.client.search_runs([entry.run.info.experiment_id])
    assert [point.value for point in entry.client.get_metric_history(entry.id, "loss")] == [2, 1]
    assert math.isnan(run.data.metrics["auc/rare"])


def test_a_deleted_experiment_is_named_with_its_mend(uri):
    experiment = Experiment.open(uri, "gone")
    experiment.client.delete_experiment(experiment.id)
    with pytest.raises(InputError, match="mlflow experiments restore"):
        Experiment.open(uri, "gone")


def test_remote_storage_needs_a_tracking_address():
    with pytest.raises(InputError, match=r"Set tracking\.uri"):
        tracking_uri(None, Location("s3://bucket/runs"))


def test_more_about_a_run_goes_to_its_moved_database_or_to_the_address_with_the_password(tmp_path, monkeypatch):
    storage = Location.of(tmp_path)
    (storage / "mlflow/mlflow.db").write_bytes(b"")
    assert uri_beside("sqlite:////before/mlflow/mlflow.db", storage) == embedded_uri(storage)
    assert uri_beside("postgresql://cxr@db/mlflow", storage) == "postgresql://cxr@db/mlflow"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://cxr:secret@db/mlflow")
    assert uri_beside("postgresql://cxr@db/mlflow", storage) == "postgresql://cxr:secret@db/mlflow"
    assert uri_beside("https://own.example", storage) == "https://own.example"
    assert uri_beside("sqlite:////before/mlflow/mlflow.db", storage) == embedded_uri(storage)


def test_a_password_is_never_shown():
    assert without_password("postgresql://cxr:secret@db/mlflow") == "postgresql://cxr@db/mlflow"
