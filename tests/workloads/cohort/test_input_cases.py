"""Small studies in the layouts of public sets and annotation tools, each with its right result."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from orchestrator.ingest.inspection import inspect_sources
from orchestrator.ingest.run import ingest
from orchestrator.study import load_study
from tests.hospital import decode_here
from workloads.cohort.radiograph import ReadOptions
from workloads.cohort.sources import find_sources
from workloads.errors import InputError

SHARED = Path(__file__).parents[3] / "../shared"
ALONE = "one_image_per_patient=true"
# What a user adds to each case's centre.
SETTINGS = {
    "csv-boxes-drawn-on-smaller-copy": [],
    "mask-with-two-classes": ["lesions.classes={1: nodule, 2: effusion}"],
    "coco-rotated-box": [],
    "coco-drawn-on-smaller-copy": [],
    "coco-label-studio-names": [],
    "export-cvat-xml": [],
    "export-pascal-voc": [],
    "export-yolo": [],
    "export-label-studio-json": [],
    "export-mdai": [],
    "mask-nifti": [],
    "chexpert-patient-only-in-path": [r"patient_in_path=patient\d+"],
    "sheet-gzipped": [],
    "nih-split-lists": ["splits={train: train_val_list.txt, test: test_list.txt}"],
    "mimic-jpg-three-sheets": [
        "labels.join=[{file: metadata.csv, key: study_id}, {file: split.csv, key: dicom_id}]",
        "labels.columns.image=dicom_id",
    ],
    "openi-two-sheets": [
        "labels.join={file: projections.csv, key: uid}",
        "labels.columns={image: filename, patient: uid}",
    ],
    "padchest-unreadable-studies": [],
    "padchest-many-words": ["ignore_others=true"],
    "sheet-views-not-frontal": [],
    "vinbigdata-minority-reader": [],
    "vindr-readers-disagree": [],
    "vinbigdata-no-patient-id": [],
    "siim-run-length-masks": [],
    "rsna-boxes-without-finding-column": [],
    "coco-as-labels": [ALONE],
    "rows-by-study-uid": [],
    "label-studio-csv": [ALONE],
    "zip-of-dicoms": [],
    "negative-pngs": ["negative=true"],
}

pytestmark = pytest.mark.skipif(not SHARED.exists(), reason="needs real radiographs")


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    subprocess.run([sys.executable, SHARED / "tools/make_input_cases.py", SHARED / "data/cohort", folder], check=True)
    return folder


@pytest.mark.parametrize("name", SETTINGS)
def test_a_case_gives_its_right_result(cases, name, monkeypatch):
    monkeypatch.chdir(cases / name)
    cohort = ingest(load_study("study.yaml", [f"centres.site.{each}" for each in SETTINGS[name]]), decode_here).cohort
    centre, boxes = cohort.summary["centres"]["site"], {}
    for case in cohort.cases:
        for lesion in case.lesions:
            bounds = lesion.left, lesion.top, lesion.right, lesion.bottom
            boxes.setdefault(lesion.finding, []).append([round(edge * case.rows, 2) for edge in bounds])
    got = {
        "images": centre["images"],
        "patients": centre["patients"],
        "positive": list(centre["positives"].values()),
        "unknown": list(centre["unknown"].values()),
        "test_images": centre["splits"]["test"]["images"],
        "lesions": sum(centre["lesions"].values()),
        "boxes": boxes,
    }
    expected = json.loads(Path("expected.json").read_text())["expected"]
    expected = {
        key: value
        for key, value in expected.items()
        if key not in ("or_refuse", "needs_setting", "rule", "bone_bright")
    }
    assert {key: got[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("vinbigdata-resized-pngs", "9 of 10 lesions fall outside their images"),
        ("mask-with-two-classes", "several values or colours"),
        ("chexpert-patient-only-in-path", "nothing names the patient"),
        ("negative-pngs", "6: the picture is a negative"),
    ],
)
def test_a_case_that_cannot_be_read_as_it_stands_stops(cases, name, cause):
    with pytest.raises(InputError, match=cause):
        ingest(load_study(cases / name / "study.yaml"), decode_here)


@pytest.mark.parametrize("name", ["body-part-spanish", "dental-series", "blue-tinted-jpeg"])
def test_a_cases_files_are_kept_or_skipped(cases, name):
    files = inspect_sources(find_sources([str(cases / name / "images")]), ReadOptions(), (), None)
    expected = json.loads((cases / name / "expected.json").read_text())["expected"]
    assert Counter(file.status for file in files) == expected
