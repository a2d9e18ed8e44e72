"""What a job shows to Prometheus, through Ray's own exporter. The gauge `x` appears there as `ray_cxr_x`."""

import atexit
import secrets
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import get_args

from orchestrator.cluster import runtime
from workloads.errors import InputError
from workloads.search.trial import Status, Trial

GAUGES = {
    "driver_time_seconds": "The time, for as long as the driver lives.",
    "ingest_done_ratio": "The share of the new or changed files that is decoded.",
    "files": "A centre's files that have been read, by verdict.",
    "progress_time_seconds": "When the work last moved on; 0 once it has ended.",
    "checkpoint_time_seconds": "When the last checkpoint was written; 0 once the work has ended.",
    "workers": "Workers in the group.",
    "restarts": "Times that the group has started again without growing.",
    "images_per_second": "Of all workers together, over the epoch so far.",
    "data_wait_ratio": "The share of the epoch so far that was spent waiting for data.",
    "done_ratio": "The share of a task that is done.",
    "loss": "The last finished epoch's training loss.",
    "validation_loss": "A centre's, after the last finished epoch.",
    "validation_auc": "A centre's for one finding, after the last finished epoch.",
    "trials": "A search's trials, by status.",
    "trial_objective": "A trial's best score so far.",
}
ENDS = "driver_ends"  # a counter, because a node goes on showing those of a process that has ended
SECONDS_BETWEEN_REPEATS = 1.0

_values: dict[tuple[str, tuple[tuple[str, str], ...]], Callable[[], float]] = {}


def export(name: str, value: float, **labels: str) -> None:
    """Show the value from now on. Embedded, Ray runs no exporter, and this does nothing."""
    _export(name, lambda: float(value), labels)


@cache
def export_driver(study: str) -> None:
    """Show that this process lives, and later that it ended well. Call it once Ray has been joined."""
    if not runtime.is_embedded():
        labels = {"study": study, "driver": secrets.token_hex(4)}
        _export("driver_time_seconds", time.time, labels)
        atexit.register(_count_end, labels)  # before Ray's own handler, which sends what is still unsent


def export_trials(study: str, trials: Sequence[Trial]) -> None:
    for status in get_args(Status):
        export("trials", sum(trial.status == status for trial in trials), study=study, status=status)
    for trial in trials:
        if trial.score is not None:
            export("trial_objective", trial.score, study=study, trial=str(trial.number))


def _export(name: str, read: Callable[[], float], labels: dict[str, str]) -> None:
    if not runtime.is_embedded():
        _values[name, tuple(sorted(labels.items()))] = read
        _start_repeating()


def _count_end(labels: dict[str, str]) -> None:
    import ray
    from ray.util.metrics import Counter

    fatal = getattr(sys, "last_value", None)
    if ray.is_initialized() and isinstance(fatal, InputError | KeyboardInterrupt | None):
        Counter(f"cxr_{ENDS}", "1 once the driver has finished, or was stopped.", tuple(labels)).inc(1, labels)


@cache
def _start_repeating() -> None:
    threading.Thread(target=_repeat, daemon=True).start()


def _repeat() -> None:
    """Ray drops a gauge that is not set again between two of its reports."""
    import ray
    from ray.util.metrics import Gauge

    gauge = cache(lambda name, keys: Gauge(f"cxr_{name}", GAUGES[name], keys))
    while True:
        for (name, labels), read in _values.copy().items() if ray.is_initialized() else ():
            gauge(name, tuple(dict(labels))).set(read(), dict(labels))
        time.sleep(SECONDS_BETWEEN_REPEATS)
