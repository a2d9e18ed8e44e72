"""What a job shows to Prometheus, through Ray's own exporter. The gauge `x` appears there as `ray_cxr_x`."""

import threading
import time
from collections.abc import Sequence
from functools import cache
from typing import get_args

from orchestrator.cluster import runtime
from workloads.search.trial import Status, Trial

GAUGES = {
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
SECONDS_BETWEEN_REPEATS = 1.0

_values: dict[tuple[str, tuple[tuple[str, str], ...]], float] = {}


def export(name: str, value: float, **labels: str) -> None:
    """Show the value from now on. Embedded, Ray runs no exporter, and this does nothing."""
    if not runtime.is_embedded():
        _values[name, tuple(sorted(labels.items()))] = float(value)
        _start_repeating()


def export_trials(study: str, trials: Sequence[Trial]) -> None:
    for status in get_args(Status):
        export("trials", sum(trial.status == status for trial in trials), study=study, status=status)
    for trial in trials:
        if trial.score is not None:
            export("trial_objective", trial.score, study=study, trial=str(trial.number))


@cache
def _start_repeating() -> None:
    threading.Thread(target=_repeat, daemon=True).start()


def _repeat() -> None:
    """Ray drops a gauge that is not set again between two of its reports."""
    import ray
    from ray.util.metrics import Gauge

    gauge = cache(lambda name, keys: Gauge(f"cxr_{name}", GAUGES[name], keys))
    while True:
        for (name, labels), value in _values.copy().items() if ray.is_initialized() else ():
            gauge(name, tuple(dict(labels))).set(value, dict(labels))
        time.sleep(SECONDS_BETWEEN_REPEATS)
