import csv
from concurrent.futures import ThreadPoolExecutor

import pydicom
import pytest
import yaml

from workloads.errors import InputError
from workloads.phantom import write_phantom

SMALL = {"images": 20, "rows": 64}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rows_of(sheet):
    return list(csv.DictReader(sheet.read_text().splitlines()))


@pytest.fixture(scope="module")
def phantom(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("phantom"), **SMALL).parent


def test_the_same_arguments_give_the_same_bytes_and_another_seed_does_not(phantom, tmp_path):
    write_phantom(tmp_path / "same", **SMALL)
    write_phantom(tmp_path / "other", seed=1, **SMALL)
    assert contents(tmp_path / "same") == contents(phantom)
    first = "amc/images/amc-00001.dcm"
    assert pydicom.dcmread(tmp_path / "other" / first).PixelData != pydicom.dcmread(phantom / first).PixelData


def test_a_second_call_touches_nothing_even_an_edited_study(tmp_path):
    study = write_phantom(tmp_path, **SMALL)
    study.write_text("name: mine")
    (tmp_path / "notes.txt").write_text("mine")
    times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*") if path.suffix != ".lock"}
    progress = []
    assert write_phantom(tmp_path, **SMALL, advance=lambda *step: progress.append(step)) == study
    assert {path: path.stat().st_mtime_ns for path in times} == times
    assert progress == [(20, 20)]


def test_the_next_call_completes_one_that_was_killed(phantom, tmp_path):
    def die(done, total):
        if done == 13:
            (tmp_path / "snubh/images/.0123.unfinished").write_bytes(b"half a file")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_phantom(tmp_path, **SMALL, advance=die)
    assert not (tmp_path / "study.yaml").exists()
    times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.dcm")}
    write_phantom(tmp_path, **SMALL)
    assert contents(tmp_path) == contents(phantom)
    assert {path: path.stat().st_mtime_ns for path in times} == times


def test_two_calls_at_once_leave_one_whole_phantom(phantom, tmp_path):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: write_phantom(tmp_path, **SMALL), range(2)))
    assert contents(tmp_path) == contents(phantom)


@pytest.mark.parametrize("name", ["study.yaml", "amc/labels.csv", ".hidden", "phantom.json"])
def test_someone_elses_folder_is_refused_and_left_as_it_was(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="Choose an"):
        write_phantom(tmp_path, **SMALL)
    assert contents(tmp_path) == before


def test_a_phantom_with_other_settings_is_refused(phantom):
    before = contents(phantom)
    with pytest.raises(InputError, match="other settings"):
        write_phantom(phantom, seed=1, **SMALL)
    assert contents(phantom) == before


def test_a_file_in_the_folders_place_is_refused(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match="Cannot write"):
        write_phantom(tmp_path / "out", **SMALL)


@pytest.mark.parametrize(("name", "value"), [("images", 19), ("images", 10**9), ("rows", 8), ("seed", -1)])
def test_a_setting_out_of_range_is_named(tmp_path, name, value):
    with pytest.raises(InputError, match=f"{name} is {value}"):
        write_phantom(tmp_path, **{name: value})


def test_the_study_file_leads_to_sheets_that_agree_with_each_other_and_the_images(phantom):
    study = yaml.safe_load((phantom / "study.yaml").read_text())
    amc, snubh = study["centres"]["AMC"], study["centres"]["SNUBH"]
    flagged = {
        (row["image"], row["patient"]): {finding for finding in study["findings"] if row[finding] == "1"}
        for row in rows_of(phantom / amc["labels"])
    }
    column = snubh["labels"]["columns"]
    listed = {
        (row[column["image"]], row[column["patient"]]): set(row[column["findings"]].split("|")) - set(snubh["ignore"])
        for row in rows_of(phantom / snubh["labels"]["file"])
    }
    assert set().union(*listed.values()) == {word for words in snubh["names"].values() for word in words}
    for centre, labels in ((amc, flagged), (snubh, listed)):
        assert centre["synthetic"] is True
        files = (phantom / centre["images"]).iterdir()
        assert {(path.name, pydicom.dcmread(path).PatientID) for path in files} == set(labels)
        drawn = {(row["image"], row["finding"]) for row in rows_of(phantom / centre["lesions"])}
        assert drawn == {(image, finding) for (image, _), findings in labels.items() for finding in findings}
