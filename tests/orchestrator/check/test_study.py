import pytest

from orchestrator.check import study as check
from orchestrator.check.study import run_checks
from tests.hospital import TINY_NETWORK, Site


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    for number in range(24):
        site["A"].add(number, nodule=1, effusion=1)
    return site


def said(study, level):
    return "\n".join(result.message for result in run_checks(study) if result.level == level)


def test_a_sound_study_passes_and_nothing_is_written(site):
    for number in range(24, 48):
        site["A"].add(number, nodule=0, effusion=0)
    study = site.study(*TINY_NETWORK, "split={train: 0.4, validation: 0.1, test: 0.5}")
    before = sorted(site.folder.rglob("*"))
    assert {result.level for result in run_checks(study)} == {"ok"}
    assert sorted(site.folder.rglob("*")) == before


def test_one_run_shows_every_error(site):
    site["A"].rows["QQSECRET-0002.dcm"]["nodule"] = "perhaps so"
    site["B"].add(100)
    errors = said(
        site.study(*TINY_NETWORK, "centres.B.images=/nowhere", f"storage={site.folder}/study.yaml/runs"), "error"
    )
    for cause in "cannot write to", "row 4: column 'nodule'", "/nowhere does not exist":
        assert cause in errors
    assert "perhaps so" not in errors


def test_what_ingest_would_refuse_is_an_error(site):
    for file in site["A"].add_many(range(30, 45)):
        file.write_bytes(file.read_bytes()[:-900])
    assert "15 files are quarantined" in said(site.study(*TINY_NETWORK), "error")


def test_a_sample_shows_missing_rows_and_missing_files(site, monkeypatch):
    monkeypatch.setattr(check, "SAMPLE_FILES", (8, 16))
    for number, file in enumerate(sorted(site["A"].images.iterdir())):
        if number % 2:
            del site["A"].rows[file.name]
    site["A"].add(50).unlink()
    warnings = said(site.study(*TINY_NETWORK), "warning")
    assert "of the 16 radiographs read have no row" in warnings
    assert "row with no image (row 14)" in warnings


@pytest.mark.parametrize(("given", "count"), [(False, 2), (True, 9)])
def test_test_cells_that_will_be_too_small_are_named_and_counted_in_patients(site, given, count):
    for number, row in enumerate(site["A"].rows.values()):
        row |= {"patient": f"P{number // 2}"} | ({"split": "test" if number < 18 else "train"} if given else {})
    warnings = said(site.study(*TINY_NETWORK), "warning")
    assert f"A will have about {count} test patients with nodule, too few to judge it" in warnings
    assert "about 0 test patients without effusion" in warnings


def test_a_finding_without_positives_is_named(site):
    for row in site["A"].rows.values():
        row["effusion"] = 0
    assert "no training centre has a positive for effusion" in said(site.study(*TINY_NETWORK), "warning")
