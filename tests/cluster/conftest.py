import os
import socket
from unittest.mock import patch

import pytest

from tests.cluster.lab import Lab
from tests.cluster.studies import DEMO, result_of
from tests.dashboards.prometheus import start_prometheus


@pytest.fixture(scope="session")
def lab():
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


@pytest.fixture(scope="session")
def demo(lab):
    """The demo, undisturbed, with Prometheus watching."""
    start_prometheus(lab)
    return result_of(lab, lab.submit("demo", "--out=.", "storage=s3://studies/demo", *DEMO, "--json", cwd=lab.shared))
