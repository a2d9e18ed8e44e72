"""What `cxr submit` asks a cluster to install, and what it says of a job server that fails."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version

import pytest

from orchestrator.cluster.requirements import LIST_PACKAGES, packages_to_install
from tests.command import CXR
from workloads.errors import InputError


@pytest.fixture(scope="module")
def here():
    return json.loads(subprocess.check_output([sys.executable, "-c", LIST_PACKAGES]))


@pytest.fixture
def stock(here):
    return {"python": here["python"], "ray": "2.58.0"}


def test_a_cluster_with_this_environment_installs_nothing(here):
    assert packages_to_install(here, "export\nmodel") == []
    assert packages_to_install(here | {"timm": "1.0.15"}, "run") == []
    assert f"timm=={version('timm')}" in packages_to_install(here | {"timm": "0.9"}, "run")


def test_a_stock_cluster_keeps_its_ray_and_gets_this_machines_versions(stock):
    packages = packages_to_install(stock, "run\nstudy.yaml")
    assert "ray[data,default,train,tune]==2.58.0" in packages
    assert {f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "mlflow", "pydicom")} <= set(packages)
    assert not [each for each in packages if "==" not in each or each.startswith(("onnx", "pytest", "azure"))]


def test_it_keeps_a_pytorch_that_will_do_and_another_python_gets_ranges(stock):
    assert {"torch==2.9.1", "torchvision>=0.24"} <= set(packages_to_install(stock | {"torch": "2.9.1+cu126"}, "run"))
    other = "3.12.1" if sys.version_info.minor != 12 else "3.13.1"
    assert "pyyaml>=6" in packages_to_install(stock | {"python": other}, "run")


@pytest.mark.parametrize(
    ("job", "package"),
    [("export\nmodel", "onnx"), ("predict\n--dicom", "highdicom"), ("run\nstorage: abfss://a@b", "azure-identity")],
)
def test_a_job_gets_the_extra_that_it_needs(stock, job, package):
    assert package in [each.partition("==")[0] for each in packages_to_install(stock, job)]


@pytest.mark.parametrize(("name", "found"), [("ray", "2.40.0"), ("ray", "3.0.0"), ("python", "3.10.14")])
def test_a_ray_or_python_that_cannot_run_it_is_named(stock, name, found):
    with pytest.raises(InputError, match=f"has {name} {found}, and this release needs {name}[<>]"):
        packages_to_install(stock | {name: found}, "run")


class OldJobServer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        listed = json.dumps({"python": "3.11.9", "ray": "2.40.0"})
        job = {"type": "SUBMISSION", "status": "SUCCEEDED", "entrypoint": "", "submission_id": "job", "job_id": "job"}
        body = {"version": {"ray_version": "2.40.0"}, "logs": {"logs": listed}}.get(self.path.split("/")[-1], job)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(self.server.statuses.get(self.path, 200))
        self.end_headers()
        self.wfile.write(json.dumps({"deleted": True} if self.command == "DELETE" else body).encode())

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"job_id": "job", "submission_id": "job"}')

    do_DELETE = do_GET


@pytest.mark.parametrize(
    ("words", "statuses", "exit_status", "said"),
    [
        ("--attach=job", {"/api/jobs/job": 503}, 1, "failed with HTTP 503"),
        ("--stop=job", {"/api/version": 502}, 1, "failed with HTTP 502"),
        ("--attach=job", {"/api/jobs/job": 404}, 2, "has no job 'job'"),
        ("demo", {}, 2, "The cluster has ray 2.40.0"),
    ],
)
def test_a_server_that_fails_or_is_too_old_is_named_before_any_upload(words, statuses, exit_status, said):
    with ThreadingHTTPServer(("127.0.0.1", 0), OldJobServer) as server:
        server.statuses, server.asked = statuses, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"--address=http://127.0.0.1:{server.server_port}"
        done = subprocess.run([CXR, "submit", address, words], capture_output=True, text=True)
        server.shutdown()
    assert (done.returncode, said in done.stderr) == (exit_status, True), done.stderr
    assert not [path for path in server.asked if "packages" in path]
