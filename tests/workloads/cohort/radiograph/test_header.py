import pytest

from tests.workloads.cohort.radiograph.made import dicom
from workloads.cohort.radiograph.read import decode


def header(**attributes):
    return decode(dicom(**attributes)).header


@pytest.mark.parametrize(
    ("attributes", "spacing"),
    [
        ({}, None),
        ({"PixelSpacing": [0.1, 0.2], "ImagerPixelSpacing": [0.3, 0.3]}, (0.1, 0.2)),
        ({"PixelSpacing": [0, 0], "ImagerPixelSpacing": [0.3, 0.4]}, (0.3, 0.4)),
        ({"PixelSpacing": ("DS", b"0,1\\0,2")}, (0.1, 0.2)),
        ({"PixelSpacing": ("DS", b"0.1")}, (0.1, 0.1)),
        ({"PixelSpacing": ("DS", b"nan\\inf"), "ImagerPixelSpacing": ("DS", b"n/a")}, None),
    ],
)
def test_spacing_is_calibrated_first_and_row_first(attributes, spacing):
    assert header(**attributes).spacing == spacing


@pytest.mark.parametrize(
    ("stated", "born", "age"),
    [
        ("045Y", "19500101", 45),
        ("018M", "", 1),
        ("000D", "", 0),
        ("61", "", 61),
        ("097Y", "", 90),
        ("000Y", "19800615", 40),
        ("old", "1980.06.16", 39),
        ("", "19150101", 90),
        ("", "19000101", None),
        ("999Y", "", None),
        ("", "19801345", None),
        ("", "20300101", None),
    ],
)
def test_age_is_stated_or_worked_out_and_capped(stated, born, age):
    dates = {"PatientBirthDate": ("DA", born.encode()), "StudyDate": "20200615"}
    assert header(PatientAge=("AS", stated.encode()), **dates).age == age


@pytest.mark.parametrize(
    ("manufacturer", "vendor"),
    [
        ("GE MEDICAL SYSTEMS", "GE"),
        ('"GE Healthcare"', "GE"),
        ("Fuji Photo Film Co.,Ltd.", "Fujifilm"),
        ("Agfa-Gevaert AG", "Agfa"),
        ("IMAGE WORKS Co., Ltd.", "Image Works"),
        ("Image Works SN20170304", "Image Works"),
        ("", None),
    ],
)
def test_a_vendor_has_one_name(manufacturer, vendor):
    assert header(Manufacturer=manufacturer).vendor == vendor


def test_a_name_written_into_the_manufacturer_is_withheld():
    assert header(Manufacturer="Qqsecret Imaging", PatientName="QQSECRET^A").vendor == "Other"


def test_identifiers_are_read_whole_and_stay_out_of_the_repr():
    read = header(AccessionNumber=" 00731", PatientSex="f", BurnedInAnnotation="YES")
    assert (read.patient_id, read.sop_uid, read.accession) == ("0012", "2.25.7", "00731")
    assert (read.rows, read.columns, read.sex, read.burned_in) == (30, 22, "F", True)
    assert not any(identifier in repr(read) for identifier in ("0012", "2.25.7", "00731"))


def test_a_file_without_a_patient_is_read():
    assert header(PatientID="").patient_id is None


def test_undecodable_patient_ids_stay_apart():
    ids = {header(SpecificCharacterSet="ISO_IR 192", PatientID=("LO", raw)).patient_id for raw in (b"\xff1", b"\xfe1")}
    assert len(ids) == 2
