import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm, ttest_rel

from tests.workloads.evaluation.made import FINDINGS, QUICK, make_cases, make_history, make_run
from workloads.errors import InputError
from workloads.evaluation.arms import Arm
from workloads.evaluation.comparison import compare
from workloads.evaluation.delong import influence
from workloads.evaluation.effort import effort
from workloads.evaluation.operating import fit_operating_points
from workloads.evaluation.settings import EvaluationSettings

CASES = make_cases("A", 450)


def compared(first, second):
    arms = (Arm(name, runs if isinstance(runs, list) else [runs]) for name, runs in (("old", first), ("new", second)))
    return compare(list(arms), QUICK)


def contrast(comparison, outcome, metric="auc"):
    return next(one for one in comparison.contrasts if (one.metric, one.outcome) == (metric, outcome))


def refitted(run, shift=0.0, **rules):
    scores = replace(run.scores, logits=run.scores.logits + np.float32([0, 0, shift]))
    points = fit_operating_points(FINDINGS, run.cases, scores.logits, EvaluationSettings(thresholds=rules))
    return replace(run, scores=scores, operating_points=points)


def textbook_delong(labels, first, second):
    """Straight from DeLong et al. (1988), with every pair of images."""
    wins = [(np.sign(s[labels == 1, None] - s[labels == 0]) + 1) / 2 for s in (first, second)]
    by_positive, by_negative = (np.array([w.mean(axis=axis) for w in wins]) for axis in (1, 0))
    covariance = np.cov(by_positive) / by_positive.shape[1] + np.cov(by_negative) / by_negative.shape[1]
    return wins[1].mean() - wins[0].mean(), np.array([1, -1]) @ covariance @ [1, -1]


def test_delong_and_the_t_test_agree_with_independent_implementations():
    tied = make_run(CASES, seed=1)
    tied.scores.logits[:] = tied.scores.logits.round()
    comparison = compared(make_run(CASES), tied)
    labels = comparison.sample.labels[:, 0]
    first, second = (runs[0].probabilities[:, 0] for runs in comparison.samples.values())
    gap, variance = textbook_delong(labels, first, second)
    found = contrast(comparison, "nodule")
    assert found.paired.difference.value == pytest.approx(gap)
    assert found.paired.p_delong == pytest.approx(2 * norm.sf(abs(gap) / np.sqrt(variance)))
    assert found.paired.difference.high - gap == pytest.approx(1.96 * np.sqrt(variance), rel=0.15)
    assert found.p_t_test == pytest.approx(ttest_rel(abs(labels - first), abs(labels - second)).pvalue)


def test_delong_gains_nothing_from_copies_of_a_patients_image():
    random = np.random.default_rng(0)
    columns = np.arange(60) % 2, random.normal(size=60), np.arange(60)
    assert influence(*(np.repeat(column, 4) for column in columns)) == pytest.approx(influence(*columns))


def test_a_better_arm_is_called_better():
    comparison = compared(make_run(CASES, auc=0.7, aim=0.3), make_run(CASES, auc=0.9, aim=0.8, seed=1))
    macro = contrast(comparison, "macro")
    assert macro.paired.difference.low < 0.2 < macro.paired.difference.high
    assert macro.p_holm > macro.paired.p
    assert contrast(comparison, "all", "hit_rate").is_real
    assert "Better: macro AUC by" in comparison.lines()[1]
    assert "variation between seeds is unknown" in comparison.lines()[-1]
    assert json.loads(json.dumps(comparison.summary(), allow_nan=False))["contrasts"][0]["significant"]


def test_a_run_does_not_differ_from_itself():
    comparison = compared(make_run(CASES), make_run(CASES))
    for one in comparison.contrasts:
        assert one.paired.difference.low < one.paired.difference.value == 0 < one.paired.difference.high
    assert "No difference in AUC or hit rate is larger than chance explains." in comparison.lines()[1]


def test_a_gap_within_the_spread_of_seeds_is_no_difference():
    first, second = (
        [make_run(CASES, auc=area, seed=int(area * 100)) for area in areas]
        for areas in ((0.62, 0.75, 0.88), (0.7, 0.83, 0.96))
    )
    comparison = compared(first, second)
    macro = contrast(comparison, "macro").paired
    assert macro.difference.low < 0 < macro.patients_only.low
    assert not any(one.is_real for one in comparison.contrasts)
    assert "and of seeds" in comparison.lines()[-1]


def test_a_sensitivity_target_is_shown_with_what_it_gains_and_what_it_costs():
    run = make_run(CASES)
    comparison = compared(run, refitted(run, pneumothorax={"sensitivity": 0.98}))
    present = comparison.sample.labels[:, 2] == 1
    before, after = (runs[0].probabilities[:, 2] >= runs[0].thresholds[2] for runs in comparison.samples.values())
    gained, lost = (one.paired.difference for one in comparison.contrasts)
    assert 0 < gained.low < gained.value == pytest.approx((after & ~before)[present].mean())
    assert 0 > lost.high > lost.value == pytest.approx(-(after & ~before)[~present].mean())
    assert f"For pneumothorax, sensitivity rose from {before[present].mean():.2f} to" in comparison.lines()[1]
    assert f"; specificity fell from {1 - before[~present].mean():.2f} to" in comparison.lines()[1]
    assert "only its thresholds are compared" in comparison.notes()[0]


def test_a_target_that_moves_no_threshold_says_so():
    run = make_run(CASES, auc=1 - 1e-9)
    comparison = compared(run, refitted(run, pneumothorax={"sensitivity": 0.95}))
    assert "For pneumothorax, sensitivity stayed at" in comparison.lines()[1]
    assert "the same pneumothorax threshold" in comparison.notes()[1]


def test_between_a_model_and_itself_the_luck_of_its_seed_cancels():
    runs = [make_run(CASES, auc=area, seed=seed) for seed, area in enumerate((0.7, 0.8, 0.9))]
    old, new = ([refitted(run, nodule={"specificity": target}) for run in runs] for target in (0.9, 0.7))
    paired, mixed = (contrast(compared(old, arm), "nodule", "sensitivity").paired for arm in (new, new[::-1]))
    assert mixed.difference.low < paired.difference.low < paired.patients_only.low


def test_a_weight_that_only_shifts_the_scores_changes_no_call_and_the_note_says_what_would():
    run = make_run(CASES)
    weighted = replace(refitted(run, shift=2.0), settings={"loss.positive_weights.pneumothorax": "15.0"})
    comparison = compared(run, weighted)
    assert contrast(comparison, "pneumothorax", "sensitivity").paired.difference.value == 0
    assert comparison.changes == {"loss.positive_weights.pneumothorax": [None, "15.0"]}
    assert "evaluation.thresholds.pneumothorax.sensitivity=0.95" in comparison.notes()[0]


def test_a_tiny_cell_gets_no_verdict():
    cases = make_cases("A", 150, prevalence=[0.3, 0.04, 0])
    comparison = compared(make_run(cases, auc=0.55), make_run(cases, auc=0.999, seed=1))
    assert contrast(comparison, "effusion").p_holm is None
    assert "too few patients to judge 1 of the 5 comparisons" in comparison.lines()[1]
    assert ("auc", "pneumothorax") not in {(one.metric, one.outcome) for one in comparison.contrasts}


def test_only_common_images_findings_and_labels_count():
    order = (2, 0)
    narrower = [replace(c, labels=tuple(c.labels[i] for i in order), lesions=()) for c in CASES[:300]]
    narrower[1] = replace(narrower[1], labels=(not narrower[1].labels[0], narrower[1].labels[1]))
    comparison = compared(make_run(CASES), make_run(narrower, findings=tuple(FINDINGS[i] for i in order)))
    assert len(comparison.sample.cases) == 200
    assert {one.outcome for one in comparison.contrasts} == {"macro", "nodule", "pneumothorax", "all"}
    assert contrast(comparison, "nodule").paired.candidate.value == pytest.approx(0.85, abs=0.08)
    assert "some run lacks it: effusion" in comparison.notes()[1]
    assert "disagree: 1 label" in comparison.notes()[2]


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize("swap", [False, True])
def test_a_run_that_saw_a_test_image_in_another_storage_is_refused(split, swap):
    elsewhere = [replace(case, patient=case.patient[::-1]) for case in CASES]
    elsewhere[1] = replace(elsewhere[1], split=split)
    runs = [make_run(CASES), make_run(elsewhere)][:: -1 if swap else 1]
    with pytest.raises(InputError, match=f"'{'old' if swap else 'new'}' trained or validated on 1 of the test"):
        compared(*runs)


def test_another_image_of_a_test_patient_is_a_leak_too():
    leaky = [*CASES[2:], replace(CASES[1], image_id="another", split="train")]
    with pytest.raises(InputError, match="same split"):
        compared(make_run(CASES), make_run(leaky))


def test_a_model_from_another_cohort_is_refused_by_the_images_that_it_saw():
    outside = replace(make_run(CASES), trained_on=["elsewhere"], seen=frozenset([CASES[1].image_id]))
    with pytest.raises(InputError, match="'new' trained or validated on 1"):
        compared(make_run(CASES), outside)


def test_training_images_of_a_centre_that_was_not_trained_on_are_no_leak():
    outside = make_cases("B", 30)
    unused = make_run(CASES + [replace(case, split="train") for case in outside])
    comparison = compared(make_run(CASES + outside), replace(unused, trained_on=["A"]))
    assert {one.centre for one in comparison.contrasts} == {"A"}


def test_runs_with_nothing_in_common_are_refused():
    with pytest.raises(InputError, match="share no test image"):
        compared(make_run(CASES), make_run(make_cases("B", 30)))
    with pytest.raises(InputError, match="shares no finding"):
        compared(make_run(CASES), make_run([replace(c, lesions=()) for c in CASES], findings=tuple("xyz")))
    with pytest.raises(InputError, match="two or more"):
        compare([Arm("alone", [make_run(CASES)])], QUICK)


def test_effort_counts_the_whole_patch_stage_and_the_last_stage_to_its_best_epoch():
    spent = effort([make_history("patch", ["A"], epochs=3), make_history("whole", ["A"], epochs=6)])
    assert (spent.kept.number, spent.images, spent.worker_seconds) == (5, 8 * 1000, 8 * 30 * 2)


def test_a_finding_with_one_positive_cannot_decide_the_macro_auc():
    lone = next(case for case in CASES if case.split == "test")
    cases = [replace(case, labels=(*case.labels[:2], case is lone), lesions=()) for case in CASES]
    comparison = compared(make_run(cases), make_run(cases, seed=1))
    macro, *gaps = (contrast(comparison, name).paired.difference for name in ("macro", *FINDINGS))
    assert macro.value == pytest.approx(np.mean([gap.value for gap in gaps]))
    assert macro.high - macro.low > 0.8 * (gaps[2].high - gaps[2].low) / 3
    assert any("few patients have or lack pneumothorax" in note for note in comparison.notes())


def test_arms_that_trained_on_different_centres_give_a_train_by_test_matrix():
    cases = CASES + make_cases("B", 450)
    runs = [replace(make_run(cases, auc={"A": 0.7, "B": 0.7} | {centre: 0.9}), trained_on=[centre]) for centre in "AB"]
    cells = [cell for cell in compared(*runs).matrix if cell.outcome == "macro"]
    assert [(*cell.trained_on, cell.tested_on) for cell in cells] == [tuple(pair) for pair in ("AA", "AB", "BA", "BB")]
    assert [cell.auc.value for cell in cells] == pytest.approx([0.9, 0.7, 0.7, 0.9], abs=0.05)
    assert [cell.is_external for cell in cells] == [False, True, True, False]
    assert compared(runs[0], runs[0]).summary()["matrix"] == []
