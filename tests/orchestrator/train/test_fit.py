"""What starts around the workers. Leaving the dashboard out reaches into Ray, so it is checked at each upgrade."""

import os
import re
import subprocess
from contextlib import nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestrator.cluster.resources import Workers
from orchestrator.train import fit
from tests.command import CXR, TINY, wait_until
from workloads.phantom import write_phantom

UNUSED = ("dashboard.py", "monitor.py")


def test_an_embedded_run_starts_no_dashboard_leaves_nothing_and_says_where_its_time_went(tmp_path):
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


@pytest.fixture
def offers(monkeypatch):
    """Whether a fit of that size is ended, when it is offered so many more places at that time."""
    state = SimpleNamespace(now=0, spare=0)
    monkeypatch.setattr(fit, "time", SimpleNamespace(monotonic=lambda: state.now))
    monkeypatch.setattr(fit, "_asking_for_room", lambda workers, count: nullcontext(lambda seconds: state.spare))
    growth = fit._Growth(Workers(4, 1, gpu=True))

    def offer(now, size, spare):
        state.now, state.spare = now, spare
        return growth.is_due(size)

    return offer


def test_a_group_grows_at_once_when_all_of_it_has_room(offers):
    assert [offers(0, 1, 0), offers(100, 1, 0), offers(110, 1, 3), offers(120, 4, 1)] == [False, False, True, False]


def test_a_group_grows_in_part_once_ray_knows_of_the_room_and_tries_each_offer_once(offers):
    assert [offers(now, 1, 1) for now in (0, 10, 30, 60, 900)] == [False, False, True, False, False]
    assert [offers(now, 1, 2) for now in (910, 940)] == [False, True]


def test_one_file_alone_uses_private_parts_of_ray():
    files = Path(fit.__file__).parents[1].rglob("*.py")
    private = re.compile(r"\bray(\.\w+)*\._\w|from ray\S* import .*\b_\w|unittest\.mock")
    assert [file.name for file in files if private.search(file.read_text())] == ["embedded.py"]
