import pytest
import yaml

from orchestrator.cli.run import weight_advice
from orchestrator.compare import plan_arms
from orchestrator.study import load_study
from workloads.errors import InputError

STUDY = {"findings": ["nodule", "pneumothorax"], "centres": {"AMC": {"images": "amc", "labels": "amc.csv"}}}


@pytest.fixture
def files(tmp_path):
    for name, tree in {"own": STUDY, "best": STUDY | {"seed": 7}}.items():
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(tree))
    return [str(tmp_path / "own.yaml"), str(tmp_path / "best.yaml")]


def test_each_study_is_an_arm_with_seeds_from_its_own(files):
    arms = plan_arms(files, ["model.image_size=64"], [], 2)
    assert {name: [study.seed for study in each] for name, each in arms.items()} == {"own": [0, 1], "best": [7, 8]}
    assert {study.model.image_size for each in arms.values() for study in each} == {64}


def test_a_threshold_rule_can_be_varied(files):
    arms = plan_arms(files[:1], [], ["evaluation.thresholds.pneumothorax=youden,{sensitivity: 0.95}"], 1)
    assert [study.evaluation.rule("pneumothorax").sensitivity for (study,) in arms.values()] == [None, 0.95]


def test_arms_with_different_splits_are_refused_before_any_training(files):
    with pytest.raises(InputError, match="another's test patients"):
        plan_arms(files[:1], [], ["split.seed=0,1"], 3)


def test_arms_that_would_be_one_run_are_refused_before_any_training(files):
    with pytest.raises(InputError, match="compared with itself"):
        plan_arms(files[:1], [], ["train.workers=1,2"], 3)


def test_a_raised_positive_weight_is_steered_to_the_threshold(files):
    raised, aimed = "loss.positive_weights.pneumothorax=10", "evaluation.threshold.sensitivity=0.9"
    assert "evaluation.thresholds.pneumothorax.sensitivity" in weight_advice(load_study(files[0], [raised]))
    assert weight_advice(load_study(files[0], [raised, aimed])) is weight_advice(load_study(files[0])) is None
