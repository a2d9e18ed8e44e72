import pytest
import yaml

from orchestrator.study import load_study, load_tree
from orchestrator.tune.search import Search
from workloads.search.trial import Trial

STUDY = {
    "findings": ["nodule", "pneumothorax"],
    "centres": {"AMC": {"images": "amc", "labels": "amc.csv"}},
    "tune": {"objective": "sensitivity", "finding": "pneumothorax", "specificity": 0.8},
}


@pytest.mark.parametrize(
    ("rule", "written"), [("youden", {"specificity": 0.8}), ("{sensitivity: 0.95}", {"sensitivity": 0.95})]
)
def test_a_search_for_sensitivity_sets_the_threshold_where_it_measured_unless_the_study_has(tmp_path, rule, written):
    (file := tmp_path / "study.yaml").write_text(yaml.safe_dump(STUDY))
    given = file, [f"evaluation.thresholds.pneumothorax={rule}"]
    study = Search(load_study(*given), load_tree(*given), None, {}, None, None).to_run(Trial(1, {"seed": 3}))
    assert study.model_dump(exclude_unset=True)["evaluation"] == {"thresholds": {"pneumothorax": written}}
    assert study.seed == 3
