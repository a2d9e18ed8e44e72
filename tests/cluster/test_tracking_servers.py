"""Real MLflow servers, as other teams set them up."""

import json
import os
import secrets
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

import pytest
import requests
from mlflow import MlflowClient

from orchestrator.check.preflight import check_tracking, require_ready
from orchestrator.tracking.server import SWITCHED_OFF
from orchestrator.tracking.upload import TIMEOUT, upload
from tests.command import TINY, cxr
from tests.hospital import Site
from tests.s3 import bucket  # noqa: F401
from tests.servers import ROOT, answers, free_ports, running
from workloads.errors import InputError
from workloads.phantom import write_phantom
from workloads.storage import Location

OLDEST = Path(sys.prefix, "oldest", "bin", "python")  # made by `make test-oldest`
PASSWORD = secrets.token_hex(16)


@contextmanager
def mlflow_server(folder, *options, python=sys.executable, environment={}):  # noqa: B006
    (port,) = free_ports(1)
    command = python, "-m", "mlflow", "server", "--backend-store-uri=sqlite:///mlflow.db", "--workers=1", *options
    uri, quiet = f"http://127.0.0.1:{port}", dict.fromkeys(SWITCHED_OFF, "false")
    with running((*command, f"--port={port}"), folder, lambda: answers(f"{uri}/health"), quiet | environment):
        yield uri


def logged_in(user):
    return patch.dict(os.environ, MLFLOW_TRACKING_USERNAME=user, MLFLOW_TRACKING_PASSWORD=PASSWORD)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """With logins, and without the artifact proxy."""
    folder = tmp_path_factory.mktemp("mlflow")
    settings = "database_uri = sqlite:///auth.db", "admin_username = admin", "default_permission = READ"
    (folder / "auth.ini").write_text("\n".join(("[mlflow]", *settings, "auth_cache_ttl_seconds = 600")))
    secret = dict.fromkeys(("MLFLOW_AUTH_ADMIN_PASSWORD", "MLFLOW_FLASK_SERVER_SECRET_KEY"), PASSWORD)
    options = "--app-name=basic-auth", "--no-serve-artifacts", f"--default-artifact-root={folder}/artifacts"
    with mlflow_server(folder, *options, environment=secret | {"MLFLOW_AUTH_CONFIG_PATH": "auth.ini"}) as uri:
        user = {"username": "jobs", "password": PASSWORD}
        requests.post(f"{uri}/api/2.0/mlflow/users/create", json=user, auth=("admin", PASSWORD)).raise_for_status()
        with logged_in("jobs"):
            yield uri


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site = Site(tmp_path)
    site["A"].add(0)
    return site


def said(site, uri, name):
    ((level, message),) = check_tracking(site.study(f"tracking.uri={uri}", f"name={name}"))
    return f"{level}: {message}"


def test_the_check_opens_the_experiment_and_leaves_no_run_to_be_seen(server, site):
    assert said(site, server, "new").startswith("ok")
    client = MlflowClient(server)
    assert client.search_runs([client.get_experiment_by_name("new").experiment_id]) == []


def test_another_users_experiment_stops_a_job_before_it_starts(server, site):
    with logged_in("admin"):
        MlflowClient(server).create_experiment("theirs")
    with pytest.raises(InputError, match=r"takes no run in the experiment 'theirs'.*permission to edit"):
        require_ready(site.study(f"tracking.uri={server}", "name=theirs"))


def test_a_user_who_may_not_delete_runs_leaves_only_one(server, site):
    from mlflow.server.auth.client import AuthServiceClient  # it imports the whole server

    with logged_in("admin"):
        experiment = MlflowClient(server).create_experiment("shared")
        AuthServiceClient(server).grant_user_permission("jobs", "experiment", experiment, "EDIT")
    assert [said(site, server, "shared")[:2] for _ in range(2)] == ["ok", "ok"]
    assert len(MlflowClient(server).search_runs([experiment])) == 1


@pytest.mark.parametrize(
    ("name", "artifacts", "cause"),
    [
        ("proxy", "mlflow-artifacts:/proxy", "Start the server with --serve-artifacts"),
        ("disk", "/proc/self/cwd/artifacts", "on a disk that is not here"),  # another folder in each process
    ],
)
def test_artifacts_that_would_not_arrive_fail_the_check(server, site, name, artifacts, cause):
    MlflowClient(server).create_experiment(name, artifacts)
    assert said(site, server, name).startswith("error")
    assert cause in said(site, server, name)


def test_a_bucket_is_tried_with_the_jobs_own_keys(server, site, bucket):  # noqa: F811
    MlflowClient(server).create_experiment("bucket", str(bucket))
    assert said(site, server, "bucket").startswith("ok")
    assert len(bucket.files()) == 1
    MlflowClient(server).create_experiment("invalid", "s3://QQ")
    assert "Give this job access to that place" in said(site, server, "invalid")


def test_databricks_is_an_address_and_wants_a_path_for_a_name(server, site, monkeypatch):
    """Its client, before a server with the same REST calls."""
    login = {"HOST": server, "USERNAME": "jobs", "PASSWORD": PASSWORD}
    for name, value in login.items():
        monkeypatch.setenv(f"DATABRICKS_{name}", value)
    monkeypatch.setenv("MLFLOW_ENABLE_DB_SDK", "false")
    assert "/Users/YOU/chest" in said(site, "databricks", "chest")
    assert said(site, "databricks", "/Users/jobs/chest").startswith("ok")


class SlowProxy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        run = {"run_id": "slow", "user_id": "me", "lifecycle_stage": "active", "artifact_uri": "mlflow-artifacts:/slow"}
        self.wfile.write(json.dumps({"run": {"info": run}}).encode())

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(1.3)
        self.do_GET()


def test_an_upload_may_take_longer_than_other_calls(tmp_path, monkeypatch):
    (tmp_path / "weights").write_bytes(b"x")
    monkeypatch.setenv(TIMEOUT, "1")
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowProxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        client = MlflowClient(f"http://127.0.0.1:{proxy.server_port}")
        upload(client, "slow", str(tmp_path))
        with pytest.raises(Exception, match="timeout"):
            client.log_artifacts("slow", str(tmp_path))
        proxy.shutdown()


@pytest.mark.slow
def test_a_run_records_to_the_oldest_server_and_to_one_without_the_artifact_proxy(tmp_path, bucket):  # noqa: F811
    if not OLDEST.exists():
        pytest.skip("needs the environment that `make test-oldest` makes")
    study = write_phantom(tmp_path / "phantom", images=121, rows=96)
    without_proxy = "--no-serve-artifacts", f"--default-artifact-root={bucket}"
    for name, python, options in ("oldest", OLDEST, ()), ("direct", sys.executable, without_proxy):
        with mlflow_server(tmp_path / name, *options, python=python) as uri:
            result = cxr("run", study, *TINY, f"tracking.uri={uri}")
            client, report = MlflowClient(uri), Location(result["report"]).read_bytes()
            assert client.get_run(result["run_id"]).info.status == "FINISHED"
            assert client.get_metric_history(result["run_id"], "whole/loss")
            assert Path(client.download_artifacts(result["run_id"], "report.html", tmp_path)).read_bytes() == report
            assert "model/MLmodel" in [each.path for each in client.list_artifacts(result["run_id"], "model")]
            if name == "oldest":
                claimed = requests.get(f"{uri}/version").text.removesuffix(".0")
                assert f"server of MLflow {claimed} or later" in (ROOT / "docs/cluster.md").read_text()
    assert len(report) in [file.size for file in bucket.files()]
