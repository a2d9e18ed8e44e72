import pytest
from pydantic import ValidationError

from workloads.cohort.centre import Centre
from workloads.settings import Written
from workloads.storage import Location


def test_a_path_alone_is_relative_to_the_study_file(tmp_path):
    path = Written("labels.csv")
    path.folder = Location.of(tmp_path)
    centre = Centre(images="images", labels=path, lesions={"file": path})
    assert str(centre.labels.file) == str(centre.lesions.file) == str(tmp_path / "labels.csv")


def test_a_centre_survives_being_written_out():
    centre = Centre(images="s3://b/images", labels="l.csv", names={"nodule": "Mass"}, ignore=None)
    assert (centre.names, centre.ignore) == ({"nodule": ("Mass",)}, ())
    assert Centre.model_validate_json(centre.model_dump_json()) == centre


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [({"blanks": "absent"}, "Did you mean 'blank'"), ({"encoding": "korean-ish"}, "such as utf-8")],
)
def test_a_wrong_sheet_setting_names_the_mend(sheet, cause):
    with pytest.raises(ValidationError, match=cause):
        Centre(images="images", labels={"file": "l.csv", **sheet})
