"""The chart's pods on this machine: a head, two workers, and MLflow, beside PostgreSQL and S3.

A pod has its rendered command, variables and volumes, and its own processes. Ray's also have their own address on a
bridge that leads nowhere else. This environment stands in for the image, and chart.py for KubeRay.
"""

import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import requests

from tests import s3
from tests.cluster.chart import cluster_spec, environment, one, ray_pod, render, submitter_pod
from tests.command import CXR, wait_until
from tests.servers import ROOT, answers

BIN = Path(sys.executable).parent
BRIDGE, HEAD, NODES, SUBMITTER = "10.0.0.1", "10.0.0.2", ("10.0.0.3", "10.0.0.4"), "10.0.0.5"
JOBS, MLFLOW, HEAD_SERVICE = f"http://{HEAD}:8265", "http://127.0.0.1:5000", "cxr-head-svc"
INHERITED = ("LANG", "LC_ALL", "LD_LIBRARY_PATH", "PYTHONPATH")
VALUES = {
    "head": {"memoryGi": 4},
    "workers": {"cpu": {"nodes": 2, "cores": 1, "memoryGi": 4, "cacheGi": 1}, "gpu": {"nodes": 0}},
    "env": {"RAY_metrics_report_interval_ms": 2000},
    "tracking": {"install": True, "artifacts": "s3://artifacts"},
}


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


class Lab:
    local = Path("/mnt/cache")  # on each node another disk

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="lab-"))
        self.shared = self.folder / "shared"
        self.running, self.disks, self._containers, self._pods_started = {}, {}, {}, 0
        self.shared.mkdir()
        (self.folder / "submit.log").touch()
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray would ask which cloud it is in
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
        self._server_secrets = {
            name: secrets.token_hex(16)
            for name in ("PGPASSWORD", "MLFLOW_AUTH_ADMIN_PASSWORD", "MLFLOW_FLASK_SERVER_SECRET_KEY")
        }
        self.resources, self.image = render(VALUES), {}

    def start(self):
        for words in "link add pods type bridge", f"address add {BRIDGE}/24 dev pods", "link set pods up":
            ip(words)
        self._start_postgres()
        self.credentials["AWS_ENDPOINT_URL"] = endpoint = s3.serve(self.folder / "s3", BRIDGE)
        self._server_secrets |= {name: value for name, value in self.credentials.items() if name.startswith("AWS_")}
        for bucket in "studies", "artifacts":
            s3.client(endpoint).create_dir(bucket)
        self.start_mlflow()
        self.wait_for("mlflow", lambda: answers(f"{MLFLOW}/health"))
        account = {key: self.credentials[f"MLFLOW_TRACKING_{key.upper()}"] for key in ("username", "password")}
        admin = "admin", self._server_secrets["MLFLOW_AUTH_ADMIN_PASSWORD"]
        requests.post(f"{MLFLOW}/api/2.0/mlflow/users/create", json=account, auth=admin).raise_for_status()

    def start_ray(self, values={}, image={}, nodes=NODES):  # noqa: B006
        """A new cluster in place of any other. `image` replaces variables of this environment, such as PATH."""
        self.stop_ray()
        self.resources, self.image = render(VALUES | values), image
        self.start_node(HEAD)
        self.wait_for(HEAD, lambda: answers(f"{JOBS}/api/version", headers=self.bearer))
        for address in nodes:
            self.start_node(address)
        self.wait_for_nodes(nodes)

    def stop_ray(self):
        for name in {HEAD, *NODES, SUBMITTER} & set(self.running):
            self.kill(name)

    def close(self):
        for name in list(self.running):
            self.kill(name)
        shutil.rmtree(self.folder, ignore_errors=True)

    def spawn(self, name, command, environment, own_network=False):
        """Killing the one process that this returns ends all that it started."""
        apart = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *("--net", "--uts") * own_network)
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
        assert self.running[name].poll() is None, self.log_of(name)[-3000:]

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
        cluster = cluster_spec(self.resources)
        group = cluster["headGroupSpec"] if address == HEAD else cluster["workerGroupSpecs"][0]
        self._start_pod(address, ray_pod(cluster, group, HEAD_SERVICE, self.user["RAY_AUTH_TOKEN"]))

    def start_submitter(self, job_id):
        job = one(self.resources, "RayJob")["spec"]
        self._start_pod(SUBMITTER, submitter_pod(job, job_id, HEAD_SERVICE, self.user["RAY_AUTH_TOKEN"]))

    def start_mlflow(self):
        """On this network, where `kubectl port-forward` would show it."""
        self._start_pod("mlflow", one(render(VALUES), "Deployment")["spec"]["template"]["spec"])

    def pre_stop(self, name):
        """The hook that the kubelet runs before it ends a pod, under way."""
        command = self._containers[name]["lifecycle"]["preStop"]["exec"]["command"]
        return subprocess.Popen([*self.inside(name), *command], env=self.environment_of(name))

    def inside(self, name):
        """Put before a command, this runs it in that pod."""
        return "nsenter", f"--target={self.processes(name)[0]}", "--mount", "--pid", "--net", "--uts"

    def environment_of(self, name):
        container, known = self._containers[name], {"cxr-credentials": self.credentials}
        known["mlflow-credentials"] = self._server_secrets
        given = [known[each["secretRef"]["name"]] for each in container.get("envFrom", ())]
        return self.user | self.image | {key: each[key] for each in given for key in each} | environment(container)

    def _start_pod(self, name, spec):
        self._pods_started += 1
        self.disks[name] = disk = self.folder / f"pod-{self._pods_started}"
        (self._containers[name],), has_address = spec["containers"], name != "mlflow"
        disk.mkdir()
        names = f"127.0.0.1 localhost postgres\n{BRIDGE} mlflow\n{HEAD} {HEAD_SERVICE}\n"
        (disk / "hosts").write_text(names + f"{name} {disk.name}\n" * has_address)
        steps = [f"mount --bind {disk}/hosts /etc/hosts", *self._mounts(spec, disk)]
        if has_address:
            steps += ["until ip link set eth0 up 2>/dev/null; do sleep 0.1; done", "ip link set lo up"]
            steps += [f"ip address add {name}/24 dev eth0", f"hostname {disk.name}"]
        variables = self.environment_of(name)
        for each in *spec.get("initContainers", ()), *spec["containers"]:
            steps += [shlex.join(re.sub(r"\$\((\w+)\)", lambda m: variables[m[1]], word) for word in each["command"])]
        self.spawn(name, ("sh", "-ec", "\n".join(steps)), variables, own_network=has_address)
        if has_address:
            pid = self.running[name].pid
            wait_until(lambda: Path(f"/proc/{pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink())
            # The other pods remember the hardware address of the one that this replaces.
            peer = f"peer name eth0 address 02:00:00:00:00:0{name[-1]} netns {pid}"
            ip(f"link add {disk.name} master pods up type veth {peer}")

    def _mounts(self, spec, disk):
        yield "mount -t tmpfs none /mnt"
        volumes = {each["name"]: each for each in spec.get("volumes", ())}
        # /tmp comes last, since the others may lie in it.
        for mount in sorted(spec["containers"][0].get("volumeMounts", ()), key=lambda each: each["mountPath"]):
            volume, folder, target = volumes[mount["name"]], disk / mount["name"], mount["mountPath"]
            folder.mkdir()
            if "configMap" in volume:
                for file, text in one(self.resources, "ConfigMap", volume["configMap"]["name"])["data"].items():
                    (folder / file).write_text(text)
            if size := volume.get("emptyDir", {}).get("sizeLimit"):
                yield f"mount -t tmpfs -o size={size.removesuffix('i')} none {target}"
                continue
            for kept in (each for each in (self.folder, ROOT) if each.is_relative_to(target)):
                yield shlex.join(("mount", "--mkdir", "--bind", str(kept), str(folder / kept.relative_to(target))))
            yield f"mount --mkdir --rbind {folder} {target}"

    def wait_for_nodes(self, nodes=NODES):
        def alive():
            listed = requests.get(f"{JOBS}/api/v0/nodes", headers=self.bearer).json()["data"]["result"]["result"]
            return sorted(node["node_ip"] for node in listed if node["state"] == "ALIVE")

        self.wait_for(HEAD, lambda: alive() == [HEAD, *nodes])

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

    def log_of(self, name):
        return (self.folder / f"{name}.log").read_text()

    @property
    def log(self):
        return self.log_of("submit")

    @property
    def bearer(self):
        return {"Authorization": f"Bearer {self.user['RAY_AUTH_TOKEN']}"}
