"""Time and memory to read and match sheets of MIMIC-CXR-JPG's size: python -m benchmarks.sheets [IMAGES]

The rows are made up, in that set's three gzipped sheets with all their columns. No image is decoded.
"""

import csv
import gc
import gzip
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

from orchestrator.ingest.run import read_study_sheets
from orchestrator.study import parse_study
from workloads.cohort.datasets import presets
from workloads.cohort.sheets import SourceImage

DATASET = "mimic-cxr-jpg"
HEADINGS = {
    "chexpert": ["subject_id", "study_id", *presets()[DATASET].labels],
    "metadata": "dicom_id subject_id study_id PerformedProcedureStepDescription ViewPosition Rows Columns StudyDate "  # noqa: SIM905
    "StudyTime ProcedureCodeSequence_CodeMeaning ViewCodeSequence_CodeMeaning "
    "PatientOrientationCodeSequence_CodeMeaning".split(),
    "split": ["dicom_id", "study_id", "subject_id", "split"],
}


def write_sheets(folder: Path, count: int) -> list[SourceImage]:
    rows: dict[str, list[list[object]]] = {name: [] for name in HEADINGS}
    draw, images = random.Random(0), []
    while len(images) < count:
        study = 50_000_000 + len(rows["chexpert"])
        subject = 10_000_000 + len(rows["chexpert"]) * 2 // 7
        rows["chexpert"].append([subject, study, *draw.choices(["", "1.0", "0.0", "-1.0"], [16, 2, 1, 1], k=14)])
        for view in ["AP"] if draw.random() < 0.35 else ["PA", "LATERAL"]:
            name, exam = "-".join(f"{draw.getrandbits(32):08x}" for _ in range(5)), "CHEST (PA AND LAT)"
            taken = draw.randrange(21000101, 22000101), round(draw.random() * 235959, 3)
            rows["metadata"].append([name, subject, study, exam, view, 3056, 2544, *taken, exam, view.lower(), "Erect"])
            rows["split"].append([name, study, subject, {0: "test", 1: "validate"}.get(subject % 80, "train")])
            images.append(SourceImage(f"p10/p{subject}/s{study}/{name}.jpg", picture=name, nameless=True))
    for name, own in rows.items():
        with gzip.open(folder / f"mimic-cxr-2.0.0-{name}.csv.gz", "wt", compresslevel=1, newline="") as file:
            csv.writer(file).writerows([HEADINGS[name], *own])
    return images


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        images = write_sheets(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 377_110)
        tree = {"name": "sheets", "storage": folder, "findings": list(presets()[DATASET].names)}
        study = parse_study(tree | {"centres": {"MIMIC": {"dataset": DATASET, "path": folder}}}, "the benchmark")
        gc.disable()  # an ingest collects seldom too
        start = time.perf_counter()
        sheets = read_study_sheets(study)["MIMIC"]
        read = time.perf_counter()
        matched = sheets.match(images)
    print(f"{len(matched.annotations):,} of {len(images):,} images matched")
    print(f"read in {read - start:.1f} s, matched in {time.perf_counter() - read:.1f} s")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")


if __name__ == "__main__":
    main()
