import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as oracle
from sklearn.calibration import calibration_curve

from tests.workloads.evaluation.made import FINDINGS, QUICK, evaluated, make_cases, make_run, make_scores
from workloads.errors import CxrError, InputError
from workloads.evaluation.arms import Arm
from workloads.evaluation.comparison import compare
from workloads.evaluation.evaluate import evaluate
from workloads.evaluation.predictions import predictions_table
from workloads.evaluation.slices import groups


@pytest.fixture(scope="module")
def cases():
    """B has no lesions, hardly any effusion and no pneumothorax. C has no test image."""
    first = make_cases("A", 400, repeats=0.5)
    first[::7] = [replace(case, labels=(None, *case.labels[1:])) for case in first[::7]]
    return first + make_cases("B", 300, prevalence=[0.5, 0.02, 0], drawn=False) + make_cases("C", 1)


@pytest.fixture(scope="module")
def scores(cases):
    return make_scores(cases, auc={"A": 0.92, "B": 0.7, "C": 0.5})


@pytest.fixture(scope="module")
def evaluation(cases, scores):
    return evaluated(cases, scores)


@pytest.fixture(scope="module")
def table(cases, scores, evaluation):
    return predictions_table(FINDINGS, cases, scores, evaluation.operating_points)


@pytest.mark.parametrize("outcome", [*FINDINGS, "abnormal"])
def test_metrics_agree_with_scikit_learn_on_the_predictions_table(evaluation, table, outcome):
    rows = [row for row in table.to_pylist() if (row["centre"], row["split"]) == ("A", "test")]
    known = [(row[f"{outcome}_label"], row[outcome]) for row in rows if row[f"{outcome}_label"] is not None]
    labels, scores = np.array(known).T
    called = scores >= evaluation.study_metrics[f"threshold/{outcome}"]
    observed, predicted = calibration_curve(labels, scores, n_bins=10, strategy="quantile")
    expected = {
        "auc": oracle.roc_auc_score(labels, scores),
        "average_precision": oracle.average_precision_score(labels, scores),
        "accuracy": oracle.accuracy_score(labels, called),
        "sensitivity": oracle.recall_score(labels, called),
        "specificity": oracle.recall_score(labels, called, pos_label=0),
        "ppv": oracle.precision_score(labels, called),
        "npv": oracle.precision_score(labels, called, pos_label=0),
        "brier": oracle.brier_score_loss(labels, scores),
    }
    metrics = evaluation.metrics["A"]
    for name, value in expected.items():
        assert metrics[f"{name}/{outcome}"] == pytest.approx(value, abs=1e-12)
        assert 0 <= metrics[f"{name}_low/{outcome}"] < value < metrics[f"{name}_high/{outcome}"] <= 1
    assert metrics[f"calibration_error/{outcome}"] == pytest.approx(abs(observed - predicted).mean(), abs=1e-3)
    assert metrics[f"positives/{outcome}"] == labels.sum()
    assert metrics[f"unknown/{outcome}"] == len(rows) - len(known)


def test_the_table_has_each_validation_and_test_image_once(cases, table):
    assert table["image_id"].to_pylist() == sorted(case.image_id for case in cases)
    assert table.column_names[:6] == ["image_id", "patient", "centre", "split", "nodule", "nodule_label"]
    assert table["nodule_label"].null_count == sum(case.labels[0] is None for case in cases)


def test_every_centre_has_the_same_keys_and_undefined_cells_are_none(evaluation):
    a, b, c = json.loads(json.dumps(evaluation.metrics, allow_nan=False)).values()
    assert list(a) == list(b) == list(c)
    for metric in ("auc", "auc_low", "sensitivity", "ppv", "npv", "average_precision"):
        assert b[f"{metric}/pneumothorax"] is None
    assert b["hit_rate/all"] is None
    assert b["specificity/pneumothorax"] > 0.5
    assert set(c.values()) == {None, 0}


def test_unknown_labels_do_not_make_abnormal_look_commoner():
    whole = make_cases("A", 3000, prevalence=0.1, drawn=False)
    partly = [replace(case, labels=(None, *case.labels[1:])) if i % 4 else case for i, case in enumerate(whole)]
    centre = evaluated(partly, make_scores(whole)).centres["A"]
    assert centre.calibration["abnormal"].prevalence == pytest.approx(1 - 0.9**3, abs=0.05)


def test_the_macro_mean_says_what_it_covers(evaluation):
    b = evaluation.metrics["B"]
    assert b["auc/macro"] == pytest.approx((b["auc/nodule"] + b["auc/effusion"]) / 2)
    assert b["findings/macro"] == 2
    assert "over nodule and effusion." in evaluation.lines()[-2]
    assert "Too few to judge, under 10 patients: effusion." in evaluation.lines()[-2]


def test_a_real_gap_is_called_and_a_tiny_cell_is_not(evaluation):
    gaps = {(gap.metric, gap.outcome): gap for gap in evaluation.differences}
    assert gaps["auc", "nodule"].is_real
    assert gaps["auc", "nodule"].estimate.low < 0.92 - 0.7 < gaps["auc", "nodule"].estimate.high
    assert gaps["auc", "effusion"].p_holm is None
    assert ("auc", "macro") not in gaps  # the two means cover different findings
    assert evaluation.lines()[0].startswith("The model is worse at B than at A: nodule AUC by")


def test_scores_that_run_high_at_one_centre_are_a_gap_at_the_threshold_and_not_in_auc():
    cases = make_cases("A", 450) + make_cases("B", 450)
    scores = make_scores(cases)
    scores.logits[[case.centre == "B" for case in cases], 0] += 1.5
    evaluation = evaluated(cases, scores)
    ranking, calls = evaluation.lines()[:2]
    assert ranking.startswith("By AUC, the model is not shown to be worse at any centre.")
    assert calls.startswith("Scores run higher at B than at A. At the shared thresholds, B's sensitivity is higher for")
    assert "; specificity is lower for nodule by" in calls
    assert "worse at A" not in " ".join(evaluation.lines())


def test_there_is_one_macro_auc_even_where_a_finding_is_thin():
    cases = make_cases("A", 300) + make_cases("B", 300, prevalence=[0.3, 0.3, 0.02])
    run = make_run(cases)
    evaluation = evaluated(cases, run.scores)
    a, b = (metrics["auc/macro"] for metrics in evaluation.metrics.values())
    assert evaluation.metrics["B"]["positives/pneumothorax"] < 10
    assert (evaluation.differences[0].outcome, evaluation.differences[0].estimate.value) == ("macro", a - b)
    assert f"{a:.2f} at A" in evaluation.lines()[0]
    assert f"{b:.2f} at B" in evaluation.lines()[0]
    contrasts = compare([Arm("old", [run]), Arm("new", [make_run(cases, seed=1)])], QUICK).contrasts
    assert [one.paired.reference.value for one in contrasts if one.outcome == "macro"] == pytest.approx([a, b])


def test_the_verdict_says_how_often_the_maps_are_right_where_lesions_are_drawn(evaluation):
    drawn, undrawn, _ = evaluation.lines()[-3:]
    assert f"peaks in {evaluation.metrics['A']['hit_rate/all']:.0%} of the drawn lesions" in drawn
    assert f"nodule {evaluation.metrics['A']['hit_rate/nodule']:.0%}" in drawn
    assert "peaks" not in undrawn


def test_noise_between_equal_centres_is_seldom_called_a_difference():
    made = (make_cases(centre, 150, drawn=False) for centre in "AB")
    cases = [replace(case, vendor=None, view=None, sex=None, age=None) for some in made for case in some]
    studies = [evaluated(cases, make_scores(cases, seed=seed)).differences for seed in range(30)]
    assert sum(any(gap.estimate.p_value() < 0.05 for gap in gaps) for gaps in studies) >= 8
    assert sum(any(gap.is_real for gap in gaps) for gaps in studies) <= 4


def test_a_model_that_guesses_is_not_called_better_than_chance():
    cases = make_cases("A", 300)
    (line,) = evaluated(cases, make_scores(cases, auc=0.5)).lines()
    assert "Not shown to be better than chance" in line
    assert "AUC better than chance" not in line


def test_many_centres_are_each_set_against_the_largest():
    cases = [case for centre in "ABCDEF" for case in make_cases(centre, 60 if centre == "C" else 30)]
    pairs = {(gap.first, gap.second) for gap in evaluated(cases, make_scores(cases)).differences}
    assert pairs == {(centre, "C") for centre in "ABDEF"}


def test_results_depend_neither_on_pseudonyms_nor_on_order(cases, scores, evaluation):
    renamed = [replace(case, patient=case.patient[::-1]) for case in reversed(cases)]
    again = evaluated(renamed, scores)
    assert again.metrics == evaluation.metrics
    assert again.study_metrics == evaluation.study_metrics


def test_another_cohorts_findings_are_matched_by_name(cases, scores, evaluation):
    swapped = [replace(case, labels=(case.labels[1], True, case.labels[0])) for case in cases]
    names = ("effusion", "hernia", "nodule")
    metrics = evaluate(names, swapped, scores, evaluation.operating_points, QUICK).metrics["A"]
    assert metrics["auc_low/nodule"] == evaluation.metrics["A"]["auc_low/nodule"]
    assert metrics["auc/pneumothorax"] is metrics["auc/abnormal"] is None
    with pytest.raises(InputError, match="The model knows nodule"):
        evaluate(("a", "b", "c"), cases, scores, evaluation.operating_points, QUICK)


def test_an_unscored_or_nan_test_image_is_an_error(cases, scores, evaluation):
    points = evaluation.operating_points
    with pytest.raises(CxrError, match="have no score"):
        evaluate(FINDINGS, cases, scores.of(scores.image_ids[9:]), points, QUICK)
    with pytest.raises(CxrError, match="not numbers"):
        evaluate(FINDINGS, cases, replace(scores, logits=scores.logits * np.nan), points, QUICK)


def test_a_size_is_set_against_all_negatives(evaluation):
    sample, sizes = evaluation.sample.at("A"), evaluation.centres["A"].sizes["nodule"]
    large = [any(one.finding == "nodule" and one.size_mm >= 50 for one in c.lesions) for c in sample.cases]
    among = (sample.labels[:, 0] == 0) | ((sample.labels[:, 0] == 1) & large)
    expected = oracle.roc_auc_score(sample.labels[among, 0], sample.probabilities[among, 0])
    assert evaluation.metrics["A"]["size_auc/nodule/5_cm_and_over"] == pytest.approx(expected)
    assert sum(row.positives for row in sizes.values()) == evaluation.metrics["A"]["positives/nodule"]


def test_slices_divide_a_centre_without_loss(evaluation):
    centre = evaluation.centres["A"]
    assert list(centre.slices) == ["vendor", "view", "sex", "age"]
    for rows in centre.slices.values():
        found = sum(row["effusion"].true_positives for row in rows.values())
        assert found == centre.outcomes["effusion"].true_positives


def test_rare_vendors_are_pooled(cases):
    split = groups([replace(case, vendor=str(i % 20) if i else None) for i, case in enumerate(cases)], "vendor")
    assert list(split)[-2:] == ["all others", "not recorded"]
    assert (sum(split.values()) == 1).all()


def test_the_centre_alone_earns_the_auc_that_prevalence_gives():
    # The paper's hospitals are 36% and 81% abnormal, which makes 0.71.
    cases = [
        replace(case, split="test", labels=(i < abnormal,))
        for centre, images, abnormal in (("AMC", 949, 342), ("SNUBH", 544, 440))
        for i, case in enumerate(make_cases(centre, images, ("a",), drawn=False))
    ]
    shortcuts = evaluated(cases, make_scores(cases, ("a",)), ("a",)).shortcuts
    assert shortcuts.centre_alone["abnormal"] == pytest.approx(0.71, abs=0.005)


def test_the_probe_finds_a_centre_in_the_embedding_but_is_not_fooled_by_knowing_patients():
    cases = make_cases("A", 150, repeats=3) + make_cases("B", 150, repeats=3)
    _, patients = np.unique([case.patient for case in cases], return_inverse=True)
    scores = replace(make_scores(cases), embeddings=np.random.default_rng(0).normal(size=(300, 256))[patients])
    assert evaluated(cases, scores).shortcuts.from_embedding["centre"] < 0.65
    scores.embeddings[:, :20] += np.array([[2 * (case.centre == "A")] for case in cases])
    assert evaluated(cases, scores).shortcuts.from_embedding["centre"] > 0.98
