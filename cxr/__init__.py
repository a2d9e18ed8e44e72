"""The commands of cxr-curriculum as Python functions, for scripts and notebooks.

import cxr

run = cxr.run("study.yaml", {"train.whole.epochs": 8})
run.metrics
"""

from cxr.commands import check, compare, evaluate, ingest, load_model, open_run, run, runs, tune
from cxr.model import Model, Prediction
from cxr.results import Checks, Cohort, Comparison, Run, Search
from workloads.errors import CxrError, InputError

__all__ = [
    "Checks",
    "Cohort",
    "Comparison",
    "CxrError",
    "InputError",
    "Model",
    "Prediction",
    "Run",
    "Search",
    "check",
    "compare",
    "evaluate",
    "ingest",
    "load_model",
    "open_run",
    "run",
    "runs",
    "tune",
]


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module 'cxr' has no attribute {name!r}")
    from importlib.metadata import version

    return version("cxr-curriculum")
