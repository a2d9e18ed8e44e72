"""A Ray inside this command, which ends with it. This is the only file that uses private parts of Ray.

Guarantee: it listens on loopback only, contacts nothing, and writes nothing to the home folder. Stock Ray does all
three, and has no setting against the first two but those in `runtime.EMBEDDED`.
"""

import atexit
import logging
import shutil
import tempfile
from contextlib import ExitStack, chdir, suppress

import ray
from ray._private import node, ray_constants

from workloads.errors import CxrError

# The first asks the clouds' metadata addresses what it runs on, even with the dashboard off. The others serve it.
UNUSED_SERVICES = ("start_api_server", "start_monitor", "start_log_monitor")


def start(cores: int) -> None:
    if ray_constants.ENABLE_RAY_CLUSTER:
        raise CxrError("Ray would listen on every interface: import `orchestrator` before `ray`.")
    # Ray's sockets live here, and a socket's path ends at 107 bytes, which a user's TMPDIR may not leave.
    folder = tempfile.mkdtemp(prefix="cxr-", dir="/tmp")
    atexit.register(_stop, folder)
    with ExitStack() as stack:
        for name in UNUSED_SERVICES:
            stack.callback(setattr, node.Node, name, getattr(node.Node, name))
            setattr(node.Node, name, lambda *arguments, **options: None)
        # Ray puts the working folder first on its workers' path, where a user's own files would hide libraries.
        stack.enter_context(chdir(folder))
        ray.init(
            address="local",
            num_cpus=cores,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _temp_dir=folder,
        )


def _stop(folder: str) -> None:
    import psutil  # Ray brings its own copy

    workers = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.name() == "raylet":
                workers += child.children(recursive=True)
    ray.shutdown()
    for worker in workers:  # one can deadlock in Ray's destructors, and would then stay for good
        with suppress(psutil.Error):
            worker.kill()
    shutil.rmtree(folder, ignore_errors=True)
