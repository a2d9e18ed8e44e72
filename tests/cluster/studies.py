"""The study that the cluster's tests run, and how they read what it left."""

import json

from mlflow import MlflowClient

from tests.cluster.lab import MLFLOW
from tests.command import TINY

EPOCHS = {"patch": 12, "whole": 12}
DEMO = (
    *TINY,
    *(f"train.{stage}.epochs={epochs}" for stage, epochs in EPOCHS.items()),
    *("train.patch.learning_rate=1e-3", "train.workers=2", "train.checkpoint_seconds=0.3"),
)


def study_file(lab):
    return lab.shared / "phantom" / "study.yaml"


def result_of(lab, submitted):
    printed, _ = submitted.communicate(timeout=900)
    assert submitted.returncode == 0, lab.log[-6000:]
    return json.loads(printed)


def curve(result, key):
    points = MlflowClient(MLFLOW).get_metric_history(result["run_id"], key)
    return sorted((point.step, point.value) for point in points)
