import io

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from workloads.cohort.centre import Centre
from workloads.cohort.sheets import Annotation, Matched, grid, read_sheets
from workloads.errors import InputError

CLEAN = "image,patient,nodule,effusion\na.dcm,007,1,0\nb.dcm,08,0,1\n"
ROWS = [["image", "patient", "nodule", "effusion"], ["a.dcm", "007", 1, False], ["b.dcm", "08", 0.0, True]]
EXPECTED = Matched({"a.dcm": Annotation((True, False), "007"), "b.dcm": Annotation((False, True), "08")}, [])
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=:\r\n" + CLEAN.replace(",", ":"),
    "byte order mark and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace(",", " \xa0, "),
    "upper case": CLEAN.upper(),
    "titles": "Readings, by nodule\nExported:,3 May\n\n" + CLEAN,
    "empty rows and columns": "".join(f",{line},\n,,,\n\n" for line in CLEAN.splitlines()),
    "totals and notes": CLEAN + "Total,,1,1\n\nExported on 3 May\n# end\n",
    "units": CLEAN.replace("\n", "\n,,(0/1),(0/1)\n", 1),
    "joined files": CLEAN.replace("b.dcm", "image,patient,nodule,effusion\nb.dcm"),
    "guarded zeros": CLEAN.replace("007", '="007"').replace("08", "'08"),
    "a note over two lines": CLEAN.replace("effusion", "effusion,note").replace("1,0", '1,0,"x,\ny"'),
    "workbook": {"Notes": [["Read by the chest section"]], "Labels": [[], ["Readings"], *ROWS]},
}


def parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_clean_result(desk, content):
    assert desk.match(content) == EXPECTED


def test_parquet_keeps_types_lists_and_nulls(desk):
    images = ["a.dcm", "b.dcm"]
    assert desk.match(parquet(image=images, patient=["007", "08"], nodule=[1.0, 0], effusion=[False, True])) == EXPECTED
    assert desk.labels(parquet(image=images, findings=[["nodule", "effusion"], []])) == {
        "a.dcm": (True, True),
        "b.dcm": (False, False),
    }
    blanks = desk.error(parquet(image=images, nodule=[1, None], effusion=[float("nan"), 0]))
    assert "row 3: column 'nodule' is blank" in blanks
    assert "row 2: column 'effusion' is blank" in blanks


@pytest.mark.parametrize(
    "content",
    [
        'sep=,\nTitle\n\nimage,nodule,effusion,note\na.dcm,1,0,"two\nlines"\nb.dcm,maybe,0\n',
        {
            "Labels": [
                [],
                [],
                [None, "image", "nodule", "effusion"],
                [None, "a", 1, 0],
                [None, "b", "maybe", 0],
            ]
        },
    ],
)
def test_rows_are_numbered_as_a_spreadsheet_shows_them(desk, content):
    assert "row 5: column 'nodule' holds a value" in desk.error(content)
    assert desk.cells == [((5,), "maybe")]


@pytest.mark.parametrize("encoding", ["cp949", "utf-16"])
def test_another_encoding_is_named_by_the_error_and_then_works(desk, encoding):
    content = "파일명,결절,흉수\na.dcm,있음,없음\n".encode(encoding)
    names = {"nodule": "결절", "effusion": "흉수"}
    assert f"`encoding: {encoding}`" in desk.error(content, names=names)
    assert desk.labels(content, names=names, sheet={"encoding": encoding}) == {"a.dcm": (True, False)}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("image,nodule,effusion\n", "no rows"),
        ("Scan,Diagnosis\na.dcm,nodule\n", "no column 'image'. Its headings are 'Scan', 'Diagnosis'"),
        ("a.dcm,1,0\nb.dcm,0,0\n", "no row of headings"),
        ("image,nodule,Nodule,effusion\na.dcm,1,0,0\n", "two columns are headed 'nodule'"),
        (CLEAN.replace("007", '"007'), "row 2 opens a quote"),
        (CLEAN.replace("1,0", "1,0,0,0"), "row 2: there are more cells than headings"),
        (CLEAN.replace("b.dcm", ""), "row 3: column 'image' is blank"),
        (CLEAN.replace("007", "1.23457E+11"), "row 2: column 'patient' holds a long number"),
        ({"A": [ROWS[0], [12345678901234567, "7", 1, 0]]}, "row 2: column 'image' holds a long number"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"\xd0\xcf\x11\xe0 cut short", "damaged"),
        (b"PAR1 cut short", "damaged"),
    ],
)
def test_a_sheet_that_cannot_be_read_says_why(desk, content, cause):
    assert cause in desk.error(content)


def test_a_missing_file_or_a_folder_is_an_input_error(tmp_path):
    for path, cause in ((tmp_path / "gone.csv", "no such file"), (tmp_path, "cannot be read")):
        with pytest.raises(InputError, match=cause):
            read_sheets("AMC", Centre(images="images", labels=path), ["nodule"])


def test_one_of_two_fitting_tabs_is_never_picked_unasked(desk):
    book = {"Draft": [ROWS[0], ["a.dcm", "007", 0, 0]], "Final": ROWS}
    assert "'Draft', 'Final' all fit" in desk.error(book)
    assert "Did you mean 'Final'" in desk.error(book, sheet={"worksheet": "Finl"})
    assert desk.match(book, sheet={"worksheet": "Final"}) == EXPECTED


def test_a_failed_formula_is_no_blank(desk):
    book = {"A": [ROWS[0], ["a.dcm", "7", "#REF!", 0]]}
    assert "row 2: column 'nodule' holds a value" in desk.error(book, sheet={"blank": "absent"})
    assert desk.cells == [((2,), "#REF!")]


def test_a_merged_cell_holds_for_all_its_rows(desk):
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.active.merge_cells("C2:C3")
    assert desk.match(book, sheet={"blank": "absent"}).annotations["b.dcm"] == Annotation((True, True), "007")


def test_a_last_image_with_blank_labels_is_no_footer(desk):
    labels = desk.labels(
        "image,nodule,effusion\na.dcm,1\nb 2.dcm\n", sheet={"blank": "absent"}, images=["a.dcm", "b 2.dcm"]
    )
    assert labels == {"a.dcm": (True, False), "b 2.dcm": (False, False)}


def test_a_stray_cell_far_away_is_refused_before_memory_is_taken(desk):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD100000"] = "image", "stray"
    assert "past the limit" in desk.error(book)


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_ROWS"])
@pytest.mark.parametrize("content", [CLEAN, {"A": ROWS}, parquet(image=["a", "b"])], ids=["csv", "xlsx", "parquet"])
def test_a_sheet_past_a_limit_is_refused(desk, monkeypatch, limit, content):
    monkeypatch.setattr(grid, limit, 1)
    assert "past the limit" in desk.error(content)
