from dataclasses import replace

import numpy as np
import pytest

from tests.workloads.report.stored import stored_cohort
from workloads.cohort.case import Case
from workloads.cohort.sheets import SourceImage
from workloads.errors import InputError
from workloads.evaluation.metrics import sigmoid
from workloads.evaluation.score_table import read_score_table
from workloads.evaluation.settings import EvaluationSettings
from workloads.storage import Location

FINDINGS = ("nodule", "pleural_effusion")
FILES = {
    "A": [SourceImage("p1/a.dcm", "1.2.3", picture="a"), SourceImage("1.dcm", picture="a1")],
    "B": [SourceImage("1.dcm", picture="b1"), SourceImage("learnt.dcm", picture="b2")],
}
CASES = [Case(i.picture, "", centre, "test", (True, True)) for centre, own in FILES.items() for i in own][:3]
CLEAN = "image,centre,nodule,pleural_effusion\np1/a.dcm,A,0.1,0.9\n1.dcm,A,0.25,0.5\n1.dcm,B,0.75,0.2\n"


def read(tmp_path, text):
    (file := tmp_path / "scores.csv").write_text(text)
    table = read_score_table(Location.of(file), FINDINGS)
    return table.scores(CASES, FILES, {"A": "/data/first", "B": "/data/second"})


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN + "lateral.dcm,A,,\nlearnt.dcm,B,0.5,0.5\n1.2.3,A,0.1,0.9\n",
        "Export\n\nImage;Hospital;Pleural Effusion;Nodule\n1.2.3;a;0,9;0,1\n1;a;0,5;0,25\n1;b;0,2;0,75\n",
        "path,nodule,pleural_effusion\nC:\\first\\p1\\a.dcm,10,90\n/x/first/1.dcm,25,50\nsecond/1.dcm,75,20\n",
        "image_id,nodule,pleural_effusion\na,10%,9e-1\na1,25 %,.5\nb1,75%,0.2\n",
    ],
)
def test_a_table_is_read_however_it_names_images_and_writes_numbers(tmp_path, text):
    scores = read(tmp_path, text)
    assert scores.image_ids.tolist() == ["a", "a1", "b1"]
    np.testing.assert_allclose(sigmoid(scores.logits), [[0.1, 0.9], [0.25, 0.5], [0.75, 0.2]])


@pytest.mark.parametrize("values", [(0, 1e-30, 1), (-900, 400, 500), (0, 0.999999999, 1)])
def test_extreme_scores_keep_their_order(tmp_path, values):
    logits = read(tmp_path, "image,nodule\na,{}\na1,{}\nb1,{}\n".format(*values)).logits
    assert (np.diff(sigmoid(logits[:, 0])) > 0).all()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("image,", "picture,", "no column `image`"),
        ("nodule,pleural_effusion", "mass,fluid", "no column for nodule, pleural_effusion"),
        ("pleural_effusion", "Nodule", "two columns for nodule"),
        ("0.25", "high", "row 3: column 'nodule' holds no number"),
        ("0.25", "", "1 of the 2 test images of A have no row, or a blank score"),
        ("0.25", "250", "run up to 250"),
        (",B,", ",C,", "row 4: column 'centre' names no centre"),
        (",B,", ",A,", "rows 3, 4: one picture has different scores"),
        ("centre", "note", "rows 3, 4: several centres have an image of this name"),
    ],
)
def test_a_table_that_would_give_a_wrong_result_is_refused(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=rf"(?s)scores\.csv.*{cause}"):
        read(tmp_path, CLEAN.replace(old, new))


def test_a_fixed_threshold_applies_to_the_scores_as_they_were_given(tmp_path):
    scores = read(tmp_path, CLEAN)
    cases = [replace(case, split="validation", labels=(None, i == 2, i == 2)) for i, case in enumerate(CASES)]
    cohort, logits = stored_cohort(tmp_path, cases, ("hernia", *FINDINGS)), scores.logits
    table = read_score_table(Location.of(tmp_path / "scores.csv"), cohort.findings)
    points = table.operating_points(cohort, scores, EvaluationSettings(threshold=0.25, per_centre=True), False)
    assert points.points[0].positives == 1
    for each in points, points.at("A"):
        assert (each.probabilities(logits) >= each.thresholds)[:, :2].tolist() == [[0, 1], [1, 1], [1, 0]]
