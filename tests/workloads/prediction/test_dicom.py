import shutil
import subprocess
from io import BytesIO

import numpy as np
import pydicom
import pytest

from tests.models import COLUMNS, ROWS, most_coloured, near_lesion, spot_model, write_planted
from workloads.cohort.radiograph import ReadOptions, Skipped, read_radiograph
from workloads.cohort.sources import find_sources
from workloads.prediction.outputs import outputs
from workloads.prediction.predictor import Predictor
from workloads.prediction.reading import PATIENT, STUDY, Wanted, read

highdicom = pytest.importorskip("highdicom")

FINDINGS = ("nodule", "흉수 \\ " + "아주 긴 이름 " * 6 + "끝")
TAGS = {"StudyID": "S1", "StudyTime": "101500", "PatientSex": "F", "PatientOrientation": ["R", "F"]}
TAGS |= {"LossyImageCompression": "01", "PatientIdentityRemoved": "YES"}


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    return Predictor(spot_model(tmp_path_factory.mktemp("model"), FINDINGS))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_planted(tmp_path_factory.mktemp("source") / "planted.dcm", **TAGS)


@pytest.fixture(scope="module")
def made(predictor, source):
    return results(predictor, source)


def results(predictor, file, model="0123456789abcdef"):
    image = read(*find_sources([str(file)]), predictor.model.network, ReadOptions(accept=True), Wanted(dicom=True))
    return dict(outputs(image, predictor.predict(file, accept=True), Wanted(dicom=True), model))


def parsed(made):
    return [pydicom.dcmread(BytesIO(made[name])) for name in ("overlay.dcm", "report.dcm")]


def test_results_are_new_series_of_the_images_own_study(made, source):
    image, (overlay, report) = pydicom.dcmread(source), parsed(made)
    for keyword in "StudyInstanceUID", *PATIENT, *STUDY:
        assert overlay.get(keyword) == report.get(keyword) == image.get(keyword, "")
    for keyword in "SeriesInstanceUID", "SOPInstanceUID":
        assert len({each.get(keyword) for each in (image, overlay, report)}) == 3
    series = report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence[0]
    for reference in overlay.SourceImageSequence[0], series.ReferencedSOPSequence[0]:
        assert reference.ReferencedSOPInstanceUID == image.SOPInstanceUID


def test_results_keep_the_flags_for_lossy_pixels_and_removed_identity(made, predictor, tmp_path):
    overlay, report = parsed(made)
    assert (overlay.LossyImageCompression, overlay.PatientIdentityRemoved) == ("01", "YES")
    assert report.PatientIdentityRemoved == "YES"
    for plain in parsed(results(predictor, write_planted(tmp_path / "plain.dcm"))):
        assert "LossyImageCompression" not in plain
        assert "PatientIdentityRemoved" not in plain


def test_the_overlay_has_the_images_geometry_and_colours_the_lesion(made):
    overlay, _ = parsed(made)
    assert (overlay.pixel_array.shape, overlay.PatientOrientation) == ((ROWS, COLUMNS, 3), ["R", "F"])
    assert near_lesion(*most_coloured(overlay.pixel_array))


def test_the_report_gives_each_probability_and_places_what_was_called(made, predictor, source):
    content = highdicom.sr.srread(BytesIO(made["report.dcm"])).content
    (called,), others = content.get_planar_roi_measurement_groups(), content.get_image_measurement_groups()
    found = {group.tracking_identifier: group.get_measurements()[0].value / 100 for group in (called, *others)}
    assert found == pytest.approx(predictor.predict(source, accept=True).probabilities, abs=1e-6)
    assert called.finding_type.meaning == "nodule"
    assert near_lesion(*np.ravel(called.roi.value))
    calls = [group.get_qualitative_evaluations()[0].value.meaning for group in (called, others[0])]
    assert calls == ["Present", "Absent"]


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
@pytest.mark.parametrize(("name", "kind"), [("overlay.dcm", "SCImage"), ("report.dcm", "ComprehensiveSR")])
def test_dciodvfy_finds_no_error(made, tmp_path, name, kind):
    (tmp_path / name).write_bytes(made[name])
    lines = subprocess.run(["dciodvfy", tmp_path / name], capture_output=True).stderr.decode("latin-1").splitlines()
    assert kind in lines
    assert [line for line in lines if line.startswith("Error")] == []


def test_uids_repeat_for_the_same_model_and_for_no_other(made, predictor, source):
    first, again, other = (
        {each.SOPInstanceUID for each in parsed(files)}
        for files in (made, results(predictor, source), results(predictor, source, "another"))
    )
    assert first == again
    assert not first & other


@pytest.mark.filterwarnings("ignore:Invalid value", "ignore:The value length")
def test_a_sources_faulty_attributes_are_passed_on_as_they_are(predictor, tmp_path):
    faulty = {"StudyDate": "1993.04.05", "PatientSex": "female", "StudyInstanceUID": "1.02.x", "StudyID": "7" * 30}
    with pydicom.config.disable_value_validation():
        file = write_planted(tmp_path / "old.dcm", **faulty, SpecificCharacterSet=["", "ISO 2022 IR 149"])
    for result in parsed(results(predictor, file)):
        assert {keyword: result.get(keyword) for keyword in faulty} == faulty
        assert result.PatientName == "QQSECRET^김비밀"


def test_an_image_of_no_study_gets_no_results(predictor, tmp_path):
    assert results(predictor, write_planted(tmp_path / "stray.dcm", StudyInstanceUID="")) == {}


def test_an_attribute_that_cannot_be_written_again_stops_nothing(predictor, source, tmp_path):
    (tmp_path / "odd.dcm").write_bytes(source.read_bytes().replace(b"101500", "오전".encode()))
    assert results(predictor, tmp_path / "odd.dcm") == {}


def test_results_are_never_taken_for_radiographs(made):
    for content in made.values():
        with pytest.raises(Skipped):
            read_radiograph(content)
