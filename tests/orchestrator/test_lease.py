import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator import lease as leases
from orchestrator.lease import lease
from tests.s3 import bucket  # noqa: F401
from workloads.storage import Location

HOLD = """
import sys, time
from orchestrator import lease as leases
from workloads.storage import Location
leases.HEARTBEAT_SECONDS = 0.2
with leases.lease(Location(sys.argv[1]), "the test"):
    print("held", flush=True)
    time.sleep(120)
"""


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return (Location.of(tmp_path) if request.param == "disk" else request.getfixturevalue("bucket")) / "top"


def holder(folder):
    process = subprocess.Popen([sys.executable, "-c", HOLD, folder.uri], stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"held\n"
    return process


def test_holders_take_turns(folder):
    count = folder / "count"
    count.write_json(0)

    def add_one(_):
        with lease(folder, "the count"):
            before = count.read_json()
            time.sleep(0.05)
            count.write_json(before + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(4)))
    assert count.read_json() == 4


def test_a_killed_holder_gives_the_folder_up(folder, monkeypatch):
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 2)
    with holder(folder) as process:
        process.kill()
    with lease(folder, "the test"):
        assert len((folder / ".claims").files()) == (not folder.is_local)
    assert (folder / ".claims").files() == []


def test_a_holder_whose_claim_was_taken_stops(bucket):  # noqa: F811
    with holder(bucket) as process:
        while process.poll() is None:
            (bucket / ".claims").delete()
            time.sleep(0.1)
    assert process.returncode == 1
