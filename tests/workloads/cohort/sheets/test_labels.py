import csv
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from workloads.cohort.centre import Centre
from workloads.cohort.sheets import SourceImage, read_sheets

WIDE = "image,nodule,effusion\n"
SHARED = Path(__file__).parents[4] / "../shared/data/cohort"


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.tuples(*[st.sampled_from([True, False, None])] * 2), min_size=1, max_size=5))
def test_all_layouts_give_the_same_labels(desk, labels):
    truth = {f"{n}.dcm": row for n, row in enumerate(labels)}
    value = {True: "1", False: "0", None: "-1"}
    named = {image: dict(zip(("Nodule", "Effusion"), row, strict=True)) for image, row in truth.items()}
    words = {
        image: [word + "?" * (label is None) for word, label in row.items() if label is not False] or ["No Finding"]
        for image, row in named.items()
    }
    layouts = {
        "image,nodule,effusion": [f"{image},{value[a]},{value[b]}" for image, (a, b) in truth.items()],
        "image,findings": [f"{image},{'|'.join(row)}" for image, row in words.items()],
        "image,finding": [f"{image},{word}" for image, row in words.items() for word in row],
        "image,finding,value": [f"{image},{word},{value[row[word]]}" for image, row in named.items() for word in row],
    }
    for headings, rows in layouts.items():
        assert desk.labels("\n".join([headings, *rows]), images=truth) == truth


@pytest.mark.parametrize(
    "pair",
    [
        "Yes No",
        "TRUE false",
        "1.0 0.0",
        "1,0 0,00",
        "1.000e+00 0.000e+00",
        "y N",
        "양성 음성",
        "유 무",
        "O X",
        "+ -",
    ],
)
def test_words_for_yes_and_no(desk, pair):
    yes, no = pair.split()
    assert desk.labels(f"image;nodule;effusion\na;{yes};{no}") == {"a.dcm": (True, False)}


@pytest.mark.parametrize("word", ["-1", "-1.0", "\N{MINUS SIGN}1", "?", "Uncertain", "Suspected", "N/A", "불확실"])
def test_an_uncertain_label_is_unknown_whatever_a_blank_means(desk, word):
    assert desk.labels(f"{WIDE}a,{word},", sheet={"blank": "absent"}) == {"a.dcm": (None, False)}


@pytest.mark.parametrize("word", ["X", "-", "2", "0.5", "10"])
def test_a_value_with_two_readings_must_be_declared(desk, word):
    assert "row 2: column 'nodule' holds a value that is neither yes nor no" in desk.error(f"{WIDE}a,{word},0")
    assert desk.cells == [((2,), word)]
    assert desk.labels(f"{WIDE}a,{word},0", sheet={"present": word}) == {"a.dcm": (True, False)}


@pytest.mark.parametrize(
    "content",
    [f"{WIDE}a,,NA", "image,findings\na,", "image,finding\na,", "image,finding,value\na,nodule,"],
)
def test_the_meaning_of_a_blank_must_be_declared(desk, content):
    assert "row 2" in (error := desk.error(content))
    assert "`blank: absent` or `blank: unknown`" in error
    assert desk.labels(content, sheet={"blank": "absent"}) == {"a.dcm": (False, False)}
    assert desk.labels(content, sheet={"blank": "unknown"}) == {"a.dcm": (None, None)}


@pytest.mark.parametrize(
    "cell", ["nodule; effusion", "Effusion, Nodule.", "['nodule', 'effusion']", "Mass, solid|effusion|"]
)
def test_a_list_may_be_written_in_many_ways(desk, cell):
    assert desk.labels(f'image,findings\na,"{cell}"', names={"nodule": "mass, solid"}) == {"a.dcm": (True, True)}


@pytest.mark.parametrize("word", ["nodle", "no nodule", "nodule -", "nodule (-)"])
def test_an_unknown_word_becomes_neither_negative_nor_positive(desk, word):
    error = desk.error(f"image,findings\na,Hernia\nb,{word}\nc,effusion|{word}", ignore=["hernia"])
    assert "rows 3, 4: a word in column 'findings' is not a known finding" in error
    assert desk.cells == [((3,), word), ((4,), word)]


def test_a_finding_with_several_columns_is_present_if_any_is(desk):
    content, names = "image,Nodule,Mass,effusion\na,?,1,0\nb,?,0,0\nc,0,0,0", {"nodule": ["Mass"]}
    assert [row[0] for row in desk.labels(content, names=names).values()] == [True, None, False]
    assert "'Mas' is not a known finding. Did you mean 'Mass'?" in desk.error(
        content.replace("Mass", "Mas"), names=names
    )


def test_a_finding_that_a_centre_never_labelled_is_unknown(desk):
    assert "no column for effusion" in desk.error("image,nodule\na,1")
    for content in ("image,nodule\na,1", "image,findings\na,nodule", "image,finding,value\na,nodule,1"):
        assert desk.labels(content, unlabelled="effusion") == {"a.dcm": (True, None)}


def test_an_overlooked_column_of_answers_does_not_make_every_row_positive(desk):
    content = "image,finding,result\na,nodule,yes\na,effusion,no"
    assert "column 'result' may say whether" in desk.error(content)
    assert desk.labels(content, sheet={"columns": {"value": "Result"}}) == {"a.dcm": (True, False)}
    assert desk.labels(content.replace("finding,result", "label,value")) == {"a.dcm": (True, False)}


@pytest.mark.parametrize(
    "content",
    [
        f"{WIDE}a.dcm,1,0\nb.dcm,0,0\na.dcm,0,0",
        f"{WIDE}a.dcm,1,0\nb.dcm,0,0\nA,0,0",
        "image,patient,findings\na,p,normal\nb,q,normal\na,q,normal",
        "image,finding\na,nodule\nb,normal\na,normal",
        "image,finding,value\na,nodule,1\na,effusion,0\na,Nodule,0",
    ],
)
def test_conflicting_rows_are_named(desk, content):
    assert "rows 2, 4: " in desk.error(content)


def test_repeated_rows_that_agree_are_one(desk):
    said = desk.match("image,findings,view,sex\na,nodule,PA,F\na,nodule,AP,F").annotations["a.dcm"]
    assert (said.labels, said.view, said.sex) == ((True, False), None, "F")


@pytest.mark.parametrize(
    ("word", "split"),
    [
        ("Training", "train"),
        ("dev", "validation"),
        ("tuning", "validation"),
        ("Test set", "test"),
        ("", None),
    ],
)
def test_words_for_a_split(desk, word, split):
    assert desk.match(f"image,split,findings\na,{word},normal").annotations["a.dcm"].split == split


@pytest.mark.parametrize(("one", "same"), [("p7", "p7"), ("p7", "P7"), ("7", "7.0"), ("0007", "7")])
def test_a_patient_in_two_splits_is_refused(desk, one, same):
    content = f"image,Patient ID,split,findings\na,{one},train,normal\nb,{same},test,normal"
    assert "rows 2, 3: a patient is in more than one split (test and train)" in desk.error(content)


@pytest.mark.parametrize(
    ("cell", "age"), [("057Y", 57), ("57.9", 57), ("5.7e+01", 57), ("018M", 1), ("101", 90), ("412", None), ("", None)]
)
def test_age_is_in_years_and_stops_at_ninety(desk, cell, age):
    assert desk.match(f"image,age,findings\na,{cell},normal").annotations["a.dcm"].age == age


def test_names_that_do_not_fit_the_study_are_refused(desk):
    assert "centres.AMC.names: 'nodul' is not one" in desk.error(WIDE, names={"nodul": "Mass"})
    assert "'mass' also names a finding" in desk.error(WIDE, names={"nodule": "Mass"}, ignore="mass")


def test_all_faults_come_in_one_message_of_bounded_length(desk):
    rows = "".join(f"{n},,{chr(0x4E00 + n)}\n" for n in range(300))
    error = desk.error(WIDE + rows, "image,finding,x,y\na,mass,1,2")
    assert "rows 2, 3, 4, 5, 6, 7, 8, 9, 10, 11 and 290 more: column 'nodule' is blank" in error
    assert "and 290 more: column 'effusion' holds a value" in error
    assert "lesion sheet /lesions.csv:\n  row 2: a word is not a known finding" in error
    assert len(desk.cells) == 301
    assert len(error.splitlines()) < 30


@pytest.mark.parametrize("secret", ["Hong Gildong", "PT77", "20240101", "1.2.840.5", "scan.dcm", "HONG^GILDONG"])
@pytest.mark.parametrize(
    "content",
    [
        "image,patient,findings\na,{0},{0}",
        "image,patient,split,nodule,effusion\n{0},{0},{0},{0},\n{0},{0},test,1,0",
        "image,patient,findings\na,p1,{0}",
        "image,patient,split,nodule,effusion\na,p1,{0},{0},0",
        "Scan,Diagnosis\nab,nodule\ncd,{0},nodule,effusion\nef,normal",
        "IM1,{0},nodule\nIM2,{0},effusion",
        "{0},yes,no\n{0},no,no",
        "image,findings\n{0},normal",
    ],
)
def test_no_error_shows_an_identifier(desk, content, secret):
    assert secret.casefold() not in desk.error(content.format(secret)).casefold()


@pytest.mark.skipif(not SHARED.exists(), reason="needs the real sheets")
def test_the_nih_sheets_read_as_a_plain_loop_reads_them(monkeypatch):
    monkeypatch.chdir(SHARED)
    study = yaml.safe_load(Path("study.yaml").read_text())
    names = study["centres"]["NIH"]["names"]
    expected = {
        row["Image Index"]: tuple(bool({*row["Finding Labels"].split("|")} & {*names[f]}) for f in study["findings"])
        for row in csv.DictReader(Path("nih/labels.csv").read_text().splitlines())
    }
    sheets = read_sheets("NIH", Centre(**study["centres"]["NIH"]), study["findings"])
    matched = sheets.match([SourceImage(path, rows=512, columns=512) for path in expected])
    assert {path: said.labels for path, said in matched.annotations.items()} == expected
    assert not matched.problems


def test_a_blank_patient_is_allowed_only_where_the_image_can_name_one(desk):
    content = "image,patient,findings\na,p1,normal\nb,NULL,normal"
    assert "row 3: the patient is blank" in desk.error(
        content, images=[SourceImage(name, nameless=True) for name in "ab"]
    )
    matched = desk.match(content, images=["a.dcm", SourceImage("b.dcm", sop_uid="1.2")])
    assert [said.patient for said in matched.annotations.values()] == ["p1", None]
