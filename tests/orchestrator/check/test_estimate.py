from types import SimpleNamespace

import pytest

from orchestrator.check import estimate
from orchestrator.check.estimate import check_and_estimate
from tests.hospital import TINY_NETWORK, Site
from workloads.learning import memory
from workloads.learning.forecast import Speed


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    for number in range(40):
        site["A"].add(number, nodule=number % 2, effusion=1)
    return site


def test_an_estimate_comes_from_real_steps_and_writes_nothing(site):
    study = site.study(*TINY_NETWORK)
    before = sorted(site.folder.rglob("*"))
    results, found = check_and_estimate(study)
    assert found.seconds > estimate.FIXED_SECONDS + estimate.INGEST_SECONDS
    assert found.disk_bytes > 40 * 32**2 * 0.9
    assert "on 1 CPU worker" in results[-1].message
    assert sorted(site.folder.rglob("*")) == before


def test_days_of_work_are_said_with_settings_that_take_minutes(site, monkeypatch):
    monkeypatch.setattr(estimate, "_timed_on", lambda *arguments: Speed("CPU", 1, 0, {32: 10.0}, 0, 0))
    monkeypatch.setattr(estimate.shutil, "which", lambda program: None)
    results, found = check_and_estimate(site.study(*TINY_NETWORK, "train.whole.epochs=1000"))
    assert found.seconds == pytest.approx(1000 * 32 * 10, rel=0.1)  # one batch an epoch
    assert results[-1].level == "warning"
    assert "about 4 days" in results[-1].message
    assert "model.backbone=resnet18" in results[-1].message


def test_a_network_that_cannot_fit_in_memory_is_an_error(site, monkeypatch):
    monkeypatch.setattr(memory, "total_memory", lambda world: 1000)
    results, found = check_and_estimate(site.study(*TINY_NETWORK))
    assert found is None
    assert (results[-1].level, "does not fit" in results[-1].message) == ("error", True)


def test_too_little_disk_is_a_warning(site, monkeypatch):
    monkeypatch.setattr(estimate, "_timed_on", lambda *arguments: Speed("CPU", 1, 0, {32: 0.1}, 0, 0))
    monkeypatch.setattr(estimate.shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    results, _ = check_and_estimate(site.study(*TINY_NETWORK))
    assert (results[-1].level, "Only 1.0 kB is free" in results[-1].message) == ("warning", True)
