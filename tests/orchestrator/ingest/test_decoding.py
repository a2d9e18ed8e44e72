"""Ingest as users run it: the command, on real Ray."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.command import cxr
from tests.hospital import MARKERS, Site, splits
from tests.s3 import bucket  # noqa: F401
from workloads.cohort import cache
from workloads.cohort.radiograph import CRASHED
from workloads.cohort.store import Cohort
from workloads.storage import Location

CXR = Path(sys.executable).with_name("cxr")

# Loaded by every Python process of the command. No real file is known to crash today's decoders.
CRASHING_READ = """
import os, pathlib, signal
read = pathlib.Path.open
def crashing(path, *more, **options):
    if path.name.endswith("crash.dcm"):
        os.kill(os.getpid(), signal.SIGSEGV)
    if path.name == "killed.dcm":
        os.kill(os.getpid(), signal.SIGKILL)
    return read(path, *more, **options)
pathlib.Path.open = crashing
"""
KEEP_RAY_LOGS = """
import os, shutil
remove = shutil.rmtree
def keeping(folder, *args, **options):
    for logs in pathlib.Path(folder).glob("session_2*/logs"):
        shutil.copytree(logs, os.environ["KEPT_LOGS"], ignore_dangling_symlinks=True)
    remove(folder, *args, **options)
shutil.rmtree = keeping
"""


def start(study, *overrides, **environment):
    return subprocess.Popen(
        [CXR, "ingest", study, *overrides, "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {name: str(value) for name, value in environment.items()},
    )


def with_module(folder):
    return os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))


def finish(process):
    out, err = process.communicate()
    assert process.returncode == 0, err
    return json.loads(out) | {"printed": out + err}


def contents(file):
    yield str(file).encode()
    yield file.read_bytes()
    if file.suffix == ".parquet":
        yield str(pq.read_table(file).to_pylist()).encode()


@pytest.fixture(scope="module")
def rough(tmp_path_factory):
    """Two commands started at once, on an export with a broken file and one that crashes its reader."""
    site = Site(tmp_path_factory.mktemp("rough"))
    site["A"].add_many(range(20))
    site["B"].add_many(range(100, 110))
    site["A"].add(30, "QQSECRET-crash.dcm")
    cut = site["A"].add(31)
    cut.write_bytes(cut.read_bytes()[:-900])
    site["A"].add(32).unlink()
    (site.folder / "sitecustomize.py").write_text(CRASHING_READ + KEEP_RAY_LOGS)
    study = site.write()
    processes = [start(study, PYTHONPATH=with_module(site.folder), KEPT_LOGS=site.folder / "logs") for _ in range(2)]
    return site, [finish(process) for process in processes]


def test_a_file_that_crashes_its_worker_costs_no_other_file(rough):
    _, (result, _) = rough
    assert (result["kept"], result["quarantined"]) == (30, 2)
    assert {"verdict": "quarantined", "reason": CRASHED, "files": 1} in result["summary"]["centres"]["A"]["left_out"]


def test_two_ingests_at_once_share_the_work_and_the_cohort(rough):
    _, results = rough
    assert sorted(result["decoded"] for result in results) == [0, 32]
    assert results[0]["cohort"] == results[1]["cohort"]


def test_identifiers_reach_nothing_but_the_private_folder(rough):
    site, results = rough
    written = [f for folder in (site.storage, site.folder / "logs") for f in folder.rglob("*") if f.is_file()]
    public = [file for file in written if site.storage / "private" not in file.parents]
    assert any(file.name.startswith("worker-") for file in public)
    for marker in MARKERS:
        assert not any(marker in result["printed"] for result in results)
        assert [file for file in public if any(marker.encode() in part for part in contents(file))] == []
    assert any(b"QQSECRET" in file.read_bytes() for file in written)
    assert (site.storage / "private").stat().st_mode & 0o077 == 0


def test_an_ingest_with_nothing_new_imports_no_ray(rough):
    site, _ = rough
    printed = finish(start(site.folder / "study.yaml", PYTHONPROFILEIMPORTTIME=1))["printed"]
    imported = {line.rpartition("|")[2].strip() for line in printed.splitlines()}
    assert "pyarrow" in imported
    assert not {"ray", "torch", "mlflow"} & imported


def test_a_reader_that_is_killed_stops_the_job_and_leaves_no_file_out(tmp_path):
    site = Site(tmp_path)
    for number, name in enumerate(["sound.dcm", "killed.dcm"]):
        site["A"].add(number, name)
    (tmp_path / "sitecustomize.py").write_text(CRASHING_READ)
    log = cxr("ingest", site.write(), status=1, env=os.environ | {"PYTHONPATH": with_module(tmp_path)})
    assert "its reader was killed" in log
    assert "killed.dcm" not in log
    assert site.ingest().kept == 2


def test_a_storage_that_refuses_pictures_stops_the_job_with_the_cause(tmp_path):
    site = Site(tmp_path)
    site["A"].add(0)
    site.storage.mkdir()
    (site.storage / "pixels").write_text("in the way")
    assert "Not a directory" in cxr("ingest", site.write(), status=1)


def test_s3_gives_the_cohort_that_a_disk_does(tmp_path, bucket, monkeypatch):  # noqa: F811
    monkeypatch.setattr(cache, "RESERVED_SHARE", 0)  # however full this machine's disk is
    site = Site(tmp_path)
    hospital = site["서울 A"]
    hospital.add_many(range(20))
    on_disk = site.ingest()
    for file in [*hospital.images.iterdir(), hospital.folder / "labels.csv"]:
        (bucket / "export" / file.name).write_bytes(file.read_bytes())
    centre = f"{{서울 A: {{images: '{bucket}/export', labels: '{bucket}/export/labels.csv'}}}}"
    overrides = f"storage={bucket}/storage", f"centres={centre}"

    result = finish(start(site.folder / "study.yaml", *overrides))
    cohort = Cohort.open(Location(result["cohort"]))
    assert (result["decoded"], cohort.fingerprint) == (20, on_disk.cohort.fingerprint)
    assert site.ingest(*overrides).decoded == 0

    expected = [on_disk.cohort.pixels(case) for case in on_disk.cohort.cases]
    assert np.array_equal([cohort.pixels(case) for case in cohort.cases], expected)
    (bucket / "storage" / "pixels").delete()  # from here on, only the node's cache has them
    assert np.array_equal([cohort.pixels(case) for case in cohort.cases], expected)


@pytest.mark.slow
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_ingest_goes_on_from_where_it_was(tmp_path, blow):
    site = Site(tmp_path)
    site["A"].add_many(range(600))
    process = start(site.write(), "model.image_size=1024")
    while len(list(site.storage.glob("private/ledger/*/*.json"))) < 2 and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(blow)
    assert "Traceback" not in process.communicate()[1]
    assert not list(site.storage.glob("cohorts/*/manifest.json"))

    resumed = site.ingest("model.image_size=1024")
    assert 0 < resumed.decoded < resumed.kept == 600
    assert splits(resumed) == splits(site.ingest(f"storage={tmp_path / 'fresh'}"))
