import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workloads.cohort.sheets import Problem, SourceImage

AMBIGUOUS = "cannot be told from another"
FILES = [
    SourceImage("2019/p1/Chest.dcm", "1.2.840.10", "000451"),
    SourceImage("2019/p1/IM1", "1.2.840.11", "A7"),
    SourceImage("2019/p2/IM1", "1.2.840.12", "A8"),
    SourceImage("1.2.3.40", None, None),
    SourceImage("1.2.3.41.dcm", None, None),
    SourceImage("0099.png"),
    SourceImage(unicodedata.normalize("NFD", "흉부.dcm")),
]


def sheet(*cells):
    return "image,findings\n" + "".join(f"{cell},nodule\n" for cell in cells)


@pytest.mark.parametrize(
    ("cell", "file"),
    [
        ("2019/p1/Chest.dcm", 0),
        ("./2019//p1/Chest.dcm", 0),
        ("CHEST.DCM", 0),
        ("chest", 0),
        ("Chest.png", 0),
        ("1.2.840.10", 0),
        ("000451", 0),
        ("451", 0),
        ("451.0", 0),
        ("a7", 1),
        ("p2\\IM1", 2),
        ("D:\\Export\\2019\\p2\\IM1.dcm", 2),
        ("/mnt/pacs/2019/p2/IM1", 2),
        ("1.2.3.40.dcm", 3),
        ("1.2.3.41", 4),
        ("99", 5),
        ("흉부.dcm", 6),
    ],
)
def test_a_row_finds_its_image_by_any_name(desk, cell, file):
    assert list(desk.labels(sheet(cell), images=FILES)) == [FILES[file].path]


@pytest.mark.parametrize("cell", ["p3/IM1", "/mnt/p3/IM1", "p2/Chest.dcm", "1.2.3", "1.2.840.1", "00099", "hest.dcm"])
def test_a_near_miss_is_a_row_with_no_image(desk, cell):
    matched = desk.match(sheet("A8", cell), images=FILES)
    assert list(matched.annotations) == ["2019/p2/IM1"]
    assert matched.problems == [Problem("row with no image", "labels", (3,), f"3: {cell}")]


@pytest.mark.parametrize(
    ("cells", "images"),
    [
        (["IM1"], ["p1/IM1", "p2/IM1"]),
        (["IM1"], ["p1/IM1", SourceImage("p2/IM1", kept=False)]),
        (["a"], ["a.dcm", "a.png"]),
        (["7"], ["07.dcm", "007.dcm"]),
        (["p1/IM1", "p2/IM1"], ["IM1"]),
        (["5"], ["5.dcm", SourceImage("6.dcm", accession="5")]),
        (["1.2"], [SourceImage("a", "1.2"), SourceImage("b", "1.2")]),
    ],
)
def test_an_ambiguous_row_is_never_guessed(desk, cells, images):
    assert AMBIGUOUS in desk.error(sheet(*cells), images=images)


def test_match_says_what_the_column_holds(desk):
    images = ["5.dcm", SourceImage("6.dcm", accession="5")]
    assert list(desk.labels(sheet("5"), images=images, sheet={"match": "accession"})) == ["6.dcm"]


def test_leading_zeros_tell_images_apart_unless_the_cell_is_a_number(desk):
    images = ["7.dcm", "007.dcm"]
    rows = [["image", "nodule", "effusion"], ["7", 1, 0], ["007", 0, 1]]
    assert desk.labels({"A": rows}, images=images) == {"7.dcm": (True, False), "007.dcm": (False, True)}
    assert AMBIGUOUS in desk.error({"A": [rows[0], [7, 1, 0]]}, images=images)
    assert AMBIGUOUS in desk.error({"A": [*rows, [7, 1, 0]]}, images=images)


@pytest.mark.parametrize(("exact", "loose"), [("007", "7"), ("007.dcm", "007.png")])
def test_a_row_for_a_missing_file_does_not_take_another_rows_image(desk, exact, loose):
    matched = desk.match(f"image,findings\n{loose},nodule\n{exact},normal", images=["007.dcm"])
    assert matched.annotations["007.dcm"].labels == (False, False)
    assert matched.problems[0].rows == (2,)


def test_an_absolute_path_finds_a_moved_file_where_names_are_unique(desk):
    assert list(desk.labels(sheet("C:\\old\\a.dcm"), images=["new/a.dcm", "new/b.dcm"])) == ["new/a.dcm"]


def test_an_accession_number_labels_every_kept_image_of_its_examination(desk):
    images = [SourceImage(name, accession="A1", kept=name != "lateral") for name in ("pa", "again", "lateral")]
    assert list(desk.labels(sheet("A1"), images=images)) == ["pa", "again"]


def test_a_skipped_report_of_that_accession_is_no_rival_to_a_file_of_that_name(desk):
    images = ["A1.png", SourceImage("report.dcm", accession="A1", kept=False)]
    assert list(desk.labels(sheet("A1"), images=images)) == ["A1.png"]


def test_copies_of_one_picture_share_a_row(desk):
    images = [SourceImage(path, "1.2", picture="same") for path in ("x/a.dcm", "y/a.dcm")]
    assert len(desk.labels(sheet("1.2"), images=images)) == len(desk.labels(sheet("a"), images=images)) == 2


def test_a_skipped_files_row_is_no_problem_and_an_image_with_no_row_is_not_normal(desk):
    images = ["a.dcm", SourceImage("a.png", kept=False), SourceImage("lateral.dcm", kept=False), "c.dcm"]
    matched = desk.match(sheet("a", "lateral"), images=images)
    assert (list(matched.annotations), matched.problems) == (["a.dcm"], [])


def test_a_sheet_that_fits_nothing_stops_the_job(desk):
    assert "no row fits any file" in desk.error(sheet("z.dcm"))


PATHS = st.builds(
    lambda folders, name: "/".join([*folders, name]),
    st.lists(st.sampled_from(["p", "P", "q"]), max_size=2),
    st.sampled_from(["7", "07", "7.dcm", "a.dcm", "A.dcm", "a.png", "a", "1.2", "1.2.dcm"]),
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(PATHS, st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=8))
def test_a_whole_path_always_means_its_own_file(desk, truth):
    rows = [f"{path},{nodule},{effusion}" for path, (nodule, effusion) in truth.items()]
    assert desk.labels("\n".join(["image,nodule,effusion", *rows]), images=truth) == truth
