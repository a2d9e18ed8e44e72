"""How much `cxr clean` frees, and how long `cxr runs` and `import cxr` take.

python -m benchmarks.everyday FOLDER [--trials 8]
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

import cxr
from workloads.phantom import write_phantom

SETTINGS = {
    "model": {"backbone": "resnet18", "weights": "none", "image_size": 64},
    "train": {"patch": {"epochs": 1}, "whole": {"epochs": 3}},
    "evaluation.resamples": 200,
}


def megabytes(folder: Path) -> float:
    files = (file.stat() for file in folder.rglob("*") if file.is_file())
    return sum({status.st_ino: status.st_size for status in files}.values()) / 1e6


def seconds(*arguments: object) -> str:
    """The best of five new processes."""
    taken = []
    for _ in range(5):
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        taken.append((time.monotonic() - started, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime))
    return "{:.2f} s, of CPU {:.2f} s".format(*map(min, zip(*taken, strict=True)))


def thousand_copies(run: Path, storage: Path) -> Path:
    (storage / "launches").mkdir(parents=True, exist_ok=True)
    for number in range(len(list(storage.glob("runs/*"))), 1000):
        copy = shutil.copytree(run, storage / f"runs/{number:016x}", copy_function=lambda a, b: Path(b).hardlink_to(a))
        (copy / "mlflow.json").unlink()
        (copy / "mlflow.json").write_text(json.dumps({"run_id": uuid.uuid4().hex}))
    return storage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=8)
    given = parser.parse_args()
    study = write_phantom(given.folder / "phantom", images=121, rows=96)
    storage = study.parent / "runs"
    search = cxr.tune(study, SETTINGS | {"tune.trials": given.trials})
    runs = [cxr.run(study, SETTINGS | {"seed": seed}) for seed in range(1, 5)] + [cxr.run(search.best)]
    before = megabytes(storage)
    subprocess.run([sys.executable, "-m", "orchestrator", "clean", storage, "--yes"], check=True)
    print(f"clean: {before:.0f} MB before and {megabytes(storage):.0f} MB after")
    print(cxr.compare(*runs).verdict[0])
    for run in runs:
        print(run.name, cxr.load_model(run).predict(min(study.parent.glob("amc/images/**/*.dcm"))))
    many = thousand_copies(Path(runs[0].folder), given.folder / "many")
    print("cxr runs, on 1,000:", seconds("-m", "orchestrator", "runs", many))
    print("import cxr:", seconds("-c", "import cxr"))


if __name__ == "__main__":
    main()
