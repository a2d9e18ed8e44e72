import cv2
import numpy as np

from tests.hospital import Site
from workloads.report import contact_sheet as sheets
from workloads.report.contact_sheet import COLUMNS, GAP, ROWS, TILE, contact_sheet, contact_sheet_file


def shown(cohort, monkeypatch):
    cases = []
    monkeypatch.setattr(sheets, "shown_pixels", lambda cohort, case: cases.append(case) or cohort.pixels(case))
    contact_sheet(cohort, "A")
    return cases


def test_a_rare_vendor_is_shown_and_burned_in_text_is_not(tmp_path, monkeypatch):
    site = Site(tmp_path)
    site["A"].add_many(range(60))
    site["A"].add(60, tags={"Manufacturer": "Agfa"})
    site["A"].add(61, tags={"Manufacturer": "Canon", "BurnedInAnnotation": "YES"})
    site["A"].add(62, tags={"Manufacturer": "Siemens"})
    site["A"].add(62, "marked twin.dcm", tags={"BurnedInAnnotation": "YES"})
    cases = shown(site.ingest().cohort, monkeypatch)
    assert len(cases) == COLUMNS * ROWS
    assert {case.vendor for case in cases} == {"GE", "Agfa"}


def test_each_centre_gets_a_sheet_with_bright_as_bright(tmp_path):
    site = Site(tmp_path)
    site["A"].add(0, pixels=np.tile(np.arange(40, dtype=np.uint16) * 100, (48, 1)))
    site["B"].add(1, tags={"BurnedInAnnotation": "YES"})
    cohort = site.ingest("centres.A.accept=['*']").cohort
    a, b = (cv2.imread(contact_sheet_file(cohort, name).path, cv2.IMREAD_GRAYSCALE) for name in "AB")
    assert (a[TILE // 2, GAP // 2], a[TILE // 2, TILE]) == (0, 255)
    assert len(b) < TILE


def test_a_drawn_lesion_is_among_those_shown_and_outlined_where_it_lies(tmp_path):
    site = Site(tmp_path)
    name = site["A"].add_many(range(61))[60].name
    (boxes := tmp_path / "boxes.csv").write_text(f"image,finding,x,y,width,height\n{name},nodule,10,24,20,12\n")
    page = cv2.imread(contact_sheet_file(site.ingest(f"centres.A.lesions={boxes}").cohort, "A").path)
    bounds = cv2.boundingRect((np.ptp(page, axis=2) > 0).view(np.uint8))
    np.testing.assert_allclose(bounds, np.array([1 / 4, 1 / 2, 1 / 2, 1 / 4]) * TILE, atol=3)
