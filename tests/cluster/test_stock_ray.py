"""`cxr submit` to a Ray that has never heard of this project. `make test-cluster` prepares that, and runs this."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from mlflow import MlflowClient

from tests.cluster.lab import MLFLOW, NODES
from tests.cluster.pytorch import pytorch_folders
from tests.cluster.studies import result_of
from tests.command import TINY

pytestmark = pytest.mark.slow

STOCK = Path(sys.prefix, "stock")  # holds ray[default]; stock-wheels stands in for a package index


def test_the_demo_runs_on_a_ray_that_has_only_pytorch(services, request):
    if not STOCK.exists():
        pytest.skip("needs the environment that `make test-cluster` makes")
    (lent := services.folder / "pytorch").mkdir()
    for folder in pytorch_folders():
        (lent / folder.name).symlink_to(folder)
    (next(STOCK.glob("lib/*/site-packages")) / "pytorch.pth").write_text(str(lent))
    image = {"PATH": f"{STOCK}/bin{os.pathsep}/usr/sbin:/usr/bin:/sbin:/bin", "PYTHONPATH": ""}
    image |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": f"{STOCK}-wheels", "PIP_NO_COMPILE": "0"}
    for module in "orchestrator", "mlflow", "pydicom":
        assert subprocess.run([STOCK / "bin/python", "-Ic", f"import {module}"], capture_output=True).returncode
    request.addfinalizer(services.stop_ray)
    services.start_ray(image=image, nodes=NODES[:1])

    settings = "name=stock", "storage=s3://studies/stock", *TINY, "train.workers=1"
    start = len(services.log)
    result = result_of(services, services.submit("demo", f"--out={services.shared}/stock", *settings, "--json"))
    assert "Each node installs them" in services.log[start:]
    assert "unchecked" not in services.log[start:].replace("nodes that start later are unchecked", "")
    run = MlflowClient(MLFLOW).get_run(result["run_id"])
    assert run.info.status == "FINISHED"
    assert "version.cxr-curriculum" in json.dumps(run.data.to_dictionary())
