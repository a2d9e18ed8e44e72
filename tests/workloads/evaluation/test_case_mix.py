import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.case_mix import FINDINGS, MIXES, Setting, as_sample, population, simulate
from tests.workloads.evaluation.made import evaluated, make_cases, make_scores
from workloads.evaluation.case_mix import NO_OVERLAP, NOT_RECORDED, TOO_FEW, CentrePair
from workloads.evaluation.performance import COMPARED


def samples(patients=600, seed=0):
    random = np.random.default_rng(seed)
    return [as_sample(centre, population(centre, Setting(True, True, patients), random)) for centre in MIXES]


def changed(sample, **attributes):
    return replace(sample, cases=tuple(replace(case, **attributes) for case in sample.cases))


@pytest.mark.parametrize("by_case_mix", [True, False])
def test_a_planted_gap_is_put_down_to_its_cause(by_case_mix):
    """The benchmark's simulation, with fewer studies and so with wider bounds on the coverage."""
    with threadpool_limits(1):
        found = simulate(Setting(by_case_mix, not by_case_mix, 300), 100, truth_from=100_000)
    for metric in COMPARED:
        share = found[f"{metric}: share put down to case mix"]
        assert 80 <= share <= 120 if by_case_mix else abs(share) < 20
    assert 92 <= np.mean([value for name, value in found.items() if "coverage" in name]) <= 98


def test_the_remainder_is_the_gap_under_scikit_learns_overlap_weights():
    pair = [changed(sample, age=None, sex=None, lesions=()) for sample in samples()]
    pair = [replace(each, labels=each.labels * [1, np.nan, np.nan, np.nan]) for each in pair]
    first = np.repeat([True, False], 600)
    present = np.concatenate([each.labels[:, 0] for each in pair]) == 1
    scores = np.concatenate([each.probabilities[:, 0] for each in pair])
    ap = np.array([[case.view == "AP"] for each in pair for case in each.cases])
    weights = np.zeros(1200)
    for side in present, ~present:
        chance = LogisticRegression(C=1e6).fit(ap[side], first[side]).predict_proba(ap[side])[:, 1]
        weights[side] = abs(first[side] - chance)

    def gaps(weights):
        right = (scores >= 0.5) == present
        found = [
            [roc_auc_score(present[at], scores[at], sample_weight=weights[at])]
            + [np.average(right[at & side], weights=weights[at & side]) for side in (present, ~present)]
            for at in (first, ~first)
        ]
        return np.subtract(*found)

    parts = CentrePair(*pair).decompose(0)
    assert [parts[metric].remainder.value for metric in COMPARED] == pytest.approx(gaps(weights), abs=5e-4)
    assert [parts[metric].values.sum() for metric in COMPARED] == pytest.approx(gaps(np.ones(1200)))
    assert {(each.cause, each.adjusted_for) for each in parts.values()} == {("view", ("view",))}


@pytest.mark.parametrize("seed", range(3))
def test_swapping_the_centres_changes_only_the_signs(seed):
    pair = samples(200, seed)
    forth, back = (CentrePair(*each).decompose(0) for each in (pair, pair[::-1]))
    for metric in COMPARED:
        assert forth[metric].values == pytest.approx(-back[metric].values, abs=1e-6)
        assert forth[metric].remainder.low == pytest.approx(-back[metric].remainder.high, abs=1e-6)


def test_where_it_cannot_tell_it_says_why():
    first, second = samples()
    assert set(CentrePair(changed(first, view="PA"), changed(second, view="AP")).decompose(0).values()) == {NO_OVERLAP}
    assert set(CentrePair(changed(first, age=8), second).decompose(0).values()) == {NO_OVERLAP}
    assert CentrePair(*samples(25)).decompose(0)["auc"] == TOO_FEW
    bare = changed(first, view=None, sex=None, age=None, lesions=())
    bare = replace(bare, labels=bare.labels * [1, np.nan, np.nan, np.nan])
    assert set(CentrePair(bare, second).decompose(0).values()) == {NOT_RECORDED}


def test_a_centres_own_vendor_and_what_one_does_not_record_are_left_in_the_remainder():
    first, second = samples()
    parts = CentrePair(changed(first, vendor="Acme", age=None), changed(second, vendor="Borealis")).decompose(0)
    assert parts["sensitivity"].adjusted_for == ("view", "sex", "other findings", "lesion size")


def test_the_verdict_and_the_json_give_the_parts_and_the_cause():
    cases = make_cases("A", 1500, FINDINGS, drawn=False) + make_cases("B", 1500, FINDINGS, [0.3, 0.3, 0], drawn=False)
    cases = [replace(case, view="AP" if (i % 5 == 0) == (case.centre == "A") else "PA") for i, case in enumerate(cases)]
    scores = make_scores(cases, FINDINGS, auc=0.95)
    scores.logits[[case.view == "AP" and case.labels[0] for case in cases], 0] -= logit(0.9)
    evaluation = evaluated(cases, scores, FINDINGS)

    gaps = {(gap["finding"], gap["metric"]): gap for gap in json.loads(json.dumps(evaluation.gaps, allow_nan=False))}
    assert set(gaps) == {(finding, metric) for finding in FINDINGS for metric in COMPARED}
    gap, metrics = gaps["nodule", "auc"], evaluation.metrics
    assert (gap["centres"], gap["cause"], gap["significant"]) == (["A", "B"], "view", True)
    assert gap["difference"] == pytest.approx(metrics["A"]["auc/nodule"] - metrics["B"]["auc/nodule"])
    assert gap["difference"] == pytest.approx(gap["case_mix"] + gap["remainder"])
    assert gap["remainder_low"] < 0 < gap["remainder_high"] < gap["case_mix_low"]
    assert [gaps["pneumothorax", "auc"][part] for part in ("difference", "case_mix", "remainder")] == [None] * 3
    assert f"in nodule AUC, case mix explains {gap['case_mix']:.2f} (" in evaluation.lines()[1]
    assert "The main difference is view: " in evaluation.lines()[1]
