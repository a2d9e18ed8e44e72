import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest

from orchestrator.ingest import inspection
from tests.hospital import chest
from tests.orchestrator.ingest.test_decoding import CRASHING_READ
from tests.s3 import bucket  # noqa: F401
from tests.workloads.cohort.radiograph import made
from workloads.cohort.radiograph import ReadOptions, reasons
from workloads.cohort.radiograph.read import decode
from workloads.cohort.sources import find_sources
from workloads.storage import Location

SHARED = Path(__file__).parents[4] / "shared"
needs_samples = pytest.mark.skipif(not SHARED.exists(), reason="the sample radiographs are absent")
PICTURE = np.rint(4095 * (chest() - chest().min()) / np.ptp(chest())).astype(np.uint16)


def dicom(pixels=PICTURE, **attributes):
    return made.dicom(pixels, **attributes)


def cxr_inspect(*arguments, cwd=None):
    command = [Path(sys.executable).with_name("cxr"), "inspect", *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


def by_path(finished):
    assert finished.returncode == 0, finished.stderr
    return {file["path"]: file for file in json.loads(finished.stdout)["files"]}


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def test_every_file_gets_one_verdict_and_every_picture_its_own_png(tmp_path):
    negative = dicom(4095 - PICTURE, SOPInstanceUID="2.25.8", PresentationLUTShape="INVERSE")
    unowned = dicom(SOPInstanceUID="2.25.9", PatientID="")
    write(tmp_path / "in", {"a/IM1": dicom(), "b/IM1": negative, "a/Copy of IM1": dicom(), "c": unowned})
    (tmp_path / "in/link").symlink_to("nowhere")
    files = by_path(cxr_inspect("in", "in/c", "--png", "out", "--polarity", "presentation", "--json", cwd=tmp_path))
    assert {path: (file["verdict"], file["reason"]) for path, file in files.items()} == {
        "in/a/IM1": ("kept", None),
        "in/b/IM1": ("kept", None),
        "in/a/Copy of IM1": ("skipped", reasons.COPY),
        "in/c": ("quarantined", reasons.NO_PATIENT),
        "in/link": ("quarantined", reasons.UNREADABLE),
    }
    np.testing.assert_array_equal(imagecodecs.imread(files["in/a/IM1"]["png"]), PICTURE * 16)
    np.testing.assert_array_equal(imagecodecs.imread(files["in/b/IM1"]["png"]), PICTURE * 16)


def test_a_person_sees_the_steps_and_no_identifier(tmp_path):
    write(
        tmp_path,
        {os.fsdecode(b"\xc8\xe4\x1b[red].dcm"): dicom(4095 - PICTURE, PhotometricInterpretation="MONOCHROME1")},
    )
    shown = cxr_inspect(".", cwd=tmp_path).stdout
    assert all(part in shown for part in ("[red].dcm", "inverted", "view unknown", "1 kept, 0 skipped"))
    assert not any(part in shown for part in ("\x1b", "0012", "2.25.7"))


def test_files_and_folders_are_read_from_s3(bucket):  # noqa: F811
    (bucket / "disc/IM1").write_bytes(dicom())
    (bucket / "notes").write_bytes(b"notes")
    files = by_path(cxr_inspect(f"{bucket}/disc/", f"{bucket}/notes", "--png", f"{bucket}/out", "--json"))
    assert [file["verdict"] for file in files.values()] == ["kept", "skipped"]
    png = Location(files[f"{bucket}/disc/IM1"]["png"]).read_bytes()
    np.testing.assert_array_equal(imagecodecs.png_decode(png), PICTURE * 16)


def test_a_doubted_picture_is_drawn_and_can_be_declared_or_accepted(tmp_path):
    write(tmp_path / "in", dict.fromkeys("ab", imagecodecs.png_encode(np.rot90(4095 - PICTURE, -1).copy())))
    files = by_path(cxr_inspect("in", "--accept", "b", "--png", "out", "--json", cwd=tmp_path))
    assert [(file["reason"], bool(file["png"])) for file in files.values()] == [(reasons.NEGATIVE, True), (None, True)]
    (file,) = by_path(
        cxr_inspect("in/a", "--negative", "--turned", "90", "--png", "out", "--json", cwd=tmp_path)
    ).values()
    assert file["verdict"] == "kept"
    np.testing.assert_array_equal(imagecodecs.imread(file["png"]), PICTURE * 16)


def test_a_missing_file_is_wrong_input(tmp_path):
    finished = cxr_inspect("absent.dcm", "--json", cwd=tmp_path)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert "absent.dcm does not exist" in finished.stderr


def test_a_crash_costs_only_its_own_verdict(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(CRASHING_READ)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    files = {"a.dcm": dicom(), "crash.dcm": dicom(), "c.dcm": dicom(SOPInstanceUID="2.25.8")}
    write(tmp_path, files)
    results = inspection.inspect_sources(
        find_sources([str(tmp_path / name) for name in files]), ReadOptions(), (), None
    )
    assert [result.reason for result in results] == [None, reasons.CRASHED, None]


@needs_samples
def test_a_hundred_variants_get_their_expected_verdict_and_picture(tmp_path):
    tool, source = SHARED / "tools/make_dicom_variants.py", SHARED / "data/dicom/RG1_UNCR.dcm"
    subprocess.run([sys.executable, tool, source, tmp_path], check=True)
    files = by_path(cxr_inspect("same", "not-images", "broken", "--png", "out", "--json", cwd=tmp_path))
    rows = csv.DictReader((tmp_path / "expected.csv").read_text(encoding="utf-8").splitlines())
    expected = {row["file"]: row["expected"].replace("same", "kept") for row in rows}
    assert {path: file["verdict"] for path, file in files.items()} == expected

    reference = imagecodecs.imread(tmp_path / "reference.png").ravel().astype(float)
    reference = (reference - reference.mean()) / np.ptp(reference)
    for path in (path for path, verdict in expected.items() if verdict == "kept"):
        pixels = imagecodecs.imread(files[path]["png"]).ravel().astype(float)
        pixels -= pixels.mean()
        scale = pixels @ reference / (pixels @ pixels)
        errors = scale * pixels - reference
        assert scale > 0, path
        assert errors.std() <= 0.01 if "lossy_" in path else abs(errors).max() <= 0.001, path


@needs_samples
def test_real_files_agree_with_their_uncompressed_or_lossless_twins():
    def pixels(name):
        data = (SHARED / f"data/dicom/{name}.dcm").read_bytes()
        return decode(data.replace(b"CS\x04\0HIP ", b"CS\x04\0LUNG")).pixels

    stored = pydicom.dcmread(SHARED / "data/dicom/RG1_UNCR.dcm").pixel_array
    np.testing.assert_array_equal(pixels("RG1_UNCR"), stored.max() - stored)
    for lossy, exact in ("RG1_J2KI", "RG1_UNCR"), ("RG1_JLSN", "RG1_UNCR"), ("RG2_JPLY", "RG2_JPLL"):
        truth = pixels(exact).astype(np.float32)
        assert (pixels(lossy) - truth).std() < 0.01 * truth.max()
