import json
import os
import signal
import subprocess
import sysconfig
import time
import venv
from base64 import b64encode
from importlib import metadata
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pandas as pd
import pytest
from mlflow.models import Model
from packaging.requirements import Requirement

import workloads
from orchestrator.tracking.address import embedded_uri
from orchestrator.tracking.experiment import Experiment
from orchestrator.tracking.lookup import fetch_model
from orchestrator.tracking.model import log_model
from tests.hospital import picture, write_dicom
from tests.models import TOLERANCE, random_model
from tests.s3 import free_ports
from workloads.cohort.radiograph import read_radiograph, reasons
from workloads.errors import InputError
from workloads.learning.model import SavedModel
from workloads.prediction.predictor import Predictor
from workloads.prediction.served import Served
from workloads.storage import Location

LOOPBACK = build_opener(ProxyHandler({}))
CRASHING_DECODER = """
import os, signal
sound = read_radiograph
def read_radiograph(data, options):
    return os.kill(os.getpid(), signal.SIGSEGV) if data == b"crash!" else sound(data, options)
"""


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """A model, logged twice; the tracking URI; and the folder of its artifacts."""
    storage = Location.of(tmp_path_factory.mktemp("storage"))
    model = random_model((storage / "model").uri)
    entry = Experiment.open(embedded_uri(storage), "study").entry("token", "title")
    for _ in range(2):
        log_model(entry, model.folder)
    return model, entry, Path(entry.run.info.artifact_uri.removeprefix("file://"), "model")


def fresh_environment(folder, requirements):
    """A virtual environment with links to these installed packages and those that they need, and nothing else."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    waiting, seen = [Requirement(line) for line in requirements], set()
    while waiting:
        if (wanted := waiting.pop()) in seen:
            continue
        seen.add(wanted)
        package = metadata.distribution(wanted.name)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (packages / top).is_symlink():
                (packages / top).symlink_to(package.locate_file(top))
        for needed in map(Requirement, package.requires or ()):
            if not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in ("", *wanted.extras)):
                waiting.append(needed)
    for command in "mlflow", "uvicorn":
        (folder / "bin" / command).write_text(f'#!/bin/sh\nexec "{folder}/bin/python" -m {command} "$@"\n')
        (folder / "bin" / command).chmod(0o755)
    return os.environ | {"PATH": f"{folder}/bin:/usr/bin:/bin", "PYTHONPATH": ""}


def ask(address, server, body):
    request = Request(f"{address}/invocations", json.dumps(body).encode(), {"Content-Type": "application/json"})
    while server.poll() is None:
        try:
            return json.load(LOOPBACK.open(request), parse_constant=pytest.fail)["predictions"]
        except OSError as error:
            if not isinstance(getattr(error, "reason", None), ConnectionRefusedError):
                raise
            time.sleep(0.2)
    pytest.fail("the server stopped")


def test_the_logged_model_has_a_signature_and_neither_a_pickle_nor_a_local_path(logged):
    model, _, folder = logged
    signature = Model.load(str(folder)).signature
    assert signature.inputs.input_names() == ["image"]
    assert {"nodule", "effusion_positive", "effusion_y", "abnormal", "reason"} < set(signature.outputs.input_names())
    files = [file for file in folder.rglob("*") if file.is_file()]
    assert not {".pkl", ".pickle", ".pt", ".pth", ".pyc"} & {file.suffix for file in files}
    for place in model.folder.parent.uri, str(Path(workloads.__file__).parent):
        assert [file for file in files if place.encode() in file.read_bytes()] == []


def test_the_list_of_training_images_lies_beside_the_model_and_still_serves_the_leak_check(logged):
    model, entry, folder = logged
    assert [file for file in folder.rglob("*") if file.is_file() and b"seen-1" in file.read_bytes()] == []
    with pytest.raises(InputError, match=r"has no seen\.txt"):
        SavedModel.open(Location.of(folder)).seen()
    entry.client.create_registered_model("beside")
    entry.client.create_model_version("beside", f"runs:/{entry.id}/model", entry.id)
    for reference in f"runs:/{entry.id}/model", "models:/beside/1":
        assert SavedModel.open(fetch_model(entry.client.tracking_uri, reference)).seen() == model.seen() == {"seen-1"}


def test_a_model_that_was_logged_with_its_list_inside_keeps_it(tmp_path):
    entry = Experiment.open(embedded_uri(Location.of(tmp_path)), "study").entry("token", "title")
    entry.client.log_artifacts(entry.id, random_model(tmp_path / "model").folder.path, "model")
    assert SavedModel.open(fetch_model(entry.client.tracking_uri, f"runs:/{entry.id}/model")).seen() == {"seen-1"}


def test_a_served_model_never_takes_text_for_a_path(logged, tmp_path):
    write_dicom(tmp_path / "chest.dcm", picture(1), "P1")
    served = Served(Predictor(logged[0]), read_radiograph)
    (row,) = served.predict(pd.DataFrame({"image": [str(tmp_path / "chest.dcm")]})).to_dict("records")
    assert (row["nodule"], row["reason"][:18]) == (None, "not a file's bytes")
    with pytest.raises(InputError, match="Did you mean 'photometric'"):
        served.predict(pd.DataFrame({"image": []}), {"polarity": "photometrc"})


def test_a_registered_model_is_served_without_this_project_and_outlives_a_decoders_crash(logged, tmp_path):
    model, entry, folder = logged
    entry.client.create_registered_model("chest")
    entry.client.create_model_version("chest", f"runs:/{entry.id}/model", entry.id)
    entry.client.set_registered_model_alias("chest", "champion", "1")
    environment = fresh_environment(tmp_path / "venv", (folder / "requirements.txt").read_text().split())
    environment |= {"MLFLOW_TRACKING_URI": entry.client.tracking_uri, "TMPDIR": str(tmp_path)}
    ours = subprocess.run(["python", "-c", "import workloads"], cwd=tmp_path, env=environment, capture_output=True)
    assert b"No module named 'workloads'" in ours.stderr

    pixels = picture(1)
    pixels[-1] = 0  # NumPy's own byte strings would lose the end of this file
    write_dicom(tmp_path / "chest.dcm", pixels, "P1")
    write_dicom(tmp_path / "side.dcm", pixels, "P1", ViewPosition="LL")
    images = [b64encode((tmp_path / name).read_bytes()).decode() for name in ("chest.dcm", "side.dcm")]
    images.insert(0, b64encode(b"crash!").decode())
    with (folder / "code/workloads/cohort/radiograph/__init__.py").open("a") as code:
        code.write(CRASHING_DECODER)
    expected = Predictor(model).predict(tmp_path / "chest.dcm").cells()
    (port,) = free_ports(1)
    command = f"mlflow models serve -m models:/chest@champion --env-manager local --host 127.0.0.1 --port {port}"
    with subprocess.Popen(command.split(), cwd=tmp_path, env=environment, start_new_session=True) as server:
        try:
            for body in {"dataframe_records": [{"image": image} for image in images]}, {"inputs": {"image": images}}:
                crash, frontal, lateral = ask(f"http://127.0.0.1:{port}", server, body)
                assert crash["reason"] == reasons.CRASHED
                assert frontal == pytest.approx(expected | {"reason": ""}, abs=TOLERANCE)
                assert lateral == dict.fromkeys(expected) | {"reason": reasons.NOT_FRONTAL}
            body = {"inputs": {"image": images[1:2]}, "params": {"turned": 90}}
            assert ask(f"http://127.0.0.1:{port}", server, body)[0]["reason"] == reasons.TURNED_270
            own, unknown = (
                ask(f"http://127.0.0.1:{port}", server, body | {"params": {"centre": name}})[0] for name in ("B", "Z")
            )
            expected = Predictor(model).at("B").predict(tmp_path / "chest.dcm").cells()
            assert own == pytest.approx(expected | {"reason": ""}, abs=TOLERANCE)
            assert unknown["nodule"] is None
            assert "no calibration and thresholds for the centre 'Z'" in unknown["reason"]
        finally:
            os.killpg(server.pid, signal.SIGKILL)
