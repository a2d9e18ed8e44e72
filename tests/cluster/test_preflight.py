"""The checks that need no cluster. test_cluster.py has those that do."""

import os
import subprocess
import sys

import pytest

from orchestrator.check import probe
from orchestrator.check.preflight import check_tracking, require_ready
from orchestrator.pipeline import run_study
from tests.hospital import Site
from tests.servers import free_ports
from workloads.errors import InputError


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site["A"].add(0)
    return site


def test_more_workers_than_this_machine_holds_are_refused_before_ingest(site):
    with pytest.raises(InputError, match="4000 workers do not fit"):
        require_ready(site.study("train.workers=4000", "train.patch.batch_size=4000", "train.whole.batch_size=4000"))


def test_a_server_that_is_down_fails_the_check_but_holds_up_no_job(site):
    study = site.study(f"tracking.uri=http://me:QQSECRET@127.0.0.1:{free_ports(1)[0]}")
    ((level, message),) = check_tracking(study)
    assert level == "error"
    assert "does not answer" in message
    assert "QQSECRET" not in message
    require_ready(study)


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        (("model.backbone=resnet5O",), "Did you mean 'resnet50'"),
        (("model.backbone=resnet5O", "model.weights=none"), "Did you mean 'resnet50'"),
        (("model.weights=/nope.pt",), "/nope.pt does not exist"),
        ((f"model.weights={__file__}",), "model.weights is damaged"),
    ],
)
def test_a_network_that_cannot_be_built_is_refused_before_ingest(site, settings, fault):
    with pytest.raises(InputError, match=fault):
        run_study(site.study(*settings))
    assert not (site.storage / "pixels").exists()


def test_a_node_with_another_version_says_which():
    (fault,) = probe._version_faults(probe._versions() | {"torch": "1.0"})
    assert fault.startswith("torch is 2.")
    assert "the driver's is 1.0" in fault


@pytest.mark.parametrize(
    ("environment", "embedded"),
    [
        ({}, True),
        ({"RAY_ADDRESS": "127.0.0.1:6379"}, False),
        ({"RAY_RAYLET_PID": "1"}, False),  # a cluster's worker need not have been told any address
        ({"RAY_RAYLET_PID": "1", "CXR_EMBEDDED": "1", "RAY_ADDRESS": "127.0.0.1:6379"}, True),
    ],
)
def test_every_process_knows_whether_its_ray_is_embedded(environment, embedded):
    code = "from orchestrator.cluster import runtime; print(runtime.is_embedded())"
    said = subprocess.check_output([sys.executable, "-c", code], env={"PATH": os.environ["PATH"]} | environment)
    assert said.decode().strip() == str(embedded)
