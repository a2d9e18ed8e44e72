"""The study file and each centre's sheets. The two centres lay theirs out differently, as hospitals do."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence

from workloads.phantom.cohort import AMC, MISLABELLED_EVERY, SNUBH, Exam
from workloads.phantom.findings import FINDINGS, Box

SNUBH_WORDS = dict(zip(FINDINGS, ("Nodule", "Airspace opacity", "ILD", "Effusion", "PTX"), strict=True))
SNUBH_HEALTHY = "Normal"
_NAMES = "\n".join(f"      {finding}: [{word}]" for finding, word in SNUBH_WORDS.items())

STUDY = f"""\
# A synthetic cohort: every image was drawn by a program, and none comes from a person or a hospital.
# The centres borrow only their names and prevalences from Park et al. 2019.
# Results on it show that the pipeline works, and say nothing of accuracy on patients.
# Most of SNUBH's nodules are small, and one image in {MISLABELLED_EVERY} has a wrong label.
# Each centre's corrections.csv lists those: `corrections: amc/corrections.csv` under AMC applies it.
name: phantom
findings: [{", ".join(FINDINGS)}]

centres:
  AMC:
    synthetic: true
    images: amc/images
    labels: amc/labels.csv  # one column for each finding
    lesions: amc/lesions.csv
  SNUBH:
    synthetic: true
    images: snubh/images
    labels:  # findings listed in one cell
      file: snubh/labels.csv
      columns: {{image: File, findings: Impression, patient: Patient ID}}
    lesions: snubh/lesions.csv
    names:  # this centre's words for each finding
{_NAMES}
    ignore: [{SNUBH_HEALTHY}]

model: {{backbone: resnet18, image_size: 128}}
train: {{patch: {{epochs: 1}}, whole: {{epochs: 3}}}}  # drawn lesions are quick to learn
"""
SHEETS = tuple(
    f"{centre.folder}/{name}.csv" for centre in (AMC, SNUBH) for name in ("labels", "lesions", "corrections")
)
LARGE_COHORT = 1200
LARGE_SPLIT = "split: {train: 0.3, validation: 0.12, test: 0.58}  # enough test patients to compare the centres\n"


def study(images: int) -> str:
    return STUDY + LARGE_SPLIT * (images >= LARGE_COHORT)


def sheets(lesions: Mapping[Exam, Sequence[Box]]) -> dict[str, str]:
    """The text of each of SHEETS. A finding that the label misses is not drawn either."""
    amc, snubh = ([exam for exam in lesions if exam.centre == centre] for centre in (AMC, SNUBH))
    drawn = {exam: [box for box in boxes if box.finding in exam.labels] for exam, boxes in lesions.items()}
    texts = (
        _csv(("image", "patient", *FINDINGS), map(_flags, amc)),
        _csv(("image", *Box._fields), ((exam.file, *box) for exam in amc for box in drawn[exam])),
        _corrections(amc),
        _csv(("File", "Patient ID", "Impression"), map(_impression, snubh)),
        _csv(
            ("image", *Box._fields),
            ((exam.file, SNUBH_WORDS[box.finding], *box[1:]) for exam in snubh for box in drawn[exam]),
        ),
        _corrections(snubh),
    )
    return dict(zip(SHEETS, texts, strict=True))


def _corrections(exams: Sequence[Exam]) -> str:
    wrong = ((exam, finding) for exam in exams for finding in {*exam.findings} ^ {*exam.labels})
    rows = ((exam.file, finding, int(finding in exam.findings)) for exam, finding in wrong)
    return _csv(("image", "finding", "corrected_label"), rows)


def _flags(exam: Exam) -> tuple[object, ...]:
    return exam.file, exam.patient.identifier, *(int(finding in exam.labels) for finding in FINDINGS)


def _impression(exam: Exam) -> tuple[object, ...]:
    words = "|".join(SNUBH_WORDS[finding] for finding in exam.labels)
    return exam.file, exam.patient.identifier, words or SNUBH_HEALTHY


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()
