import os
import shutil
import zipfile
from collections import Counter

import cv2
import numpy as np
import pydicom
import pytest

from orchestrator.ingest.run import ingest
from tests.hospital import Site, by_path, decode_here, picture, splits, table
from workloads.cohort import isolation
from workloads.cohort.archives import DAMAGED
from workloads.cohort.assemble import CALLED_LATERAL, STRAY_PICTURE
from workloads.cohort.radiograph import NO_PATIENT, UNREADABLE, resize
from workloads.cohort.store import Cohort
from workloads.cohort.summary import unused_split_settings
from workloads.errors import CxrError, InputError
from workloads.storage import Location


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site["A"].add_many(range(30))
    return site


def reasons(done, centre="A"):
    return {each["reason"]: each["files"] for each in done.cohort.summary["centres"][centre]["left_out"]}


def test_each_case_has_its_own_files_picture_and_labels(site):
    site["B"].add_many(range(100, 110))
    done = site.ingest()
    cohort = Cohort.open(done.cohort.location)
    cases = {case.image_id: case for case in cohort.cases}
    for row in table(done):
        number, case = int(row["path"][9:13]), cases.pop(row["image_id"])
        assert np.array_equal(cohort.pixels(case), resize(picture(number) - picture(number).min(), 32))
        assert case.labels == (number % 3 == 0, number % 5 == 0)
        assert (case.centre, case.rows, case.columns) == ("A" if number < 100 else "B", 48, 40)
    assert not cases
    assert done.positives == {"A": {"nodule": 10, "effusion": 6}, "B": {"nodule": 3, "effusion": 2}}


def test_every_file_is_accounted_for(site):
    a = site["A"]
    (a.images / "notes.txt").write_text("hello")
    cut = a.add(40)
    cut.write_bytes(cut.read_bytes()[:-900])
    a.add(41, tags={"ViewPosition": "LL"})
    a.add(42, patient_id="")
    del a.rows[a.add(43).name]
    done = site.ingest()
    assert (done.kept, done.skipped, done.quarantined, done.decoded) == (30, 3, 2, 35)
    assert sorted(by_path(done)) == sorted(file.name for file in a.images.iterdir())
    assert all(bool(row["reason"]) == (row["verdict"] != "kept") for row in table(done))
    assert by_path(done)["QQSECRET-0042.dcm"]["reason"] == NO_PATIENT


def test_a_second_ingest_decodes_only_what_changed(site):
    first, again = site.ingest(), site.ingest()
    assert (first.decoded, again.decoded, again.cohort.location) == (30, 0, first.cohort.location)

    site["A"].rows["QQSECRET-0001.dcm"]["nodule"] = 1
    corrected = site.ingest()
    assert (corrected.decoded, corrected.positives["A"]["nodule"]) == (0, 11)
    assert corrected.cohort.fingerprint != first.cohort.fingerprint

    site["A"].add(2, pixels=picture(999))
    site["A"].add(30)
    (site["A"].images / "QQSECRET-0003.dcm").unlink()
    changed = site.ingest()
    assert (changed.decoded, changed.kept) == (2, 30)
    assert len(splits(changed).keys() - splits(first).keys()) == 2


def test_a_file_replaced_with_its_size_and_time_kept_is_decoded_again(site):
    file = site["A"].add(50, "same.png", np.full((40, 40), 7, np.uint8) * np.eye(40, dtype=np.uint8))
    site.ingest()
    before = file.stat()
    file.write_bytes(file.read_bytes()[:-30] + bytes(30))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert site.ingest().quarantined == 1


def test_an_earlier_cohort_stays_as_it_was(site):
    first = site.ingest().cohort
    before = [first.pixels(case) for case in first.cases]
    shutil.rmtree(site["A"].images)
    site["A"].rows.clear()
    site["A"].add_many(range(25, 60))
    site.ingest()
    reopened = Cohort.open(first.location)
    assert reopened.cases == first.cases
    assert np.array_equal([reopened.pixels(case) for case in reopened.cases], before)


def test_another_storage_gives_the_same_cohort_under_other_pseudonyms(site, tmp_path):
    one, other = site.ingest(), site.ingest(f"storage={tmp_path / 'other'}")
    assert (one.cohort.fingerprint, splits(one)) == (other.cohort.fingerprint, splits(other))
    assert {c.patient for c in one.cohort.cases}.isdisjoint(c.patient for c in other.cohort.cases)


def test_only_the_splits_own_seed_changes_the_split(site):
    assert splits(site.ingest()) == splits(site.ingest("seed=5")) != splits(site.ingest("split.seed=5"))


def test_studies_and_sizes_share_a_storage(site):
    small, large, renamed = site.ingest(), site.ingest("model.image_size=64"), site.ingest("name=other")
    assert (large.decoded, renamed.decoded, site.ingest().decoded) == (30, 0, 0)
    assert splits(small) == splits(large)
    assert large.cohort.pixels(large.cohort.cases[0]).shape == (64, 64)


def test_no_patient_changes_split_as_images_come_and_go(site):
    before = splits(site.ingest())
    gone = site["A"].images / "QQSECRET-0004.dcm"
    gone.unlink()
    site["A"].add_many(range(30, 100))
    site["A"].add(105, patient_id="QQSECRET-P1")
    site.ingest()
    site["A"].add(4)
    done = site.ingest()
    assert before.items() <= splits(done).items()
    assert by_path(done)["QQSECRET-0105.dcm"]["split"] == by_path(done)["QQSECRET-0001.dcm"]["split"]
    patients = Counter(dict((c.patient, c.split) for c in done.cohort.cases).values())  # noqa: C402
    assert abs(patients["test"] - 20) <= 2
    assert abs(patients["validation"] - 10) <= 2


def test_a_renamed_centre_keeps_its_split(site):
    site.ingest()
    site["A"].add_many(range(30, 60))
    before = splits(site.ingest())
    site.hospitals["renamed"] = site.hospitals.pop("A")
    assert splits(site.ingest()) == before


def test_twins_are_folded_and_their_patients_joined(site):
    site["A"].add(1, "twin.dcm", patient_id="other")
    site["A"].add(70, patient_id="other")
    site["B"].add(1, "stretched.png", picture(1) * 16, nodule=1)
    site["B"].add_many(range(100, 105))
    done = site.ingest()
    files = by_path(done)
    same = [files[name] for name in ("QQSECRET-0001.dcm", "twin.dcm", "stretched.png", "QQSECRET-0070.dcm")]
    assert [row["verdict"] for row in same] == ["kept", "skipped", "skipped", "kept"]
    assert len({(row["patient"], row["split"]) for row in same}) == 1
    (case,) = (case for case in done.cohort.cases if case.image_id == same[0]["image_id"])
    assert case.labels == (None, False)
    assert any("contradicting" in note for note in done.cohort.summary["centres"]["A"]["notes"])


def test_a_late_twin_that_joins_two_splits_moves_nobody(site):
    first = site.ingest()
    number = {row["split"]: int(row["path"][9:13]) for row in table(first)}
    site["A"].add(number["train"], "late.dcm", patient_id=f"QQSECRET-P{number['test']}")
    done = site.ingest()
    assert splits(done).items() < splits(first).items()
    assert by_path(done)[f"QQSECRET-{number['test']:04}.dcm"]["verdict"] == "skipped"
    assert by_path(done)[f"QQSECRET-{number['train']:04}.dcm"]["verdict"] == "kept"


def test_the_sheets_split_is_followed_and_validation_comes_out_of_training(site):
    for number, row in enumerate(site["A"].rows.values()):
        row["split"] = "test" if number < 6 else "train"
    done = site.ingest()
    given = [row["split"] for row in table(done)]
    assert given[:6] == ["test"] * 6
    assert set(given[6:]) == {"train", "validation"}


def test_a_sheet_that_splits_a_patient_is_refused(site):
    for row in site["A"].rows.values():
        row["split"] = "train"
    site["A"].add(31, patient_id="QQSECRET-P1", split="test")
    with pytest.raises(InputError, match="same patient in two splits, for 2 images") as error:
        site.ingest()
    assert "QQSECRET" not in str(error.value)
    assert not list(site.storage.glob("cohorts/*/manifest.json"))


def test_the_sheets_patient_outranks_the_files_and_reaches_rows_without_one(tmp_path):
    site = Site(tmp_path)
    for number in range(10):
        site["A"].add(number, patient_id="ANONYMOUS", patient=f"p{number}")
    site["A"].add(10, patient_id="real", patient="p0")
    site["A"].add(11, patient_id="real", patient="")
    patients = [row["patient"] for row in table(site.ingest())]
    assert len(set(patients)) == 10
    assert patients[0] == patients[10] == patients[11]


def test_pictures_without_a_patient_stand_alone_and_are_flagged(site):
    site["A"].add(40, "one.png")
    site["A"].add(41, "two.png")
    summary = site.ingest().cohort.summary
    assert summary["patients"] == 32
    assert "2 images name no patient" in summary["centres"]["A"]["notes"][0]


def test_pictures_need_a_patient_from_somewhere(tmp_path):
    site = Site(tmp_path)
    for number in range(12):
        site["A"].add(number, f"QQSECRET{number // 3}/{number}.png")
    with pytest.raises(InputError, match="nothing names the patient") as error:
        site.ingest(undeclared := "centres.A.one_image_per_patient=false")
    assert "QQSECRET" not in str(error.value)
    assert site.ingest(undeclared, "centres.A.patient_in_path=^[^/]+").cohort.summary["patients"] == 4


def test_any_shared_identifier_makes_two_spellings_one_patient(site):
    for number, row in enumerate(site["A"].rows.values()):
        row |= {"patient": f"S{number}", "mrn": f"M{max(number, 1)}"}
    site["A"].add(40, patient_id="QQSECRET-P5", patient="S-5")
    for number in 41, 42:
        site["A"].add(number, patient=f"S{number}", tags={"StudyInstanceUID": "1.2.3"})
    files = by_path(done := site.ingest())
    assert done.cohort.summary["patients"] == 30
    for pair in (0, 1), (5, 40), (41, 42):
        assert len({files[f"QQSECRET-{number:04}.dcm"]["patient"] for number in pair}) == 1


def test_a_slipped_rows_cells_go_to_the_private_folder_alone(site):
    site["A"].rows["QQSECRET-0002.dcm"]["nodule"] = "Hong Gildong"
    with pytest.raises(InputError, match=r"(?s)row 4: column 'nodule'.*problems\.csv") as error:
        site.ingest()
    assert "Hong" not in str(error.value)
    assert "Hong Gildong" in (site.storage / "private/studies/study/problems.csv").read_text()
    assert (site.storage / "private").stat().st_mode & 0o077 == 0


def test_split_settings_that_have_no_say_are_named_and_can_be_given_one(site):
    for number, row in enumerate(site["A"].rows.values()):
        row["Set Id"] = ["train", "val", "test"][number % 3]
    given = site.ingest("split.seed=5").cohort.summary
    assert "split.seed did not choose" in given["centres"]["A"]["notes"][0]
    assert (given["centres"]["A"]["splits"]["test"]["images"], len(unused_split_settings(given))) == (10, 4)
    drawn = site.ingest("split.seed=5", "centres.A.splits=drawn").cohort.summary
    assert (drawn["centres"]["A"]["notes"], unused_split_settings(drawn)) == ([], [])
    assert drawn["centres"]["A"]["splits"]["train"]["images"] >= 19


def test_the_summary_says_how_far_readers_agree(site):
    study = site.study()
    rows = (
        f"{name},{reader},{int(n < 10 + 5 * reader)},0\n"
        for n, name in enumerate(site["A"].rows)
        for reader in range(3)
    )
    (site["A"].folder / "labels.csv").write_text("image,reader,nodule,effusion\n" + "".join(rows))
    centre = ingest(study, decode_here).cohort.summary["centres"]["A"]
    assert (centre["positives"]["nodule"], centre["agreement"]["nodule"]) == (15, {"unanimous": 0.667, "kappa": 0.556})
    assert "nodule 33% (kappa 0.56)" in centre["notes"][0]


def test_a_zip_gives_its_folders_cohort_and_a_damaged_member_is_quarantined(site, tmp_path):
    expected, packed = site.ingest().cohort.fingerprint, tmp_path / "export.zip"
    with zipfile.ZipFile(packed, "w") as archive:
        for file in site["A"].images.iterdir():
            archive.write(file, f"disc/{file.name}")
    assert site.ingest(f"centres.A.images={packed}").cohort.fingerprint == expected
    assert site.ingest(f"centres.A.images={packed}").decoded == 0
    damaged = tmp_path / "damaged.zip"
    damaged.write_bytes(packed.read_bytes().replace(b"DICM", b"DICX", 1))
    assert reasons(site.ingest(f"centres.A.images={damaged}")) == {DAMAGED: 1}
    damaged.write_bytes(packed.read_bytes()[:-100])
    with pytest.raises(InputError, match="is damaged"):
        site.ingest(f"centres.A.images={damaged}")


def test_many_bad_files_stop_the_job_with_the_commonest_cause(site):
    for file in site["A"].add_many(range(30, 45)):
        file.write_bytes(file.read_bytes()[:-900])
    with pytest.raises(InputError, match=r"15 files are quarantined.*\n  15: .*cut short"):
        site.ingest()
    assert not list(site.storage.glob("cohorts/*/manifest.json"))


def test_sound_copies_count_towards_a_healthy_export(site):
    for file in site["A"].add_many(range(30, 45)):
        file.write_bytes(file.read_bytes()[:-900])
    for number in range(30):
        site["A"].add(number, f"copy{number}.dcm")
    assert site.ingest().quarantined == 15


def failing(monkeypatch, error, times):
    read, failures = Location.read_bytes, iter(range(times))

    def flaky(file):
        if file.name == "QQSECRET-0007.dcm" and next(failures, None) is not None:
            raise error
        return read(file)

    monkeypatch.setattr(isolation, "BACKOFF_SECONDS", (0, 0))
    monkeypatch.setattr(Location, "read_bytes", flaky)


def test_a_read_error_is_retried(site, monkeypatch):
    failing(monkeypatch, OSError(5, "Input/output error"), times=2)
    assert site.ingest().kept == 30


@pytest.mark.parametrize("error", [OSError(5, "QQSECRET"), FileNotFoundError(2, "QQSECRET"), OSError("AWS: QQSECRET")])
def test_a_lasting_read_error_stops_the_job_and_never_shrinks_the_cohort(site, monkeypatch, error):
    failing(monkeypatch, error, times=3)
    with pytest.raises(CxrError, match=r"failed 3 times.*unreadable\.csv names the file") as stopped:
        site.ingest()
    assert "QQSECRET" not in str(stopped.value)
    assert "QQSECRET-0007.dcm" in next(site.storage.glob("private/studies/*/unreadable.csv")).read_text()
    assert not list(site.storage.glob("cohorts/*/manifest.json"))
    assert site.ingest().kept == 30
    assert not list(site.storage.rglob("unreadable.csv"))


@pytest.mark.parametrize("error", [OSError(5, "QQSECRET"), PermissionError(13, "QQSECRET")])
def test_a_folder_that_cannot_be_listed_never_shrinks_the_cohort(site, monkeypatch, error):
    site["A"].add(40, "QQSECRET/a.dcm")
    site.ingest()

    def failing_there(call):
        def failing(place, *arguments, **options):
            if str(place).endswith("/QQSECRET"):
                raise error
            return call(place, *arguments, **options)

        return failing

    monkeypatch.setattr(isolation, "BACKOFF_SECONDS", ())
    monkeypatch.setattr(os, "scandir", failing_there(os.scandir))
    monkeypatch.setattr(Location, "read_bytes", failing_there(Location.read_bytes))
    with pytest.raises(CxrError, match="Ingest stopped") as stopped:
        site.ingest()
    assert "QQSECRET" not in str(stopped.value)


def test_a_forbidden_file_is_quarantined_only_if_it_was_never_in_the_cohort(site, monkeypatch):
    failing(monkeypatch, PermissionError(13, "Permission denied"), times=1)
    assert reasons(site.ingest()) == {UNREADABLE: 1}
    done = site.ingest()
    assert (done.decoded, done.kept) == (1, 30)
    link = site["A"].images / "QQSECRET-0007.dcm"
    link.unlink()
    link.symlink_to("on a disk that is not mounted")
    for _ in range(2):
        with pytest.raises(CxrError, match="was read before cannot be read now"):
            site.ingest()


@pytest.mark.parametrize("pattern", ["cohorts/*/index.parquet", "cohorts/*/manifest.json", "private/ledger/*/*.json"])
def test_a_file_that_was_cut_short_is_written_again(site, pattern):
    first = site.ingest().cohort
    file = next(site.storage.glob(pattern))
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert Cohort.open(site.ingest().cohort.location).cases == first.cases


def test_a_disk_that_fills_at_any_write_publishes_nothing_and_loses_nothing(site, tmp_path, monkeypatch):
    expected, write = site.ingest().cohort.fingerprint, Location.writing
    for allowed in range(100):
        study = site.study(f"storage={tmp_path / f'storage{allowed}'}")
        writes = iter(range(allowed))

        def filling(file, writes=writes):
            if next(writes, None) is None:
                raise OSError(28, "No space left on device")
            return write(file)

        with monkeypatch.context() as patch:
            patch.setattr(Location, "writing", filling)
            try:
                ingest(study, decode_here)
                break
            except OSError:
                assert not any(f.path.endswith("manifest.json") for f in study.storage.files())
        resumed = ingest(study, decode_here)
        assert resumed.cohort.fingerprint == expected
    assert allowed > 10
    assert resumed.decoded == 0


def test_what_a_killed_writer_left_is_cleared_away(site):
    site.ingest()
    for folder in *site.storage.glob("pixels/*/*"), *site.storage.glob("private/ledger/*"):
        (folder / ".half.unfinished").write_text("[[")
    assert site.ingest().decoded == 0
    assert not list(site.storage.rglob("*.unfinished"))


def test_deleted_pictures_are_decoded_again(site):
    first = site.ingest()
    shutil.rmtree(site.storage / "pixels")
    with pytest.raises(CxrError, match="ingest again"):
        first.cohort.pixels(first.cohort.cases[0])
    again = site.ingest()
    assert again.decoded == 30
    assert again.cohort.pixels(again.cohort.cases[0]).any()


@pytest.mark.parametrize("lost", ["private/pseudonym.key", "private"])
def test_a_lost_key_is_not_quietly_replaced(site, lost):
    site.ingest()
    Location.of(site.storage / lost).delete()
    with pytest.raises(CxrError, match="would change split"):
        site.ingest()


def test_sheets_and_storages_among_the_images_are_not_taken_for_images(site):
    images = site["A"].images

    def run(storage):
        site["A"].write_sheet(images / "labels.csv")
        return site.ingest(f"storage={images / storage}", f"centres.A.labels={images / 'labels.csv'}")

    done = [run("one"), run("one"), run("two")]
    assert [(d.kept, d.skipped, d.decoded) for d in done] == [(30, 1, 30), (30, 1, 0), (30, 1, 30)]


def test_odd_names_survive_and_stay_text(tmp_path):
    site = Site(tmp_path)
    hospital = site["../서울 =1"]
    hospital.add_many(range(5))
    hospital.add(6, "=cmd.dcm")
    shutil.copy(hospital.add(7), os.fsdecode(bytes(hospital.images) + b"/" + "흉부".encode("cp949")))
    done = site.ingest()
    assert (done.kept, done.skipped, site.ingest().decoded) == (7, 1, 0)
    assert "'=cmd.dcm" in by_path(done)
    assert {path.name for path in site.storage.iterdir()} == {"cohorts", "pixels", "private"}


def test_a_missing_folder_is_named(site):
    with pytest.raises(InputError, match=r"centres\.A\.images: /nowhere does not exist"):
        site.ingest("centres.A.images=/nowhere")


def test_a_spreadsheet_that_dropped_some_zeros_does_not_part_a_patient(tmp_path):
    site = Site(tmp_path)
    for number in range(40):
        site["A"].add(number, patient_id=f"P{number // 2}", patient=f"{number // 2 + 1:0{1 + 3 * (number % 2)}}")
    assert len({case.patient for case in site.ingest().cohort.cases}) == 20


def test_renumbering_the_patients_moves_no_picture(tmp_path):
    site = Site(tmp_path)
    for number in range(40):
        site["A"].add(number, patient=f"S{number}")
    before = splits(site.ingest())
    for number, row in enumerate(site["A"].rows.values()):
        row["patient"] = f"S{number + 1}"
    assert splits(site.ingest()) == before


def test_a_picture_that_the_sheet_calls_lateral_is_skipped(tmp_path):
    site = Site(tmp_path)
    for number in range(10):
        site["A"].add(number, f"{number}.png", view="LL" if number < 3 else "PA")
    done = site.ingest()
    assert (done.kept, done.skipped) == (7, 3)


@pytest.mark.parametrize("key", ["SOPInstanceUID", "AccessionNumber"])
def test_a_file_that_is_left_out_still_answers_to_its_row(site, key):
    a = site["A"]
    a.add(40, tags={"ViewPosition": "LL"})
    cut = a.add(41)
    a.rows = {pydicom.dcmread(a.images / name)[key].value: row for name, row in a.rows.items()} | {
        "1.2.3": a.rows[cut.name]
    }
    cut.write_bytes(cut.read_bytes()[:-900])
    for done in site.ingest(), site.ingest():  # as decoded, and as recalled
        assert (done.kept, done.skipped, done.quarantined) == (30, 1, 1)
        assert [(row["problem"], row["detail"]) for row in table(done, "problems.csv")] == [
            ("row with no image", "34: 1.2.3")
        ]


def test_an_examinations_lateral_is_never_taken_for_its_frontal(site):
    a = site["A"]
    for number, view in (40, ""), (41, ""), (42, "PA"), (43, ""), (44, ""):
        a.add(number, tags={"ViewPosition": view, "AccessionNumber": f"E{number // 2}"})
    study = site.study()
    rows = (f"E{exam},{rest}\n" for exam in (20, 21, 22) for rest in ("PA,1,0", "LAT,,"))
    (a.folder / "labels.csv").write_text("accession,projection,nodule,effusion\n" + "".join(rows))
    done = ingest(study, decode_here)
    assert [by_path(done)[f"QQSECRET-00{number}.dcm"]["reason"] for number in range(40, 45)] == [
        *(CALLED_LATERAL, CALLED_LATERAL, "", CALLED_LATERAL, "")
    ]
    assert {(case.labels, case.view) for case in done.cohort.cases} == {((True, False), "PA")}


def test_an_untagged_image_does_not_stand_in_for_its_examinations_damaged_frontal(site):
    a = site["A"]
    for number in range(40, 100):
        a.add(number, tags={"ViewPosition": "" if number == 41 else "PA", "AccessionNumber": f"E{max(number, 41)}"})
    frontal = a.images / "QQSECRET-0040.dcm"
    frontal.write_bytes(frontal.read_bytes()[:-500])
    study = site.study()
    rows = "".join(f"E{number},PA,1,0\n" for number in range(41, 100))
    (a.folder / "labels.csv").write_text(f"accession,projection,nodule,effusion\nE41,LAT,,\n{rows}")
    files = by_path(ingest(study, decode_here))
    assert (files[frontal.name]["verdict"], files["QQSECRET-0041.dcm"]["reason"]) == ("quarantined", CALLED_LATERAL)


def test_unread_formats_stop_the_job_only_where_the_sheet_has_rows_for_them(site):
    a = site["A"]
    for number in range(15):
        cv2.imwrite(str(a.images / f"{number}.tif"), picture(number))
    assert reasons(site.ingest()) == {STRAY_PICTURE: 15}
    a.rows |= {f"{number}.tif": {"nodule": 1, "effusion": 0} for number in range(15)}
    with pytest.raises(InputError, match=r"15 files are quarantined.*\n  15: .*TIFF"):
        site.ingest()


def test_an_id_without_its_zeros_is_the_patient_whom_a_file_names(tmp_path):
    site = Site(tmp_path)
    for number in range(10):
        site["A"].add(number, patient_id=f"{number + 1:05}", patient="")
        site["A"].add(100 + number, f"{number}.png", patient=number + 1)
    assert site.ingest().cohort.summary["patients"] == 10
