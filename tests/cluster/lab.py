"""A real cluster on this machine: a head, two worker nodes, S3, and MLflow on PostgreSQL as cluster/ configures it.

Each node has a process namespace of its own, and its own disk at `Lab.local`.
"""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import requests

from tests import s3
from tests.command import CXR, wait_until

ROOT = Path(__file__).parents[2]
KUBERNETES = ROOT / "cluster" / "kubernetes"
BIN = Path(sys.executable).parent
HEAD, NODES = "127.0.0.2", ("127.0.0.3", "127.0.0.4")
JOBS, MLFLOW = f"http://{HEAD}:8265", "http://127.0.0.1:5000"
INHERITED = ("LANG", "LC_ALL", "LD_LIBRARY_PATH", "PYTHONPATH")


def shipped(env_file):
    lines = (KUBERNETES / env_file).read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if not line.startswith("#"))


def answers(url, **options):
    with suppress(requests.ConnectionError):
        return requests.get(url, timeout=30, **options).ok
    return False


class Lab:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="lab-", dir="/tmp"))  # short, since Ray's sockets go in it
        self.local, self.shared = self.folder / "local", self.folder / "shared"
        self.running, self._nodes_started = {}, 0
        for each in self.local, self.shared:
            each.mkdir()
        (self.folder / "submit.log").touch()
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray would ask which cloud it is in
        self._server_secrets = {
            name: secrets.token_hex(16)
            for name in ("PGPASSWORD", "MLFLOW_AUTH_ADMIN_PASSWORD", "MLFLOW_FLASK_SERVER_SECRET_KEY")
        }
        # A user's machine has only the token.
        self.user = {name: os.environ[name] for name in INHERITED if name in os.environ} | {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.folder),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        self.credentials = {
            "AWS_ACCESS_KEY_ID": s3.KEY,
            "AWS_SECRET_ACCESS_KEY": s3.SECRET,
            "AWS_DEFAULT_REGION": s3.REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
            "MLFLOW_TRACKING_USERNAME": "jobs",
            "MLFLOW_TRACKING_PASSWORD": secrets.token_hex(16),
        }

    def start(self):
        self._start_postgres()
        self.credentials["AWS_ENDPOINT_URL"] = endpoint = s3.serve(self.folder / "s3")
        for bucket in "studies", "artifacts":
            s3.client(endpoint).create_dir(bucket)
        self.start_mlflow()
        self.start_node(HEAD)
        self.wait_for_mlflow()
        account = {key: self.credentials[f"MLFLOW_TRACKING_{key.upper()}"] for key in ("username", "password")}
        admin = "admin", self._server_secrets["MLFLOW_AUTH_ADMIN_PASSWORD"]
        requests.post(f"{MLFLOW}/api/2.0/mlflow/users/create", json=account, auth=admin).raise_for_status()
        self.wait_for(HEAD, lambda: answers(f"{JOBS}/api/version", headers=self.bearer))
        for address in NODES:
            self.start_node(address)
        self.wait_for_nodes()

    def close(self):
        for name in list(self.running):
            self.kill(name)
        shutil.rmtree(self.folder, ignore_errors=True)

    def spawn(self, name, command, environment):
        """Killing the one process that this returns ends all that it started."""
        apart = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
        with (self.folder / f"{name}.log").open("a") as log:
            self.running[name] = subprocess.Popen(
                [*apart, *map(str, command)], env=self.user | environment, cwd=self.folder, stdout=log, stderr=log
            )

    def kill(self, name):
        process = self.running.pop(name)
        process.kill()
        process.wait()

    def wait_for(self, name, condition):
        wait_until(lambda: self.running[name].poll() is not None or condition(), pause=0.5)
        assert self.running[name].poll() is None, (self.folder / f"{name}.log").read_text()[-3000:]

    def processes(self, name, title=""):
        """The ids of those under `name` whose command line starts with `title`."""
        namespace = Path(f"/proc/{self.running[name].pid}/ns/pid_for_children").readlink()
        found = []
        for each in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                words = (each / "cmdline").read_text().replace("\0", " ")
                if (each / "ns/pid").readlink() == namespace and words.startswith(title):
                    found.append(int(each.name))
        return sorted(found)

    def freeze(self, name):
        for each in self.processes(name):
            with suppress(ProcessLookupError):
                os.kill(each, signal.SIGSTOP)

    def start_node(self, address):
        self._nodes_started += 1
        disk, ports = self.folder / f"disk-{self._nodes_started}", 10_000 + 1000 * self._nodes_started
        disk.mkdir()
        role = (f"--address={HEAD}:6379", "--num-cpus=1")
        if address == HEAD:
            role = ("--head", "--num-cpus=0", f"--dashboard-host={HEAD}", f"--temp-dir={self.local}/ray")
        command = (
            *("sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"', disk, self.local),
            *("ray", "start", "--block", f"--node-ip-address={address}", "--object-store-memory=200000000", *role),
            *(f"--dashboard-agent-listen-port={ports + 100}", f"--min-worker-port={ports + 101}"),
            f"--max-worker-port={ports + 999}",
        )
        self.spawn(address, command, self.node_environment | {"RAY_NODE_TYPE_NAME": "cpu"})

    @property
    def node_environment(self):
        settings = {name: value for name, value in shipped("ray-cluster/ray.env").items() if "_GROUP" not in name}
        here = {"MLFLOW_TRACKING_URI": MLFLOW, "CXR_CACHE": str(self.local / "cache"), "GLOO_SOCKET_IFNAME": "lo"}
        return settings | self.credentials | here | {"RAY_AUTH_MODE": "token", "RAY_metrics_report_interval_ms": "2000"}

    def wait_for_nodes(self):
        def alive():
            listed = requests.get(f"{JOBS}/api/v0/nodes", headers=self.bearer).json()["data"]["result"]["result"]
            return sorted(node["node_ip"] for node in listed if node["state"] == "ALIVE")

        self.wait_for(HEAD, lambda: alive() == [HEAD, *NODES])

    def start_mlflow(self):
        here = {
            "PGHOST": "127.0.0.1",
            "MLFLOW_ARTIFACTS_DESTINATION": "s3://artifacts",
            "MLFLOW_AUTH_CONFIG_PATH": str(KUBERNETES / "tracking/auth.ini"),
        }
        keys = {name: value for name, value in self.credentials.items() if name.startswith("AWS_")}
        command = "mlflow", "server", "--app-name=basic-auth", "--host=127.0.0.1", "--port=5000", "--workers=1"
        self.spawn("mlflow", command, shipped("tracking/mlflow.env") | here | keys | self._server_secrets)

    def wait_for_mlflow(self):
        self.wait_for("mlflow", lambda: answers(f"{MLFLOW}/health"))

    def _start_postgres(self):
        programs, data = max(Path("/usr/lib/postgresql").glob("*/bin")), self.folder / "postgres"
        not_root = "unshare", "--map-user=65534", "--map-group=65534"  # PostgreSQL refuses to run as root
        password = {"PGPASSWORD": self._server_secrets["PGPASSWORD"]}
        (self.folder / "password").write_text(password["PGPASSWORD"])
        initdb = programs / "initdb", data, "--username=mlflow", "--pwfile=password", "--auth=scram-sha-256"
        subprocess.run(
            [*not_root, *initdb, "--no-sync", "-E", "UTF8"], cwd=self.folder, check=True, capture_output=True
        )
        self.spawn("postgres", (*not_root, programs / "postgres", "-D", data, "-h", "127.0.0.1", "-k", ""), {})
        create = [programs / "createdb", "--host=127.0.0.1", "--username=mlflow", "mlflow"]
        self.wait_for("postgres", lambda: subprocess.run(create, env=password, capture_output=True).returncode == 0)

    def submit(self, *arguments, **options):
        """`cxr submit` under way, with its log going to a file."""
        with (self.folder / "submit.log").open("a") as log:
            command = [CXR, "submit", f"--address={JOBS}", *map(str, arguments)]
            return subprocess.Popen(command, env=self.user, stdout=subprocess.PIPE, stderr=log, text=True, **options)

    def on_head(self):
        """Put before a command, this runs it on the head node."""
        return "nsenter", f"--target={self.processes(HEAD)[0]}", "--mount", "--pid"

    @property
    def log(self):
        return (self.folder / "submit.log").read_text()

    @property
    def bearer(self):
        return {"Authorization": f"Bearer {self.user['RAY_AUTH_TOKEN']}"}
