"""Programs that tests start on loopback. `.ci/run` shows how to install each."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import requests

from tests.command import wait_until

ROOT = Path(__file__).parents[1]


def program(name):
    folders = os.environ["PATH"], Path(sys.executable).parent, ROOT / ".tools" / "bin"
    return shutil.which(name, path=os.pathsep.join(map(str, folders))) or pytest.skip(f"{name} is not installed")


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def answers(url, **options):
    with suppress(requests.ConnectionError):
        return requests.get(url, timeout=30, **options).ok
    return False


@contextmanager
def running(command, folder, ready, environment={}):  # noqa: B006
    """A server that works in `folder`, from when `ready()` holds."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log").open("w") as log:
        options = {"cwd": folder, "env": os.environ | environment, "stdout": log, "stderr": log}
        server = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    try:
        wait_until(lambda: server.poll() is not None or ready(), pause=0.2)
        assert server.poll() is None, (folder / "log").read_text()[-3000:]
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
