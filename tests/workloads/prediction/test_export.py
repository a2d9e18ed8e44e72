import json
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.hospital import picture
from tests.models import TOLERANCE, random_model
from workloads.cohort.radiograph import Header, resize
from workloads.evaluation import operating
from workloads.prediction.predictor import Predictor

onnxruntime = pytest.importorskip("onnxruntime")
export = pytest.importorskip("workloads.prediction.export")


def test_onnx_runtime_agrees_in_any_batch(tmp_path):
    model = random_model(tmp_path)
    data, _ = export.to_onnx(model, "B")
    session = onnxruntime.InferenceSession(data)
    squares = np.stack([resize(picture(number) * 16, 32) for number in range(7)])
    expected = Predictor(model, "cpu").at("B").predict_squares(list(squares), [Header("png", 32, 32)] * 7)

    outcomes = json.loads(session.get_modelmeta().custom_metadata_map["outcomes"])
    assert session.get_modelmeta().custom_metadata_map["centre"] == "B"
    for batch in 1, 7:
        answers = session.run(["probabilities", "positive", "maps"], {"pixels": squares[:batch]})
        for ours, probabilities, positive, maps in zip(expected[:batch], *answers, strict=True):
            assert dict(zip(outcomes, probabilities, strict=True)) == pytest.approx(ours.probabilities, abs=TOLERANCE)
            assert dict(zip(outcomes, positive, strict=True)) == ours.positive
            np.testing.assert_allclose(maps, list(ours.maps.values()), atol=1e-4)
    assert sys.prefix.encode() not in data


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.floats(-40, 40, width=32), min_size=1, max_size=8))
def test_any_finding_keeps_its_precision_at_both_ends(logits):
    expected = operating._any_finding(np.array(logits))
    assert export._any_finding(torch.tensor([logits])).item() == pytest.approx(expected, abs=1e-4)
