import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from workloads.cohort import cache, shard
from workloads.cohort.case import Case, Lesion
from workloads.cohort.store import Address, Cohort
from workloads.errors import CxrError, InputError
from workloads.storage import Location

PICTURES = {f"{n:02}": np.random.default_rng(n).integers(0, 2**16, (32, 32), np.uint16) for n in range(20)}
LESION = Lesion("nodule", 0.1, 0.2, 0.3, 0.4, 12.5, b"\x01\0\0")
CASES = [
    Case(name, f"p{n // 2}", "A", "train", (True, None), (LESION,) * (n % 3), 48, 40, "GE", "PA", "F", 61, n == 3)
    for n, name in enumerate(PICTURES)
]


def draft(folder, cases=CASES, **changes):
    addresses = {name: Address("pixels/all.parquet", row) for row, name in enumerate(PICTURES)}
    described = {"findings": ["nodule", "effusion"], "centres": ["A"], "image_size": 32} | changes
    return Cohort.draft(Location.of(folder), cases, addresses, **described)


@pytest.fixture
def cohort(tmp_path):
    cells = {name: shard.encode(pixels) for name, pixels in PICTURES.items()}
    shard.write_shard(Location.of(tmp_path / "pixels/all.parquet"), cells)
    cohort = draft(tmp_path, CASES[::-1], synthetic=["A"], summary={"kept": 20})
    cohort.publish()
    return cohort


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 12).flatmap(lambda size: arrays(np.uint16, (size, size))))
def test_the_coding_is_lossless(pixels):
    decoded = shard.decode(shard.encode(pixels), len(pixels))
    assert decoded.dtype == np.uint16
    assert np.array_equal(decoded, pixels)


def test_a_cohort_opens_as_it_was_published(cohort):
    opened = Cohort.open(cohort.location)
    assert vars(opened) == vars(cohort)
    assert opened.cases == tuple(CASES)


def test_threads_read_at_random_and_leave_no_file_open(cohort):
    open_before = len(list(Path("/dev/fd").iterdir()))
    cases = [CASES[n] for n in np.random.default_rng(0).integers(0, 20, 300)]
    with ThreadPoolExecutor(8) as pool:
        assert np.array_equal(list(pool.map(cohort.pixels, cases)), [PICTURES[c.image_id] for c in cases])
    assert len(list(Path("/dev/fd").iterdir())) == open_before


def test_a_flipped_bit_is_an_error_and_not_a_wrong_picture(cohort, tmp_path):
    file = tmp_path / "pixels/all.parquet"
    data = bytearray(file.read_bytes())
    data[1000] ^= 1
    file.write_bytes(data)
    with pytest.raises(CxrError, match="delete it and ingest again"):
        cohort.pixels(CASES[0])


def test_a_cache_bound_that_is_no_number_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("CXR_CACHE", str(tmp_path))
    monkeypatch.setenv("CXR_CACHE_GB", "50GB")
    with pytest.raises(InputError, match="CXR_CACHE_GB is '50GB'"):
        cache.cached("key", lambda: b"picture")


def test_a_newer_format_and_a_missing_cohort_are_explained(cohort):
    manifest = cohort.location / "manifest.json"
    manifest.write_json({"format_version": 99})
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        Cohort.open(cohort.location)
    manifest.delete()
    with pytest.raises(InputError, match="holds no cohort"):
        Cohort.open(cohort.location)


@pytest.mark.parametrize(
    "change",
    [{"labels": (True, False)}, {"split": "test"}, {"lesions": (LESION,)}, {"patient": "p9"}, {"burned_in": True}],
)
def test_the_fingerprint_follows_every_fact_of_a_case(tmp_path, change):
    assert draft(tmp_path, [replace(CASES[0], **change), *CASES[1:]]).fingerprint != draft(tmp_path).fingerprint


def test_pseudonyms_and_summary_change_the_folder_but_not_the_fingerprint(tmp_path):
    renamed = [replace(case, patient=case.patient[::-1]) for case in CASES]
    cohorts = draft(tmp_path), draft(tmp_path, renamed), draft(tmp_path, summary={"skipped": 1})
    assert len({cohort.fingerprint for cohort in cohorts}) == 1
    assert len({cohort.location for cohort in cohorts}) == 3


def test_the_store_imports_no_decoder():
    code = "import sys, workloads.cohort.store; print({'cv2', 'pydicom', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_cache_fetches_once_and_keeps_to_its_bound(tmp_path, monkeypatch):
    monkeypatch.setenv("CXR_CACHE", str(tmp_path))
    monkeypatch.setenv("CXR_CACHE_GB", str(cache.BUCKETS * 250e-9))
    monkeypatch.setattr(cache, "RESERVED_SHARE", 0)
    for number in range(1500):
        data = b"%100d" % number
        assert cache.cached(str(number), lambda data=data: data) == data
        assert cache.cached(str(number), lambda: b"fetched twice") == data
    assert sum(file.stat().st_size for file in tmp_path.glob("*/*/*")) <= cache.BUCKETS * 250


def test_the_cache_leaves_more_of_the_disk_than_kubernetes_wants_and_says_so_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("CXR_CACHE", str(tmp_path))
    disk = SimpleNamespace(total=1000, free=160)
    monkeypatch.setattr("shutil.disk_usage", lambda path: disk)
    cache.cached("early", lambda: b"kept")
    assert not caplog.messages

    disk.free = 159
    assert cache.cached("late", lambda: b"first") == b"first"
    assert cache.cached("late", lambda: b"second") == b"second"
    assert cache.cached("early", lambda: b"fetched twice") == b"kept"
    [message] = caplog.messages
    assert str(tmp_path) in message
    assert "under 16% of its disk is free" in message


def test_an_unwritable_cache_only_costs_time(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CXR_CACHE", str(tmp_path / "file"))
    assert cache.cached("key", lambda: b"data") == b"data"
    assert "Not a directory" in caplog.text
