"""Time each `cxr` command as a user calls it, start-up included, on phantoms of two sizes.

python -m benchmarks.commands [--images 100 1000]
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import ProxyHandler, build_opener

from workloads.phantom import write_phantom

CXR = Path(sys.executable).with_name("cxr")
# The network is tiny, so that the times are the commands' own and not those of convolutions.
STUDY = (
    *("phantom/study.yaml", "storage=runs", "model.backbone=test_resnet", "model.weights=none", "model.image_size=64"),
    *("train.workers=1", "train.patch.epochs=1", "train.whole.epochs=2"),
)
IMAGES = "phantom/amc/images", "phantom/snubh/images"
PATIENCE_SECONDS = 600


class Stopwatch:
    """Commands in one folder, and the seconds that each took."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.seconds: dict[str, float] = {}

    def call(self, row: str, *arguments: str) -> str:
        began = time.perf_counter()
        done = subprocess.run([CXR, *arguments], cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{row} failed:\n{done.stderr}")
        self._note(row, began)
        return done.stdout

    def result(self, row: str, *arguments: str) -> dict[str, Any]:
        return json.loads(self.call(row, *arguments, "--json"))

    def serve(self, row: str, *arguments: str) -> None:
        """Until the front page answers."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command, began = [CXR, *arguments, "--port", str(port)], time.perf_counter()
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL, start_new_session=True) as server:
            try:
                while not answers(port):
                    if server.poll() is not None or time.perf_counter() - began > PATIENCE_SECONDS:
                        raise SystemExit(f"{row} never answered.")
                    time.sleep(0.1)
                self._note(row, began)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(server.pid, signal.SIGKILL)

    def _note(self, row: str, began: float) -> None:
        self.seconds[row] = time.perf_counter() - began
        print(f"{row}: {self.seconds[row]:.1f} s", file=sys.stderr)


def answers(port: int) -> bool:
    try:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/", timeout=PATIENCE_SECONDS):
            return True
    except OSError:
        return False


def time_commands(images: int) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        write_phantom(Path(folder, "phantom"), images)
        cxr = Stopwatch(Path(folder))
        cxr.call("`cxr --help`", "--help")
        cxr.call("`cxr init`", "init")
        cxr.call("`cxr check`", "check", *STUDY)
        cxr.call("`cxr inspect` of every file", "inspect", *IMAGES)
        cxr.call("`cxr ingest`", "ingest", *STUDY)
        cxr.call("`cxr ingest` again", "ingest", *STUDY)
        first = cxr.result("`cxr run` after the ingest", "run", *STUDY)
        cxr.call("`cxr run` again", "run", *STUDY)
        second = cxr.result("`cxr run` with one more epoch", "run", *STUDY, "train.whole.epochs=3")
        cxr.call("`cxr compare` of the two runs", "compare", first["run_id"], second["run_id"])
        cxr.call("`cxr tune` of 2 trials, one of them new", "tune", *STUDY, "tune.trials=2")
        cxr.call("`cxr evaluate` on the test split", "evaluate", first["model"], *STUDY)
        cxr.call("`cxr predict` of every file", "predict", first["model"], *IMAGES, "--out", "results")
        cxr.call("`cxr predict` again", "predict", first["model"], *IMAGES, "--out", "results")
        cxr.call("`cxr export`", "export", first["model"])
        cxr.serve("`cxr ui` until it answers", "ui")
        return cxr.seconds


def table(columns: dict[int, dict[str, float]]) -> Iterator[str]:
    yield "| Command | " + " | ".join(f"Seconds for {images:,} images" for images in columns) + " |"
    yield "|---" * (1 + len(columns)) + "|"
    for row in next(iter(columns.values())):
        yield f"| {row} | " + " | ".join(f"{seconds[row]:.1f}" for seconds in columns.values()) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, nargs="+", default=[100, 1000], help="the size of each phantom")
    sizes = parser.parse_args().images
    for name in "RAY_ADDRESS", "MLFLOW_TRACKING_URI":  # so that nothing is recorded on a team's servers
        os.environ.pop(name, None)
    print("\n".join(table({images: time_commands(images) for images in sizes})))


if __name__ == "__main__":
    main()
