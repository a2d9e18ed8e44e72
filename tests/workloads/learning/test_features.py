import numpy as np
import pytest
import torch

from tests.workloads.learning.made import ALONE, plan
from workloads.learning import features
from workloads.learning.learner import Learner
from workloads.learning.loop import train_stage
from workloads.learning.network import Network, load_network
from workloads.learning.scoring import infer, score


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_a_frozen_backbone_sees_each_image_once_and_scores_as_predicting_does(cohort, tmp_path, monkeypatch, backbone):
    (cohort.location.parent.parent / features.FOLDER).delete()  # other tests share this storage
    seen, compute = [], Network.features
    monkeypatch.setattr(Network, "features", lambda self, images: seen.append(len(images)) or compute(self, images))
    model = {"backbone": backbone, "freeze": True}
    (first,), (second,) = (plan(cohort, tmp_path, rate=rate, epochs=3, model=model) for rate in (1e-2, 2e-2))
    start = Learner(first, cohort.findings, ALONE, 1).network.backbone.state_dict()
    counts, test = [], [case for case in cohort.cases if case.split == "test"]
    for stage in first, second:
        seen.clear()
        train_stage(stage, cohort, ALONE)
        scores = score(network := load_network(stage.model, 3, stage.weights), cohort, test, ALONE)
        counts.append(sum(seen) - 3)  # less those that measure its memory
    assert counts == [len(cohort.cases), 0]
    assert all(torch.equal(tensor, start[key]) for key, tensor in network.backbone.state_dict().items())
    losses = [epoch.loss for epoch in second.history().epochs]
    assert losses[-1] < losses[0]
    pixels = torch.from_numpy(np.array([cohort.pixels(case) for case in test]))
    assert np.allclose(infer(network, pixels).logits, scores.logits, atol=1e-4)


def test_a_damaged_file_of_features_is_made_again(cohort, tmp_path):
    (stage,) = plan(cohort, tmp_path, model={"freeze": True})
    network, folder = Network(stage.model, 3), cohort.location.parent.parent / features.FOLDER
    folder.delete()
    before = score(network, cohort, cohort.cases[:5], ALONE).logits
    (file,) = (folder / each.path for each in folder.files() if each.path.endswith(".parquet"))
    file.write_bytes(file.read_bytes()[:-50])
    assert np.array_equal(score(network, cohort, cohort.cases[:5], ALONE).logits, before)
