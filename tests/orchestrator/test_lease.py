import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator import lease as leases
from orchestrator.lease import lease, try_lease
from tests.s3 import bucket  # noqa: F401
from workloads.storage import Location

HOLD = """
import sys, time
from orchestrator import lease as leases
from workloads.storage import Location
leases.HEARTBEAT_SECONDS, leases.DOUBT_SECONDS = 0.2, 1.5
{fault}
with leases.lease(Location(sys.argv[1]), "the test"):
    print("held", flush=True)
    time.sleep(120)
"""
ELSEWHERE = """
import contextlib, os
leases._file_lock = lambda claims: os.makedirs(claims.path, exist_ok=True) or contextlib.nullcontext("elsewhere")
"""


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return (Location.of(tmp_path) if request.param == "disk" else request.getfixturevalue("bucket")) / "top"


def holder(folder, fault=""):
    process = subprocess.Popen([sys.executable, "-c", HOLD.format(fault=fault), folder.uri], stdout=subprocess.PIPE)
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
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 600 if folder.is_local else 2)  # on this machine, at once
    with holder(folder) as process:
        process.kill()
    with lease(folder, "the test"):
        assert [file.path for file in (folder / ".lease").files() if file.path.isdecimal()] == ["2"]


def test_only_one_process_can_create_a_file(folder):
    (folder / "other").write_bytes(b"")
    with ThreadPoolExecutor(8) as pool:
        created = list(pool.map((folder / "claim").create, (bytes([number]) for number in range(8))))
    assert created.count(True) == 1
    assert (folder / "claim").read_bytes() == bytes([created.index(True)])


def test_another_machine_is_kept_out_where_file_locks_are_local_to_each(tmp_path):
    with holder(Location.of(tmp_path), ELSEWHERE) as process, try_lease(Location.of(tmp_path)) as held:
        process.kill()
    assert not held


def test_a_holder_that_stalled_stops_and_its_late_write_displaces_nobody(folder, monkeypatch):
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 2)
    with holder(folder, ELSEWHERE) as process:
        stalled = (folder / ".lease/1").read_bytes()
        process.send_signal(signal.SIGSTOP)
        with lease(folder, "the test"):
            (folder / ".lease/1").write_bytes(stalled)
            process.send_signal(signal.SIGCONT)
            assert process.wait(30) == 1
            assert leases._holds(folder / ".lease/2", (folder / ".lease/2").read_bytes())


@pytest.mark.parametrize("renewal", ["time.sleep(600)", "open('/')"], ids=["hangs", "fails"])
def test_a_holder_that_cannot_renew_its_claim_stops(tmp_path, renewal):
    with holder(Location.of(tmp_path), f"leases.os.utime = lambda path: {renewal}") as process:
        assert process.wait(30) == 1
