"""The Dockerfile's steps in a fresh Debian root, for a machine that can pull no base image. As root:

    python -m tests.cluster.image FOLDER

Debian's Python 3.11 stands in for the base image's, and PyTorch is lent by this environment and not downloaded.
"""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template

from tests.cluster.pytorch import pytorch_folders
from tests.servers import ROOT

# How this machine finds and trusts its package mirrors.
HOSTS_OWN = ("etc/hosts", "etc/resolv.conf", "etc/pip.conf", "etc/ssl/certs/ca-certificates.crt")
CHECKS = (
    "test $(id -u) = 1000 && touch $HOME/own && which gcc wget rsync ssh ps",
    "python -c \"import ctypes; [ctypes.CDLL(f'lib{name}.so.1') for name in ('ibverbs', 'mlx5', 'rdmacm')]\"",
    "python -c 'import orchestrator, azure.identity, highdicom, mlflow.server.auth, onnxruntime, psycopg2'",
    "echo $LD_LIBRARY_PATH | grep /usr/local/nvidia/lib64 && bash -lc 'ray --version'",
)


class Container:
    def __init__(self, root):
        self.root, self.user, self.folder = root, "0", "/"
        self.variables = {"PATH": "/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}

    def run(self, script, network=True):
        print(f"+ {script}", flush=True)
        mounts = "ip link set lo up; " * (not network)
        mounts += 'mount --rbind /dev "$0/dev" && mount -t proc none "$0/proc" && exec "$@"'
        apart = "unshare", "--mount", "--pid", "--fork", "--kill-child", *["--net"] * (not network)
        enter = "chroot", f"--userspec={self.user}:{self.user}", self.root, "env", f"--chdir={self.folder}"
        command = *apart, "sh", "-c", mounts, self.root, *enter, "sh", "-c", script
        subprocess.run(command, env=self.variables, check=True)

    def start_from(self, image):
        assert image == "python:3.11-slim-bookworm"
        packages = "--include=python3-venv,python3-dev,ca-certificates"
        subprocess.run(["debootstrap", "--variant=minbase", packages, "bookworm", self.root], check=True)
        for file in (each for each in HOSTS_OWN if Path("/", each).exists()):
            shutil.copyfile(Path("/", file), self.root / file)
        self.run("python3 -m venv /usr/local")
        packages = self.root / "usr/local/lib/python3.11/site-packages"
        subprocess.run(["cp", "--archive", "--link", *pytorch_folders(), packages], check=True)

    def copy_project(self, target):
        (folder := self.root / target.lstrip("/")).mkdir()
        lines = (ROOT / "cluster/Dockerfile.dockerignore").read_text().splitlines()
        admitted = (ROOT / line[1:] for line in lines if line.startswith("!"))
        subprocess.run(["cp", "--recursive", *admitted, folder], check=True)

    def follow(self, line):
        match line.split(maxsplit=1):
            case "FROM", image:
                self.start_from(image)
            case "RUN", script:
                self.run(script)
            case "COPY", places:
                self.copy_project(places.removeprefix(". "))
            case "ENV", pairs:
                self.variables |= (pair.split("=", 1) for pair in Template(pairs).substitute(self.variables).split())
            case "USER", user:
                self.user = user
            case "WORKDIR", folder:
                self.folder = folder
            case "CMD", words:
                self.run(shlex.join(json.loads(words)))
            case _:
                raise ValueError(line)


if __name__ == "__main__":
    container = Container(Path(sys.argv[1]).absolute())
    for line in (ROOT / "cluster/Dockerfile").read_text().replace("\\\n", "").splitlines():
        if line and not line.startswith("#"):
            container.follow(line)
    for check in CHECKS:
        container.run(check, network=False)
