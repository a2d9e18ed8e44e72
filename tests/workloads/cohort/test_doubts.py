"""What ingest does with the pictures that the check doubts."""

import cv2
import numpy as np
import pytest

from tests.hospital import Site, by_path, chest, picture, splits
from workloads.cohort.doubts import too_many_doubted
from workloads.cohort.radiograph import reasons
from workloads.errors import InputError


def negative(number):
    return 4095 - picture(number)


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site["A"].add_many(range(1, 20))
    return site


def test_a_doubted_picture_is_left_out_counted_by_finding_and_shown_in_private(site):
    site["A"].add(21, "bad.dcm", negative(21))
    site["A"].add(22, "turned.dcm", np.rot90(picture(22)).copy())
    done = site.ingest()
    assert {path: row["reason"] for path, row in by_path(done).items() if row["verdict"] != "kept"} == {
        "bad.dcm": reasons.NEGATIVE,
        "turned.dcm": reasons.TURNED_270,
    }
    centre = done.cohort.summary["centres"]["A"]
    assert centre["picture_check"]["by_finding"] == {"nodule": 1 / 7, "effusion": 0}
    assert any("nodule 14.3%" in note for note in centre["notes"])
    (page,) = (site.storage / "private/studies/study/doubtful").iterdir()
    assert cv2.imread(str(page)).shape[1] == 2 * 180


def test_accepting_a_file_reads_nothing_again_and_moves_no_patient(site):
    site["A"].add(21, "disc/bad.dcm", negative(21))
    before, after = site.ingest(), site.ingest("centres.A.accept=bad.dcm")
    assert (before.kept, after.kept, after.decoded) == (19, 20, 0)
    assert splits(before).items() <= splits(after).items()
    assert not (after.tables / "doubtful").files()


def test_a_centre_of_negatives_stops_until_it_says_so(site, tmp_path):
    right = site.ingest().cohort
    for number in range(1, 20):
        site["A"].add(number, pixels=negative(number))
    with pytest.raises(InputError, match=r"(?s)would remove 19 of 19.*`negative`.*doubtful"):
        site.ingest()
    declared = site.ingest("centres.A.negative=true").cohort
    assert declared.cases == right.cases


@pytest.mark.parametrize(
    ("passed", "laterals", "others", "stops"),
    [(100, 100, 0, False), (100, 200, 0, True), (100, 100, 30, False), (100, 0, 40, True), (1, 0, 4, False)],
)
def test_a_lateral_for_each_frontal_is_usual_but_little_else_is(passed, laterals, others, stops):
    counts = {reasons.LOOKS_LATERAL: laterals, reasons.NO_CHEST: others}
    assert bool(too_many_doubted({"passed": passed, "refused": laterals + others, "reasons": counts})) == stops


def test_a_lesion_drawn_on_a_turned_file_lies_on_its_spot_in_the_cohort(site):
    upright = picture(21)
    upright[12:16, 8:14] = 4095
    stored = upright.T.copy()  # 40 rows, 48 columns
    site["A"].add(21, "lying.dcm", stored, tags={"PatientOrientation": ["F", "L"]})
    (boxes := site.folder / "boxes.csv").write_text("image,finding,x,y,width,height\nlying.dcm,nodule,12,8,4,6\n")
    cohort = site.ingest(f"centres.A.lesions={boxes}").cohort
    (case,) = (case for case in cohort.cases if case.lesions)
    (lesion,) = case.lesions
    assert (case.rows, case.columns) == (48, 40)
    assert (lesion.left, lesion.top, lesion.right, lesion.bottom) == pytest.approx((8 / 40, 12 / 48, 14 / 40, 16 / 48))
    assert cohort.pixels(case)[9, 8] > 3500


def test_without_pictures_no_sheet_is_left(site):
    site["A"].add(21, pixels=negative(21))
    site.ingest()
    assert len(list(site.storage.rglob("*.png"))) == 2
    site.ingest("pictures=false")
    assert not list(site.storage.rglob("*.png"))


def test_text_stays_in_the_training_pixels_unless_it_is_masked(tmp_path):
    site, letters = Site(tmp_path), np.zeros((160, 160), np.uint8)
    cv2.putText(letters, "TESTNAME", (30, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255,))
    site["A"].add(1, pixels=np.maximum(2000 * chest(160, 160), 16.0 * letters).astype(np.uint16))
    plain, masked = (site.ingest("model.image_size=160", f"model.mask_text={on}").cohort for on in (False, True))
    assert plain.cases == masked.cases
    assert plain.pixels(plain.cases[0]).max() > 3500 > 2000 > masked.pixels(masked.cases[0]).max()
