"""Sheets that could be read in a way that looks fine and is wrong."""

import pytest

LABELS = "image,nodule,effusion\na,1,0\nb,0,1\n"


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("image,finding,result\na,nodule,yes\nb,nodule,no\nb,effusion,possible\n", "may say whether"),
        ("image,finding,finding 2\na,nodule,effusion\nb,effusion,\n", "'finding 2' also names findings"),
        (LABELS + "image,effusion,nodule\nc,1,0\n", "another order"),
        ("image,nodule,effusion\na,1,0\nb,None,0\n", "neither yes nor no"),
    ],
)
def test_an_ambiguous_label_sheet_is_refused(desk, sheet, message):
    assert message in desk.error(sheet)


def test_a_box_is_never_taken_for_a_point_at_its_corner(desk):
    assert "may describe boxes" in desk.error(LABELS, "image,finding,x0,y0,x1,y1\na,nodule,100,200,300,400\n")


@pytest.mark.parametrize(
    "lesions",
    [
        "X,image,finding,xmin,ymin,xmax,ymax\n1,a,nodule,100,200,300,400\n",
        "image,finding,x,y,너비,높이\na,nodule,100,200,200,200\n",
    ],
)
def test_a_box_is_read_from_its_own_columns(desk, lesions):
    (lesion,) = desk.match(LABELS, lesions).annotations["a.dcm"].lesions
    assert (lesion.left, lesion.top, lesion.right, lesion.bottom) == (0.1, 0.1, 0.3, 0.2)


def test_a_failed_lookup_is_no_patient(desk):
    rows = desk.read("image,patient,nodule,effusion\na,#N/A,1,0\nb,7,0,0\n").labels.annotations
    assert [row.patient for row in rows.values()] == [None, "7"]


@pytest.mark.parametrize(
    ("headings", "row"),
    [("findings", "nodule"), ("finding", "nodule"), ("finding,value", "nodule,1"), ("nodule,effusion", "1,")],
)
def test_a_finding_that_a_sheet_never_mentions_is_not_taken_as_absent(desk, headings, row):
    sheet = f"image,{headings}\n" + "".join(f"{name},{row}\n" for name in ["a", *range(30)])
    blank = {"blank": "absent"}
    assert "no row mentions effusion" in desk.error(sheet, sheet=blank)
    assert desk.labels(sheet, sheet=blank, unlabelled="effusion") == {"a.dcm": (True, None)}
    assert desk.labels(sheet, sheet=blank, names={"effusion": "Fluid"}) == {"a.dcm": (True, False)}


@pytest.mark.parametrize(("headings", "row"), [("nodule,effusion", "1,0"), ("findings", "normal")])
def test_a_sheet_that_says_no_throughout_is_believed(desk, headings, row):
    sheet = f"image,{headings}\n" + "".join(f"{name},{row}\n" for name in ["a", *range(30)])
    assert desk.labels(sheet)["a.dcm"][1] is False


@pytest.mark.parametrize("lateral", ["Lateral,", ",LL", ",\uff2c\uff2c", ",L", ",Chest lat. (left)", ",LAO", ",측면"])
def test_a_lateral_row_is_known_by_any_column_of_views_and_needs_no_labels_or_image(desk, lateral):
    rows = f"a,Frontal,AP supine,1,0\nb,{lateral},,\ngone,{lateral},0,0\nc,,PA and lateral,0,1"
    matched = desk.match(f"image,Frontal/Lateral,AP/PA,nodule,effusion\n{rows}")
    assert [said.view for said in matched.annotations.values()] == ["lateral", "AP", None]
    assert not matched.problems
