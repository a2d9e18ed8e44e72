import os
import socket
from unittest.mock import patch

import pytest

from tests.cluster.lab import HEAD, Lab
from tests.cluster.studies import DEMO, result_of
from tests.dashboards.prometheus import start_prometheus


@pytest.fixture(scope="session")
def services():
    """The lab without Ray, for a test that starts a cluster of its own."""
    # A stock Ray node listens on every interface.
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("needs the namespaces that `make test-cluster` makes")
    lab = Lab()
    try:
        lab.start()
        with patch.dict(os.environ, lab.credentials):
            yield lab
    finally:
        lab.close()


@pytest.fixture
def lab(services):
    """With the standing cluster."""
    if HEAD not in services.running:
        services.start_ray()
    return services


@pytest.fixture(scope="session")
def demo(services):
    """The demo, undisturbed, with Prometheus watching."""
    if HEAD not in (lab := services).running:
        lab.start_ray()
    start_prometheus(lab)
    return result_of(lab, lab.submit("demo", "--out=.", "storage=s3://studies/demo", *DEMO, "--json", cwd=lab.shared))
