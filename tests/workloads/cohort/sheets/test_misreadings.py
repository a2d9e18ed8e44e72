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
