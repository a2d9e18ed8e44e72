"""`cxr tune` beside the same trials each run whole: both stages, to the last epoch, as many at a time.

python -m benchmarks.tune study.yaml model.image_size=64 tune.trials=16
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from orchestrator.check.estimate import cohort_for_training
from orchestrator.clock import Clock
from orchestrator.cluster import runtime
from orchestrator.cluster.resources import cluster_nodes, plan_trials
from orchestrator.planning import stages_of
from orchestrator.study import load_study, load_tree
from orchestrator.train.job import Job
from orchestrator.train.run import run_job
from orchestrator.tune.search import Search, open_search, space_of, studies_by_size
from workloads.storage import Location

CXR = Path(sys.executable).with_name("cxr")


def whole(search: Search, trials: list[dict[str, Any]], folder: Location) -> list[float]:
    """Each in a storage of its own, so that none shares a patch stage."""
    runtime.connect()
    workers, concurrent = plan_trials(
        search.study.train.workers, cluster_nodes(), search.job({}).most_workers, len(trials)
    )

    def run(trial: dict[str, Any]) -> float:
        study = search.study_with(trial["values"]).model_copy(update={"storage": folder / str(trial["number"])})
        *_, last = stages = stages_of(study, search.cohort)
        list(run_job(Job(study.name, search.cohort.location, tuple(stages)), lambda: workers, Clock("trial")))
        return search.objective(last.logits(last.history().best_epoch))

    with ThreadPoolExecutor(concurrent) as pool:
        return list(pool.map(run, trials))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--keep", help="a new folder for the storage, in place of a temporary one")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        settings = [*given.overrides, f"storage={given.keep or scratch}"]
        subprocess.run([CXR, "ingest", given.study, *settings], check=True, stdout=subprocess.DEVNULL)
        began = time.perf_counter()
        searched = json.loads(subprocess.check_output([CXR, "tune", given.study, *settings, "--json"]))
        tuned, trials = time.perf_counter() - began, searched["trials"]
        epochs = sum(len(trial["scores"]) for trial in trials), sum(trial["epochs"] for trial in trials)
        overhead = statistics.median(trial["seconds"] - trial["training_seconds"] for trial in trials)
        print(f"cxr tune: {tuned:.0f} s, best {searched['objective']:.4f}, first {trials[0]['score']:.4f}")
        print(
            f"  {epochs[0]} of {epochs[1]} epochs; a trial's median time outside them is {overhead:.1f} s", flush=True
        )

        study, tree = load_study(given.study, settings), load_tree(given.study, settings)
        space = space_of(study, tree)
        search = open_search(study, tree, space, map(cohort_for_training, studies_by_size(study, tree, space)))
        began = time.perf_counter()
        scores = whole(search, trials, Location.of(scratch) / "whole")
        each_whole = time.perf_counter() - began
        print(f"each run whole: {each_whole:.0f} s, best {max(scores):.4f}; ratio {tuned / each_whole:.2f}")


if __name__ == "__main__":
    main()
