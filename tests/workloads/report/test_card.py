from tests.workloads.evaluation.made import evaluated, make_cases, make_scores
from tests.workloads.report.stored import stored_cohort
from workloads.report.card import model_card
from workloads.report.report import Facts

FINDINGS = ("nodule", "a|b <i>")


def test_the_card_gives_each_threshold_and_each_centres_results_as_text(tmp_path):
    cases = make_cases("AMC", 60, FINDINGS) + make_cases("[x](y)", 60, FINDINGS)
    cohort = stored_cohort(tmp_path, cases, FINDINGS, synthetic=["AMC"])
    evaluation = evaluated(cohort.cases, make_scores(cohort.cases, FINDINGS), FINDINGS)
    facts = Facts(
        "study", "default", {"model.backbone": "resnet18", "model.image_size": "64"}, {}, ["AMC"], ["Few *tests*."]
    )
    head, warnings, thresholds, *centres = model_card(cohort, evaluation, facts).split("\n## ")

    assert "For research use. Not a medical device." in head
    assert r"- Few \*tests\*." in warnings
    assert f"| abnormal | {evaluation.operating_points.abnormal.threshold:.3f} |" in thresholds
    sections = dict(section.split("\n", 1) for section in centres)
    assert {name: "Synthetic" in text for name, text in sections.items()} == {"AMC": True, r"\[x\](y)": False}
    metrics = evaluation.metrics["AMC"]
    assert f"| nodule | {metrics['positives/nodule']} of 40 | {metrics['auc/nodule']:.2f} (" in sections["AMC"]
    assert r"| a\|b \<i\> |" in sections["AMC"]
