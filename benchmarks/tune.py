"""`cxr tune` beside one `cxr run`, each as a whole command in an empty storage, and beside its trials trained whole.

    python -m benchmarks.tune study.yaml model.image_size=128 tune.trials=16 --whole 16

A trial that is trained whole has its weights from the first step, and is never stopped.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.check.estimate import cohort_for_training
from orchestrator.clock import Clock
from orchestrator.study import load_study, load_tree
from orchestrator.train.run import runs_at_once, train
from orchestrator.train.side_by_side import side_by_side
from orchestrator.tune.search import Search, open_search, space_of, studies_by_size
from workloads.search.trial import Trial, load_trials

CXR = Path(sys.executable).with_name("cxr")


def timed(*arguments: object) -> tuple[float, dict[str, Any]]:
    began = time.perf_counter()
    result = json.loads(subprocess.check_output([CXR, *map(str, arguments), "--json"]))
    return time.perf_counter() - began, result


def whole(search: Search, trial: Trial) -> float:
    job = search.job(replace(trial, trunk=None))
    train(search.study, job, Clock("trial"), lambda: None)
    return search.objective(job.stages[-1].logits(job.stages[-1].history().best_epoch))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--whole", type=int, default=0, help="how many of the best trials to train whole")
    parser.add_argument("--keep", help="a folder for the storages, in place of a temporary one")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        once, _ = timed("run", given.study, *given.overrides, f"storage={given.keep or scratch}/run")
        settings = [*given.overrides, f"storage={given.keep or scratch}/search"]
        tuned, found = timed("tune", given.study, *settings)
        overhead = statistics.median(trial["seconds"] - trial["training_seconds"] for trial in found["trials"])
        print(f"cxr run: {once:.0f} s. cxr tune: {tuned:.0f} s, or {tuned / once:.2f} runs.")
        print(f"A trial's median time outside its epochs is {overhead:.1f} s.", *found["verdict"], sep="\n", flush=True)
        if given.whole:
            study, tree = load_study(given.study, settings), load_tree(given.study, settings)
            space = space_of(study, tree)
            search = open_search(study, tree, space, map(cohort_for_training, studies_by_size(study, tree, space)))
            best = sorted(load_trials(search.folder), key=lambda trial: -(trial.score or 0))[: given.whole]
            tasks = [(str(trial), partial(whole, search, trial)) for trial in best]
            print("| trial | in the search | trained whole |\n|---|---|---|")
            for trial, area in zip(best, side_by_side(tasks, runs_at_once(study, len(tasks))), strict=True):
                print(f"| {trial.number} | {trial.score:.4f} | {area:.4f} |")


if __name__ == "__main__":
    main()
