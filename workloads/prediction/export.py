"""A model as one ONNX file: resized pixels in; calibrated probabilities, calls and maps out."""

import json
import logging
import warnings

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from workloads.cohort.radiograph import Header
from workloads.errors import CxrError
from workloads.learning.model import CARD, SavedModel
from workloads.prediction.predictor import Predictor

INPUT = "pixels"
OUTPUTS = ("probabilities", "positive", "maps")
OPSET = 18
TOLERANCE = 1e-4  # of a probability


class Whole(nn.Module):
    """The window, the network and `OperatingPoints`, as one graph. "Abnormal" is the last column."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        points = predictor.model.operating_points
        self.network, self.abnormal = predictor.network, points.abnormal
        self.slopes = torch.tensor([point.slope for point in points.points])
        self.intercepts = torch.tensor([point.intercept for point in points.points])
        self.thresholds = torch.tensor(points.thresholds.tolist())

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, maps, _ = self.network(self.network.render(pixels))
        calibrated = self.slopes * logits + self.intercepts
        any_finding = self.abnormal.slope * _any_finding(calibrated) + self.abnormal.intercept
        probabilities = torch.cat([calibrated, any_finding], 1).sigmoid()
        return probabilities, probabilities >= self.thresholds, maps


def to_onnx(model: SavedModel, centre: str | None = None) -> tuple[bytes, float]:
    """The file, and how far its probabilities were from PyTorch's on trial pictures."""
    model = model.at(centre)
    predictor = Predictor(model, "cpu")
    squares = _trial_pictures(model.network.image_size)
    graph = _traced(Whole(predictor).eval(), torch.from_numpy(squares[:2]))
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    graph.doc_string = (model.folder / CARD).read_bytes().decode()
    described = {"outcomes": json.dumps(list(model.operating_points.by_outcome)), "model": model.fingerprint()}
    onnx.helper.set_model_props(graph, described | ({"centre": centre} if centre else {}))
    data = graph.SerializeToString()

    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    expected = predictor.predict_squares(list(squares), [Header("png", *square.shape) for square in squares])
    found = session.run(OUTPUTS[:1], {INPUT: squares})[0]
    gap = float(np.abs(found - [list(each.probabilities.values()) for each in expected]).max())
    if not gap <= TOLERANCE:
        raise CxrError(f"ONNX Runtime's probabilities are {gap:.1g} from PyTorch's, so nothing was written.")
    return data, gap


def _traced(module: nn.Module, example: Tensor) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # they are about PyTorch's own insides
        try:
            program = torch.onnx.export(
                module,
                (example,),
                input_names=[INPUT],
                output_names=OUTPUTS,
                dynamic_shapes=({0: "images"},),
                opset_version=OPSET,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise CxrError(f"PyTorch cannot export this backbone to ONNX: {str(error)[:500]}") from error
    assert program is not None
    return program.model_proto


def _any_finding(logits: Tensor) -> Tensor:
    """The logit of "any finding". Its odds are the product of each (1 + odds), less 1.

    ONNX has no expm1 to take that 1 off precisely, so this sums what each finding adds to those before it.
    """
    surprises = nn.functional.softplus(logits)
    return (logits + surprises.cumsum(1) - surprises).logsumexp(1, keepdim=True)


def _trial_pictures(size: int) -> np.ndarray:
    """Three, so that the check's batch differs from the trace's."""
    random = np.random.default_rng(0)
    waves = np.sin(random.uniform(2, 12, (2, 3, 1)) * np.linspace(0, 1, size))
    pictures = 2000 + 1500 * waves[0, :, None] * waves[1, ..., None] + random.uniform(0, 200, (3, size, size))
    return pictures.astype(np.uint16)
