"""What starts around the workers. Leaving the rest out reaches into Ray, and so must be checked at each upgrade."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.command import CXR, TINY, wait_until
from workloads.phantom import write_phantom

UNUSED = ("dashboard.py", "monitor.py", "DatasetManager", "PlacementGroupCleaner", "AutoscalingCoordinator")


def test_an_embedded_run_starts_only_what_it_uses_leaves_nothing_and_says_where_its_time_went(tmp_path):
    study = write_phantom(tmp_path, images=121, rows=96), *TINY
    started = {}

    def note_processes():
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"MARK={tmp_path}" in (environment := (process / "environ").read_text(errors="replace")):
                    started[(process / "cmdline").read_text(errors="replace")] = environment
        return run.poll() is not None

    marked = os.environ | {"MARK": str(tmp_path), "SPT_NOENV": "1"}  # or a worker's title overwrites its environment
    with subprocess.Popen([CXR, "run", *study], env=marked, stderr=subprocess.PIPE, text=True) as run:
        wait_until(note_processes, pause=0.3)
        assert "starting workers" in run.stderr.read().partition("Took ")[2]
    assert run.returncode == 0
    assert [name for name in UNUSED if name in str(list(started))] == []
    assert "MALLOC_ARENA_MAX=1" in next(started[title] for title in started if "RayTrainWorker" in title)
    (folder,) = {
        word.split("=")[1] for title in started for word in title.split("\0") if word.startswith("--temp_dir=")
    }
    assert not Path(folder).exists()
