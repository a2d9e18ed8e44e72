import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from orchestrator.clean.erase import erase
from orchestrator.lease import lease
from orchestrator.runs import Run
from tests.hospital import by_path, picture
from tests.orchestrator.clean.made import PAGE, contents, holders, killed_after, run_in, site_with
from tests.s3 import bucket  # noqa: F401
from workloads.cohort.store import Cohort
from workloads.errors import CxrError, InputError
from workloads.storage import Location

ID = "ZZ-00417"


def with_patient(folder, split, *settings):
    """Two frontal images of theirs are labelled, a third is not, and a lateral shares a study with one."""
    site = site_with(folder, 0)
    for number in range(15):
        site["A"].add(number, split=("train", "validation", "test")[number % 5 % 3])
    study = {"StudyInstanceUID": "1.2.3.417", "AccessionNumber": "ZZ-ACC"}
    site["A"].add(20, "ZZ-a.dcm", patient_id=ID, split=split, tags=study)
    site["A"].add(21, "ZZ-b.dcm", patient_id=ID, split=split)
    site["A"].add(22, "ZZ-c.dcm", patient_id=ID)
    site["A"].add(23, "ZZ-d.dcm", patient_id=ID, tags=study | {"ViewPosition": "LL"})
    del site["A"].rows["ZZ-c.dcm"], site["A"].rows["ZZ-d.dcm"]
    site.ingest(*settings, "model.image_size=48")
    run = run_in(site, *settings)
    rows = [row for path, row in by_path(site.ingest(*settings)).items() if path.startswith("ZZ")]
    return site, run, {"ZZ-", *(row[key] for row in rows for key in ("image_id", "patient") if row[key])}


def pictures(storage, but=()):
    cohorts = [*Cohort.all_in(storage), *(Cohort.open(run.folder) for run in runs(storage))]
    return [{c.image_id: each.pixels(c).tobytes() for c in each.cases if c.image_id not in but} for each in cohorts]


def runs(storage):
    return [
        Run.open((storage / "runs" / file.path).parent)
        for file in (storage / "runs").files()
        if "run.json" in file.path
    ]


@pytest.mark.parametrize(("split", "on_s3"), [("train", False), ("test", False), ("test", True)])
def test_nothing_of_them_is_left_but_the_models_lists_and_everyone_else_is_unchanged(tmp_path, request, split, on_s3):
    settings = [f"storage={request.getfixturevalue('bucket') / 'storage'}"] if on_s3 else []
    site, run, words = with_patient(tmp_path, split, *settings)
    before, others = contents(run.storage), pictures(run.storage, but=words)
    listed = erase(run.storage, ID.lower(), None, delete=False)
    assert contents(run.storage) == before
    assert erase(run.storage, ID, None, delete=True) == listed
    assert (listed.images, listed.files) == (3, [f"ZZ-{letter}.dcm" for letter in "abcd"])
    assert [model.id for model in listed.models] == [run.id] * (split == "train")
    assert list(holders(run.storage, words)) == [f"runs/{run.id}/model/seen.txt"] * (split == "train")
    assert pictures(run.storage) == others
    assert run.results() and (run.report.read_bytes() == PAGE) == (split == "train")
    scores = run.test_scores()
    assert sorted(scores.image_ids) == [case.image_id for case in run.open_cohort().cases if case.split == "test"]

    ingested = site.ingest(*settings)  # their files are still there
    assert (ingested.decoded, ingested.kept) == (4, 15)
    again = erase(run.storage, ID, None, delete=True)
    assert (again.earlier, again.models) == (True, listed.models)
    assert list(holders(run.storage, words)) == [f"runs/{run.id}/model/seen.txt"] * (split == "train")


def test_the_others_keep_their_half_size_pictures(tmp_path):
    cohort = site_with(tmp_path, 6).ingest("model.image_size=512").cohort
    halves = {case.image_id: cohort.fetch(case, half=True)().tobytes() for case in cohort.cases[1:]}
    erase(cohort.location.parent.parent, cohort.cases[0].image_id, None, delete=True)
    after = Cohort.open(cohort.location)
    assert {case.image_id: after.fetch(case, half=True)().tobytes() for case in after.cases} == halves
    assert after.fingerprint != cohort.fingerprint


def test_killed_at_any_point_the_rest_can_be_read_and_the_same_command_finishes(tmp_path, monkeypatch):
    _, run, words = with_patient(tmp_path, "test")
    others = pictures(run.storage, but=words)
    for after in count():
        storage = Location.of(shutil.copytree(run.storage.path, tmp_path / str(after)))
        with killed_after(after, monkeypatch) as struck:
            erase(storage, ID, None, delete=True)
        assert pictures(storage, but=words) == others and runs(storage)[0].results()
        erase(storage, ID, None, delete=True)
        assert not list(holders(storage, words)) and pictures(storage) == others
        assert runs(storage)[0].report.read_bytes() != PAGE
        if not struck:
            break
    assert after > 15


def test_an_id_that_two_hospitals_use_needs_the_centre(tmp_path):
    site = site_with(tmp_path)
    site["B"].add_many(range(30, 40))
    site["A"].add(50, "mine.png", patient="0007")
    site["B"].add(51, "other.dcm", patient_id="7")
    storage = site.ingest().cohort.location.parent.parent
    with pytest.raises(InputError, match="stands for 2 patients"):
        erase(storage, "7", None, delete=True)
    for given, centre in ("8", None), ("7", "C"), (" ", None):
        with pytest.raises(InputError, match=r"no such patient|is blank"):
            erase(storage, given, centre, delete=True)
    assert erase(storage, "7", "A", delete=True).files == ["mine.png"]
    assert erase(storage, by_path(site.ingest())["other.dcm"]["patient"], None, delete=False).files == ["other.dcm"]


def test_a_placeholder_id_does_not_take_others_along(tmp_path):
    site = site_with(tmp_path, 0)
    for number in range(12):
        site["A"].add(number, patient_id="12345", patient=f"S{number}")
    site["A"].add(12, "unlabelled.dcm", patient_id="12345")
    del site["A"].rows["unlabelled.dcm"]
    storage = site.ingest().cohort.location.parent.parent
    assert erase(storage, "S3", None, delete=False).files == ["QQSECRET-0003.dcm"]
    with pytest.raises(InputError, match="stands for 12 patients"):
        erase(storage, "12345", None, delete=False)


def test_a_picture_whose_file_and_cohort_went_earlier_is_erased_too(tmp_path):
    site = site_with(tmp_path)
    file = site["A"].add(20, pixels=np.flip(picture(20), 1).copy(), patient_id=ID)
    first = site.ingest()
    image_id = by_path(first)[file.name]["image_id"]
    file.unlink(), site["A"].rows.pop(file.name), site["A"].add(21)
    storage = site.ingest().cohort.location.parent.parent
    shutil.rmtree(first.cohort.location.path)
    assert list(holders(storage / "pixels", [image_id]))
    erase(storage, ID, None, delete=True)
    assert not list(holders(storage / "pixels", [image_id]))
    assert site.ingest().decoded == 0


def test_it_refuses_to_change_pictures_under_a_running_job(tmp_path):
    _, run, _ = with_patient(tmp_path, "train")
    with lease(run.folder, "this run"), pytest.raises(CxrError, match="Stop it or wait"):
        erase(run.storage, ID, None, delete=True)
    assert not Path(run.storage.path, "private/erasures").exists()
