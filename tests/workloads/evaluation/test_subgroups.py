from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from tests.workloads.evaluation.made import evaluated, make_cases, make_scores
from workloads.evaluation.intervals import share_estimate, subtract
from workloads.evaluation.power import power


def test_a_finding_that_is_missed_on_one_view_heads_the_verdict():
    cases = make_cases("A", 600)
    scores = make_scores(cases)
    scores.logits[[case.view == "PA" and case.labels[1] for case in cases], 1] -= 2
    evaluation = evaluated(cases, scores)
    rates = [evaluation.centres["A"].slices["view"][view]["effusion"].estimates["sensitivity"] for view in ("PA", "AP")]
    assert {gap.attribute for gap in evaluation.failures if gap.finding == "effusion"} == {"view"}
    said = "A: effusion sensitivity is lower for PA views ({0.value:.2f}) than for AP views ({1.value:.2f})."
    assert evaluation.lines()[0] == said.format(*rates)
    assert "shortcut" not in " ".join(evaluation.lines())


def test_one_of_many_groups_is_set_against_the_rest():
    cases = make_cases("A", 900)
    scores = make_scores(cases)
    scores.logits[[any(one.finding == "nodule" and one.size_mm < 30 for one in c.lesions) for c in cases], 0] -= 3
    assert "nodule sensitivity is lower for lesions under 3 cm (" in evaluated(cases, scores).lines()[0]


@pytest.mark.parametrize("commoner", [True, False])
@pytest.mark.parametrize(("attribute", "groups"), [("view", ("AP", "PA")), ("centre", ("A", "B"))])
def test_false_alarms_point_to_a_shortcut_only_where_the_finding_is_commoner(attribute, groups, commoner):
    made = make_cases("x", 450, prevalence=0.5 if commoner else 0.2), make_cases("y", 450, prevalence=0.2)
    cases = [
        replace(c, **{"centre": "A", attribute: group}) for group, some in zip(groups, made, strict=True) for c in some
    ]
    scores = make_scores(cases)
    scores.logits[:450, 0] += 1.5
    assert (f"{attribute} may be a shortcut for nodule." in " ".join(evaluated(cases, scores).lines())) == commoner


def test_noise_among_subgroups_seldom_reaches_the_verdict():
    cases = make_cases("A", 300, repeats=0.5)
    studies = [evaluated(cases, make_scores(cases, seed=seed)) for seed in range(15)]
    assert sum(any(one.gap.low > 0 for one in study.centres["A"].subgroups) for study in studies) >= 10
    assert sum(bool(study.failures) for study in studies) <= 2


def test_the_detectable_gap_is_detected_four_times_in_five_and_so_is_the_aim_with_the_patients_needed():
    random = np.random.default_rng(0)

    def share(value, count):
        return share_estimate(np.append(value, random.binomial(count, value, 2000) / count), (count, count))

    def detected(gap, count):
        drawn = (random.binomial(count, 0.5 + sign * gap / 2, 300) / count for sign in (1, -1))
        return np.mean(
            [subtract(share(a, count), share(b, count)).p_value() < 0.005 for a, b in zip(*drawn, strict=True)]
        )

    found = power(share(0.55, 200), share(0.45, 200), comparisons=10)
    assert found.detectable == pytest.approx((norm.isf(0.0025) + norm.ppf(0.8)) * np.sqrt(0.495 / 200), rel=0.03)
    assert detected(found.detectable, 200) == pytest.approx(0.8, abs=0.07)
    assert detected(found.aim, found.patients_needed) == pytest.approx(0.8, abs=0.07)
