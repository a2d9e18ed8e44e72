import pytest

from tests.hospital import Site, by_path, splits
from workloads.cohort.summary import cohort_warnings
from workloads.errors import InputError

HEADINGS = "image,finding,corrected_label"


def name(number):
    return f"QQSECRET-{number:04}.dcm"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    site["A"].add_many(range(30))
    site["B"].add_many(range(30, 40))
    site["A"].add(0, "copy.dcm")
    return site


@pytest.fixture(scope="module")
def before(site):
    done = site.ingest()
    return done, by_path(done)


def corrected(site, *texts, more="", overrides=()):
    files = [site.folder / f"corrections{n}.csv" for n in range(len(texts))]
    for file, lines in zip(files, texts, strict=True):
        file.write_text("\n".join(lines))
    return site.ingest(f"centres.A.corrections={{file: {list(map(str, files))}{more}}}", *overrides)


def changes(before, after):
    done, files = before
    paths = {row["image_id"]: path for path, row in files.items() if row["verdict"] == "kept"}
    pairs = zip(done.cohort.cases, after.cohort.cases, strict=True)
    return {paths[new.image_id]: new.labels for old, new in pairs if old != new}


def test_only_the_corrected_labels_change_in_every_copy_of_the_picture(site, before):
    rows = f"{name(1)},Nodule,yes", f"{name(5)},effusion,?", "copy.dcm,nodule,0", f"{name(2)},nodule,"
    expected = {name(1): (True, False), name(5): (False, None), name(0): (False, True)}
    assert changes(before, corrected(site, [HEADINGS, *rows])) == expected


def test_no_patient_moves_even_in_a_new_storage(site, before, tmp_path):
    rows = [f"{name(number)},effusion,{int(number % 5 != 0)}" for number in range(30)]
    assert splits(corrected(site, [HEADINGS, *rows], overrides=[f"storage={tmp_path}"])) == splits(before[0])


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_corrected_test_labels_and_no_others_are_a_warning(site, before, split):
    case = next(c for c in before[0].cohort.cases if c.split == split and c.centre == "A")
    rows = f"{case.image_id},nodule,{int(not case.labels[0])}", f"{case.image_id},effusion,{int(case.labels[1])}"
    summary = corrected(site, ["image_id,finding,corrected_label", *rows]).cohort.summary
    assert summary["centres"]["A"]["corrected"] == {"train": 0, "validation": 0, "test": 0, split: 1}
    said = [warning for warning in cohort_warnings(summary) if "changes 1 of its test labels" in warning]
    assert len(said) == (split == "test")


def test_the_image_id_outlives_a_renamed_file_and_the_last_sheet_has_the_say(site, before):
    headings, image_id = "path,image_id,finding,label,corrected_label", before[1][name(1)]["image_id"]
    first = [headings, f"{name(2)},{image_id},nodule,0,1", f"{name(4)},,nodule,0,1"]
    assert changes(before, corrected(site, first)) == {name(1): (True, False), name(4): (True, False)}
    assert changes(before, corrected(site, first, [headings, f"{name(4)},,nodule,1,0"])) == {name(1): (True, False)}


def test_one_sheet_for_all_centres_needs_where(site, before):
    lines = [f"centre,{HEADINGS}", f"A,{name(1)},nodule,1", f"B,{name(31)},nodule,1"]
    with pytest.raises(InputError, match=r"row 3: the row is for another centre.*where: \{centre: A\}"):
        corrected(site, lines)
    assert changes(before, corrected(site, lines, more=", where: {centre: A}")) == {name(1): (True, False)}


def test_a_row_whose_image_is_gone_is_a_warning(site, before):
    done = corrected(site, [HEADINGS, f"{name(1)},nodule,1", "QQSECRET-gone.dcm,nodule,1"])
    assert "A: corrections: row with no image (row 3)." in cohort_warnings(done.cohort.summary)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["image,finding,label", f"{name(1)},nodule,1"], "no column 'corrected_label'"),
        ([HEADINGS, f"{name(1)},QQSECRET,1"], "row 2: the finding is none of nodule, effusion"),
        ([HEADINGS, f"{name(1)},nodule,QQSECRET"], "row 2: column 'corrected_label' is not understood"),
        ([HEADINGS, ",nodule,1"], "row 2: column 'image' is blank"),
        ([HEADINGS, f"{name(0)},nodule,1", "copy.dcm,nodule,0"], "rows 2, 3: one label is corrected in two ways"),
        ([HEADINGS, f"{name(31)},nodule,1"], "no row fits an image of A"),
    ],
)
def test_a_fault_names_the_sheet_and_row_but_no_cell(site, lines, message):
    with pytest.raises(InputError, match=message) as raised:
        corrected(site, lines)
    assert "corrections0.csv" in str(raised.value)
    assert "QQSECRET" not in str(raised.value)


def test_a_finding_that_is_corrected_to_absent_loses_its_drawn_lesion(site, before):
    (lesions := site.folder / "lesions.csv").write_text(
        f"image,finding,x,y\n{name(3)},nodule,30,30\n{name(6)},nodule,30,30\n"
    )
    done = corrected(site, [HEADINGS, f"{name(3)},nodule,0"], overrides=[f"centres.A.lesions={lesions}"])
    assert [case.image_id for case in done.cohort.cases if case.lesions] == [before[1][name(6)]["image_id"]]
