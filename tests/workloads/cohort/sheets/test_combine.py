"""Stacked, joined, filtered and packed sheets, split lists and several readers."""

import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workloads.cohort import archives
from workloads.cohort.sheets import SourceImage, grid
from workloads.cohort.sheets.consensus import agreement, merge_shapes, vote
from workloads.cohort.sheets.shapes import Shape
from workloads.storage import Location

WIDE = "image,nodule,effusion\n"


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


PACKED = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "zip": lambda text: zipped({"x/labels.csv": text, "__MACOSX/x/._labels.csv": "fork"}),
}


@pytest.mark.parametrize("pack", PACKED.values(), ids=PACKED)
def test_a_packed_sheet_is_read_up_to_the_limit(desk, monkeypatch, pack):
    assert desk.labels(pack(f"{WIDE}a,1,0")) == {"a.dcm": (True, False)}
    assert "cut short" in desk.error(pack(f"{WIDE}a,1,0")[:-30])
    monkeypatch.setattr(grid, "MOST_BYTES", 2000)
    assert "past the limit" in desk.error(pack(WIDE + "a,1,0\n" * 1000))


def test_stacked_sheets_go_by_heading_and_errors_name_the_file(desk):
    stack = {"stack": desk.save("Effusion;image;nodule;note\n1;b;0;x\n0;z;0;y", "more.csv")}
    matched = desk.match(f"{WIDE}a,1,0", sheet=stack)
    assert [said.labels for said in matched.annotations.values()] == [(True, False), (False, True)]
    assert [(problem.sheet, problem.rows) for problem in matched.problems] == [("labels in more.csv", (3,))]
    assert "row 2; row 2 in more.csv: one image has conflicting labels" in desk.error(f"{WIDE}b,1,0", sheet=stack)
    stack = {"stack": desk.save("image,nodule\nb,0", "more.csv"), "blank": "absent"}
    assert "only one of this sheet and labels.csv has a column 'effusion'" in desk.error(f"{WIDE}a,1,0", sheet=stack)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.dictionaries(st.integers(1, 6), st.tuples(st.booleans(), st.booleans()), min_size=1),
    st.lists(st.tuples(st.integers(0, 6), st.sampled_from(["PA", "AP"])), max_size=8),
    st.booleans(),
)
def test_a_join_and_a_filter_give_what_pandas_gives(desk, reports, films, labels_first):
    reads = pd.DataFrame([(exam, *row) for exam, row in reports.items()], columns=["exam", "nodule", "effusion"])
    films = pd.DataFrame([*films, (min(reports), "PA")], columns=["exam", "view"])
    films = films.assign(image=[f"x{n}.dcm" for n in films.index], exam=films.exam.astype(float))
    first, second = (frame.to_csv(index=False) for frame in ((reads, films) if labels_first else (films, reads)))
    sheet = {"join": {"file": desk.save(second, "b.csv"), "key": "exam"}, "where": {"view": "pa"}, "blank": "absent"}
    got = desk.match(first, sheet=sheet, images=films.image).annotations
    expected = films.merge(reads.astype({"exam": float})).query("view == 'PA'")
    assert {path: said.labels for path, said in got.items() if not said.filtered} == {
        row.image: (row.nodule, row.effusion) for row in expected.itertuples()
    }


def test_a_row_keeps_its_labels_where_a_joined_sheet_only_describes_it(desk):
    join = {"file": desk.save("MRN,sex\n7,F", "people.csv"), "key": "patient", "own_key": "mrn"}
    matched = desk.match("image,patient,findings\na,007,nodule\nb,8,normal", sheet={"join": join})
    assert [said.sex for said in matched.annotations.values()] == ["F", None]
    assert [(each.kind, each.rows) for each in matched.problems] == [("row whose key is not in people.csv", (3,))]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("image,nodule\na,0", "two columns are headed 'nodule'"),
        ("image,sex\nz,F", "no row has a 'image'"),
        ("scan,sex\na,F", "it has no column 'image'"),
        ("image,split\na,later", "row 2: column 'split' (joined from b.csv) holds no split"),
    ],
)
def test_a_join_that_could_mislead_is_refused(desk, other, cause):
    assert cause in desk.error(f"{WIDE}a,1,0", sheet={"join": {"file": desk.save(other, "b.csv"), "key": "image"}})


@pytest.mark.parametrize("heading", ["Set Id", "fold", "usage"])
def test_a_split_is_known_by_its_words_under_any_heading(desk, heading):
    def splits(**centre):
        matched = desk.match(f"image,{heading},findings\na,val,normal\nb,Test,normal\nc,,normal", **centre)
        return [said.split for said in matched.annotations.values()]

    assert splits() == ["validation", "test", None]
    assert splits(splits="drawn") == splits(ignore=heading) == [None] * 3


def test_two_columns_of_splits_need_a_choice(desk):
    assert "'v1', 'v2' each hold a split" in desk.error(
        "image,v1,v2,findings\na,train,test,normal\nb,test,train,normal"
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [("test.txt", "\ufeffb.png\r\n\r\nc.png"), ("test.csv", "b,1\nc,0\n"), ("test.csv", "n;File Name\n1;b\n2;c\n")],
)
def test_lists_give_the_split(desk, name, content):
    rows = f"{WIDE}a,1,0\nb,0,0\nc,0,0"
    lists = {"train": desk.save("a.dcm\ngone.dcm\n", "train.txt"), "test": desk.save(content, name)}
    assert [said.split for said in desk.match(rows, splits=lists).annotations.values()] == ["train", "test", "test"]
    assert "is also given as validation" in desk.error(rows, splits=lists | {"validation": lists["test"]})
    assert "no line fits any file" in desk.error(rows, splits=lists | {"test": desk.save("z\n", "z.txt")})


@pytest.mark.parametrize(
    ("cell", "labels"),
    [
        ('{""choices"":[""nodule"",""effusion""]}', (True, True)),
        ('[""\\u004eodule"", ""hernia""]', (True, False)),
        ("['hernia' 'effusion']", (False, True)),
        ("{'nodule': 0, 'effusion': 1}", (False, True)),
        ("('nodule',)", (True, False)),
        ("[' nodule', '', 'suboptimal study']", (True, None)),
        ("['exclude']", (None, None)),
        ("['see note']", (None, None)),
    ],
)
def test_a_list_in_json_or_python(desk, cell, labels):
    settings = {"sheet": {"uncertain": "see note"}, "ignore": ["hernia", "exclude"]}
    assert desk.labels(f'image,findings\na,"{cell}"', **settings) == {"a.dcm": labels}


def test_other_words_can_be_ignored_but_not_a_typo(desk):
    assert desk.labels("image,findings\na,hernia|nodule|scar", ignore_others=True) == {"a.dcm": (True, False)}
    assert "Did you mean 'effusion'" in desk.error("image,findings\na,efusion", ignore_others=True)


@pytest.mark.parametrize(
    ("word", "view"),
    [
        *((word, "lateral") for word in ("COSTAL", "SWIMMERS", "Axial", "AP AXIAL", "Coronal", "EXCLUDE", "PA LLD")),
        *((word, None) for word in ("UNK", "Frontal", "erect", "N/A", "PA and lateral")),
        ("AP_horizontal", "AP"),
        ("Stenvers", "perhaps lateral"),
    ],
)
def test_only_a_frontal_or_unstated_view_passes(desk, word, view):
    assert desk.match(f"image,view,findings\na,{word},normal").annotations["a.dcm"].view == view


def test_a_view_that_the_user_chose_is_frontal(desk):
    said = desk.match("image,view,findings\na,1,normal\nb,2,", sheet={"where": {"view": "1"}}).annotations
    assert [(each.view, each.filtered) for each in said.values()] == [("lateral", True), (None, False)]


@pytest.mark.parametrize(
    ("cell", "paths"),
    [
        ("1.2.3", ["p1/s51/a.dcm", "p1/s51/b.dcm"]),
        ("51", ["p1/s51/a.dcm", "p1/s51/b.dcm"]),
        ("D:\\p1\\s52\\", ["p1/s52/c d.dcm"]),
        ("/data/upload/3/12345678-a.png", ["p1/s51/a.dcm"]),
        ("/data/local-files/?d=export%2Fc%20d.png", ["p1/s52/c d.dcm"]),
        ("/b_png.rf.0123456789abcdef0123456789abcdef", ["p1/s51/b.dcm"]),
        ("b_png.rf.0123456789abcdef0123456789abcdef.jpg", ["p1/s51/b.dcm"]),
    ],
)
def test_a_row_may_name_a_study_a_folder_or_an_upload(desk, cell, paths):
    images = [*(SourceImage(f"p1/s51/{name}.dcm", study_uid="1.2.3") for name in "ab"), "p1/s52/c d.dcm"]
    assert list(desk.labels(f"{WIDE}{cell},1,0", images=images)) == paths


def test_a_date_is_no_hash_and_two_uploads_of_one_name_are_not_guessed(desk):
    assert list(desk.labels(f"{WIDE}b,0,0\n20200101-a.dcm,1,0")) == ["b.dcm"]
    assert "cannot be told" in desk.error(f"{WIDE}0a0a0a0a-a.png,1,0\n1b1b1b1b-a.png,1,0")


@pytest.mark.parametrize(
    ("rule", "labels"), [("majority", (True, False)), ("any", (True, True)), ("all", (False, False))]
)
@pytest.mark.parametrize(
    "content",
    [
        "image,rad_id,nodule,effusion\na,R1,1,1\na,R2,1,0\na,R3,0,0",
        "image,reader,finding\na,R1,nodule\na,R2,nodule\na,R3,No finding\na,r1,effusion",
        "image,annotator,findings\na,1,nodule|effusion\na,2,nodule\na,3,normal",
    ],
)
def test_readers_vote_in_every_layout(desk, content, rule, labels):
    assert desk.labels(content, readers=rule) == {"a.dcm": labels}


def test_a_tie_and_an_uncertain_reader():
    readings = [(True, True, None, False), (False, None, None, None)]
    assert vote(readings, "majority") == (None, True, None, False)
    assert vote(readings, "any") == (True, True, None, None)
    assert vote(readings, "all") == (False, None, None, False)


def test_kappa_of_two_readers_is_scotts_pi():
    answers = np.random.default_rng(0).random((200, 1)) + np.random.default_rng(1).random((200, 2)) / 2 > 0.9
    same, share = (answers[:, 0] == answers[:, 1]).mean(), answers.mean()
    by_chance = share**2 + (1 - share) ** 2
    expected = {"unanimous": same, "kappa": (same - by_chance) / (1 - by_chance)}
    assert agreement(answers.tolist()) == pytest.approx(expected, abs=1e-3)


def test_readers_boxes_are_merged_and_an_outvoted_one_casts_no_doubt(desk):
    rows = (
        "a,nodule,R1,100,100,300,300\na,nodule,R2,120,140,320,340\na,nodule,R2,600,900,700,1000\na,effusion,R3,1,1,9,9"
    )
    content = f"image_id,class_name,rad_id,x_min,y_min,x_max,y_max\n{rows}"
    matched = desk.match(content, content)
    said = matched.annotations["a.dcm"]
    assert (said.labels, matched.problems) == ((True, False), [])
    assert [(lesion.left * 1000, lesion.top * 2000) for lesion in said.lesions] == [(110, 120), (600, 900)]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("abc"), *[st.integers(0, 40)] * 4), min_size=1, max_size=7), st.randoms())
def test_merging_ignores_the_order_and_never_joins_one_readers_lesions(rows, random):
    drawn = [(reader, Shape(x, y, x + width, y + height)) for reader, x, y, width, height in rows]
    merged = merge_shapes(drawn, 1)
    assert merged == merge_shapes(random.sample(drawn, len(drawn)), 1)
    assert max(len({s for r, s in drawn if r == reader}) for reader in "abc") <= len(merged) <= len(set(drawn))


@pytest.mark.parametrize(
    "cell",
    [
        "Left effusion",
        "possible nodule",
        "Nodule/Mass",
        "nodule effusion",
        "nodule (RUL)",
        "scar and nodule",
        '{"nodule": -1}',
        '[{"label": "nodule"}]',
    ],
)
def test_a_finding_within_an_ignored_word_never_becomes_a_negative(desk, cell):
    assert "row 2: a word in column 'findings'" in desk.error(f"image\tfindings\na\t{cell}", ignore_others=True)


def test_another_disease_with_a_findings_word_in_its_name_is_ignored(desk):
    assert desk.labels("image,findings\na,pericardial effusion", ignore_others=True) == {"a.dcm": (False, False)}


def test_a_sheet_whose_words_are_all_ignored_is_not_all_normal(desk):
    content = "image,findings\na,Rundherd\n" + "".join(f"{n},Erguss\n" for n in range(20))
    assert "no row mentions nodule" in desk.error(content, ignore_others=True)


def test_a_column_that_only_a_later_file_has_is_not_dropped(desk):
    first = "image,finding\na,nodule"
    later = {"stack": desk.save("image,finding,Set\nb,effusion,test", "later.csv")}
    assert [each.split for each in desk.match(first, sheet=later).annotations.values()] == [None, "test"]
    later = {"stack": desk.save("image,finding,finding 2\nb,effusion,nodule", "later.csv")}
    assert "'finding 2' also names findings" in desk.error(first, sheet=later)
    later = {"stack": desk.save("image,finding,site\nb,effusion,x", "later.csv"), "where": {"site": "x"}}
    assert "has a column 'site'" in desk.error(first, sheet=later)


@pytest.mark.parametrize("heading", ["Observer", "Reader Name", "labeler"])
def test_readers_vote_under_other_headings(desk, heading):
    content = f"image,{heading},finding\na,A,nodule\na,B,effusion\na,C,effusion"
    assert desk.labels(content) == {"a.dcm": (False, True)}


def test_a_split_with_one_word_that_is_not_known_is_not_passed_over(desk):
    content = "image,finding,Usage\na,nodule,{0}\nb,nodule,{0}\nc,nodule,{1}"
    splits = [each.split for each in desk.match(content.format("train_val", "test")).annotations.values()]
    assert splits == ["train", "train", "test"]
    assert "row 4: column 'Usage' holds no split" in desk.error(content.format("train", "eval"))


def test_a_pattern_for_folders_does_not_make_a_patient_of_each_file(desk):
    images = [SourceImage("a.png", nameless=True)]
    assert "finds no patient" in desk.error("image,finding\na,nodule", images=images, patient_in_path="^[^/]+")


def test_a_zip_from_powershell_keeps_its_folders(tmp_path):
    with zipfile.ZipFile(tmp_path / "images.zip", "w") as archive:
        archive.writestr("p1\\", b"")
        archive.writestr("p1\\a.png", b"pixels")
    place = Location.of(tmp_path / "images.zip")
    assert [file.path for file in archives.list_files(place)] == ["p1/a.png"]
    assert archives.read_file(place, "p1/a.png") == b"pixels"
