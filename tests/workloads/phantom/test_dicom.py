import io
import shutil
import subprocess

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom.encaps import get_frame

from workloads.phantom.cohort import plan_exams
from workloads.phantom.dicom import dicom_file
from workloads.phantom.exposure import expose

EXAMS = {exam.machine.vendor: exam for exam in plan_exams(20, 0)}
each_machine = pytest.mark.parametrize("exam", EXAMS.values(), ids=EXAMS)


def read(exam, cohort="test"):
    picture, _ = expose(exam, 0, 96)
    return picture, pydicom.dcmread(io.BytesIO(dicom_file(exam, picture, cohort)))


@each_machine
def test_the_file_gives_back_the_picture(exam):
    picture, dataset = read(exam)
    compressed = dataset.file_meta.TransferSyntaxUID.is_compressed
    # liblj92 shares no code with the encoder.
    stored = imagecodecs.ljpeg_decode(get_frame(dataset.PixelData, 0)) if compressed else dataset.pixel_array
    white = 2**dataset.BitsStored - 1
    shown = white - stored if dataset.PhotometricInterpretation == "MONOCHROME1" else stored
    np.testing.assert_allclose(shown, picture * white, atol=0.51)
    assert dataset.Rows == 96 != dataset.Columns


@each_machine
def test_the_file_says_that_it_is_synthetic(exam):
    _, dataset = read(exam)
    assert dataset.PatientName.family_name == "PHANTOM"
    assert "phantom" in dataset.InstitutionName


def test_the_centres_differ_in_polarity_depth_and_compression():
    formats = {"AMC": set(), "SNUBH": set()}
    for exam in EXAMS.values():
        _, file = read(exam)
        syntax = file.file_meta.TransferSyntaxUID
        formats[exam.centre.name] |= {file.PhotometricInterpretation, file.BitsStored, syntax}
    assert formats["AMC"].isdisjoint(formats["SNUBH"])


def test_no_uid_repeats_within_or_between_phantoms():
    files = [read(exam, cohort)[1] for exam in EXAMS.values() for cohort in ("one", "other")]
    uids = [uid for f in files for uid in (f.SOPInstanceUID, f.SeriesInstanceUID, f.StudyInstanceUID)]
    assert len(set(uids)) == len(uids)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
@each_machine
def test_the_file_meets_the_standard(exam, tmp_path):
    path = tmp_path / exam.file
    path.write_bytes(dicom_file(exam, expose(exam, 0, 64)[0], "test"))
    verdict = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr
    assert "CRImage" in verdict
    assert "Error" not in verdict
