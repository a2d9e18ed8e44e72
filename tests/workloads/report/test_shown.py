"""A name in the pixels of every image, and Tesseract, which shares nothing with the detector, as its reader."""

import re
import shutil
import subprocess
from base64 import b64decode

import cv2
import numpy as np
import pytest

from tests.workloads.evaluation.made import QUICK, evaluated, make_cases, make_run, make_scores
from workloads.cohort import shard
from workloads.cohort.radiograph import resize
from workloads.cohort.store import Address, Cohort
from workloads.evaluation.arms import Arm
from workloads.evaluation.comparison import compare
from workloads.phantom.cohort import plan_exams
from workloads.phantom.exposure import expose
from workloads.report import shown
from workloads.report.comparison import render_comparison
from workloads.report.contact_sheet import contact_sheet
from workloads.report.report import GALLERY_TITLES, Facts, render_report
from workloads.storage import Location

FINDINGS, SIZE = ("nodule",), 160


@pytest.fixture
def cohort(tmp_path):
    letters = cv2.putText(np.zeros((SIZE, SIZE), np.uint8), "TESTNAME", (30, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255,))
    pixels = np.maximum(resize(2000 * expose(plan_exams(20, 0)[0], 0, 320)[0], SIZE), letters.astype(np.uint16) * 16)
    storage, cases = Location.of(tmp_path), make_cases("A", 30, FINDINGS)
    shard.write_shard(storage / "shard.parquet", {"named": shard.encode(pixels)})
    addresses = {case.image_id: Address("shard.parquet", 0) for case in cases}
    return Cohort.draft(storage, cases, addresses, findings=FINDINGS, centres=["A"], image_size=SIZE)


def pages(cohort, pictures=True):
    evaluation = evaluated(cohort.cases, make_scores(cohort.cases, FINDINGS), FINDINGS)
    arms = [Arm(name, [make_run(cohort.cases, FINDINGS, seed=seed)]) for seed, name in enumerate("ab")]
    report = render_report(cohort, evaluation, [], Facts("study"), pictures)
    return report, render_comparison(compare(arms, QUICK), cohort, pictures)


def first_tile(page):
    return b64decode(re.search(rb'data:image/jpeg;base64,([^"]+)', page)[1])


def shows_name(coded):
    picture = cv2.imdecode(np.frombuffer(coded, np.uint8), cv2.IMREAD_GRAYSCALE)[:130, :260]
    enlarged = cv2.resize(picture, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC)
    page = cv2.imencode(".png", 255 * (enlarged < 170).astype(np.uint8))[1].tobytes()
    return b"NAME" in subprocess.run(["tesseract", "-", "-", "--psm", "11"], input=page, capture_output=True).stdout


@pytest.mark.skipif(not shutil.which("tesseract"), reason="needs tesseract")
@pytest.mark.parametrize("covering", [True, False])
def test_no_page_shows_a_name_that_it_would_show_uncovered(cohort, monkeypatch, covering):
    if not covering:
        monkeypatch.setattr(shown, "cover_text", lambda square: square)
    report, comparison = pages(cohort)
    pictures = (
        contact_sheet(cohort, "A"),
        report.centres["A"]["fixed_cases.png"],
        first_tile(report.files["report.html"]),
        first_tile(comparison),
    )
    assert [shows_name(picture) for picture in pictures] == [not covering] * 4


def test_without_pictures_no_pixel_is_read(cohort, monkeypatch):
    monkeypatch.delattr(Cohort, "pixels")
    report, comparison = pages(cohort, pictures=False)
    assert b"image/jpeg" not in report.files["report.html"] + comparison
    assert not {f"{kind}.png" for kind in GALLERY_TITLES} & set(report.centres["A"])
