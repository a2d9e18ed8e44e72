"""Start Ray inside this command, or join a cluster."""

import logging
import os
import secrets
import signal
import sys
import threading

from workloads.errors import CxrError, InputError

ON_ANY_CLUSTER = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # by default one call to a dead server blocks for four minutes
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_DISABLE_DOCKER_CPU_WARNING": "1",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # by default a worker's end goes unnoticed for up to 2 s
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "5",  # how long a restart waits for workers that are gone
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one process less at each start; a preempted node is a lost one
    "RAY_COLOR_PREFIX": "0",  # a job's log is a file
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would swallow Ctrl-C and return as if the search were done
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
}
ON_A_REMOTE_CLUSTER = {"RAY_TRAIN_ENABLE_STATE_TRACKING": "1"}  # lists each fit in the dashboard
EMBEDDED = {
    "CXR_EMBEDDED": "1",  # for Ray's workers, which inherit it
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: bind 127.0.0.1, and never ask a route to 8.8.8.8
    "RAY_AUTH_MODE": "token",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_worker_niceness": "0",  # at Ray's 15, training would yield to every other process
    "RAY_LOGGER_LEVEL": "critical",  # or the node's agent would log each second that it finds no dashboard
    # Ray Train would look for a dashboard, and end each fit 12 s late. Ray takes this scheme for a module to import,
    # and gives up at once. With nothing after the slashes, it would take it for a host's name and look that up.
    "RAY_API_SERVER_ADDRESS": "orchestrator.no_dashboard://embedded",
    "RAY_enable_metrics_collection": "0",
    "RAY_prestart_worker_first_driver": "0",  # the driver need not wait for idle workers
}

_USERS_OWN = {name: os.environ.get(name) for name in (*EMBEDDED, "RAY_AUTH_TOKEN")}


def is_embedded() -> bool:
    if "RAY_RAYLET_PID" in os.environ:  # started by Ray, which may or may not have passed its address on
        return "CXR_EMBEDDED" in os.environ
    return os.environ.get("RAY_ADDRESS", "local") in ("", "local")


def cores() -> int:
    """The cores that this process may use, under a container's quota and a scheduler's mask."""
    from joblib import cpu_count

    return cpu_count()


def prepare() -> None:
    """Set what Ray and MLflow read when imported. `orchestrator` calls this before any of its modules can."""
    for name, value in (ON_ANY_CLUSTER | ({} if is_embedded() else ON_A_REMOTE_CLUSTER)).items():
        os.environ.setdefault(name, value)
    # RAY_RAYLET_PID marks a Ray worker, which has inherited its cluster's settings.
    if is_embedded() and "RAY_RAYLET_PID" not in os.environ:
        os.environ.update(EMBEDDED)
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


def aim_at(address: str) -> None:
    """Undo `prepare`'s guess that Ray is embedded, whose token would hide the user's. Call it before importing Ray."""
    for name, value in _USERS_OWN.items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value
    os.environ.update(RAY_ADDRESS=address, RAY_API_SERVER_ADDRESS=address)


def connect() -> None:
    """Join the cluster at RAY_ADDRESS, or else start one that ends with this process. Later calls do nothing."""
    import ray

    if ray.is_initialized():
        return
    on_sigterm = signal.getsignal(signal.SIGTERM)
    if is_embedded():
        from orchestrator.cluster import embedded

        embedded.start(cores())
    else:
        _join()
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler would end the job without a checkpoint


def _join() -> None:
    import ray

    address = os.environ.get("RAY_ADDRESS", "auto")
    if "://" in address:
        raise InputError(
            f"RAY_ADDRESS={address} is for reaching a cluster from outside. "
            "Put `submit` after `cxr` to run there, or unset it to run on this machine."
        )
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)  # the dashboard has the workers' logs
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise CxrError(
            f"Cannot join the Ray cluster at RAY_ADDRESS={address} ({error}). "
            "Correct the address, or unset it to run on this machine."
        ) from error
