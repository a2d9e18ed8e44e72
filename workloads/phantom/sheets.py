"""The study file and each centre's sheets. The two centres lay theirs out differently, as hospitals do."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence

from workloads.phantom.cohort import AMC, SNUBH, Exam
from workloads.phantom.findings import FINDINGS, Box

SNUBH_WORDS = dict(zip(FINDINGS, ("Nodule", "Airspace opacity", "ILD", "Effusion", "PTX"), strict=True))
SNUBH_HEALTHY = "Normal"
_NAMES = "\n".join(f"      {finding}: [{word}]" for finding, word in SNUBH_WORDS.items())

STUDY = f"""\
# A synthetic cohort: every image was drawn by a program, and none comes from a person or a hospital.
# The centres borrow only their names and prevalences from Park et al. 2019.
# Results on it show that the pipeline works, and say nothing of accuracy on patients.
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
train: {{whole: {{epochs: 6}}}}  # drawn lesions are quick to learn
"""
SHEETS = ("amc/labels.csv", "amc/lesions.csv", "snubh/labels.csv", "snubh/lesions.csv")


def sheets(lesions: Mapping[Exam, Sequence[Box]]) -> dict[str, str]:
    """The text of each of SHEETS."""
    amc, snubh = ([exam for exam in lesions if exam.centre == centre] for centre in (AMC, SNUBH))
    texts = (
        _csv(("image", "patient", *FINDINGS), map(_flags, amc)),
        _csv(("image", *Box._fields), ((exam.file, *box) for exam in amc for box in lesions[exam])),
        _csv(("File", "Patient ID", "Impression"), map(_impression, snubh)),
        _csv(
            ("image", *Box._fields),
            ((exam.file, SNUBH_WORDS[box.finding], *box[1:]) for exam in snubh for box in lesions[exam]),
        ),
    )
    return dict(zip(SHEETS, texts, strict=True))


def _flags(exam: Exam) -> tuple[object, ...]:
    return exam.file, exam.patient.identifier, *(int(finding in exam.findings) for finding in FINDINGS)


def _impression(exam: Exam) -> tuple[object, ...]:
    words = "|".join(SNUBH_WORDS[finding] for finding in exam.findings)
    return exam.file, exam.patient.identifier, words or SNUBH_HEALTHY


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()
