"""Small saved models that need no training, and images for them."""

from dataclasses import replace

import cv2
import numpy as np
import safetensors.torch
import torch

from tests.hospital import FINDINGS, write_dicom
from workloads.evaluation.operating import OperatingPoint, OperatingPoints
from workloads.learning.model import SavedModel
from workloads.learning.network import Network
from workloads.learning.recipe import ModelSettings
from workloads.storage import Location

TOLERANCE = 1e-5
ROWS, COLUMNS = 900, 600
LESION = 470, 190  # column and row: mirrored or transposed, it lies far from here


def random_model(folder, seed=0, findings=FINDINGS):
    """Its scores differ from image to image, and none is near 0 or 1."""
    torch.manual_seed(seed)
    network = Network(settings := _settings(32), len(findings))
    for name, values in network.named_parameters():
        if "head" in name:
            torch.nn.init.normal_(values, std=0.2)
        elif name.endswith("bn2.weight"):  # timm starts each block as nothing
            torch.nn.init.ones_(values)
    return _save(folder, network, settings, findings)


@torch.no_grad()
def spot_model(folder, findings=FINDINGS):
    """Every layer only blurs, so the first finding's map peaks at the brightest spot. No other is ever called."""
    network = Network(settings := _settings(256), len(findings))
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.weight.zero_()[0, 0] = 1 / layer.weight[0, 0].numel()
    network.head.weight.zero_()
    network.head.bias[1:] = -3
    return _save(folder, network, settings, findings)


def write_planted(file, **tags):
    """A MONOCHROME1 image, taller than wide, whose one dense spot is at LESION."""
    rows, columns = np.mgrid[:ROWS, :COLUMNS]
    spot = np.exp(-((columns - LESION[0]) ** 2 + (rows - LESION[1]) ** 2) / (2 * 40**2))
    brightness = 1500 + 700 * np.sin(columns / 3) + 1200 * spot
    study = {"StudyInstanceUID": "1.2.826.0.1.3680043.99.1", "SeriesInstanceUID": "1.2.826.0.1.3680043.99.2"}
    stored = (4095 - brightness).astype(np.uint16)
    write_dicom(file, stored, "P7", **study | {"PhotometricInterpretation": "MONOCHROME1"} | tags)
    return file


def near_lesion(x, y):
    """Within one of the map's 16 x 16 cells."""
    return abs(x - LESION[0]) <= COLUMNS / 16 and abs(y - LESION[1]) <= ROWS / 16


def most_coloured(picture):
    """The column and row around which an overlay departs most from grey."""
    return cv2.minMaxLoc(cv2.blur(np.ptp(picture, axis=2).astype(np.float32), (61, 61)))[3]


def _settings(size):
    return ModelSettings(
        backbone="resnet10t", image_size=size, pooling="log-sum-exp", fine_map=True, local_contrast=True
    )


def _save(folder, network, settings, findings):
    points = [OperatingPoint(0.8 + i / 2, 0.3 - i / 4, 0.4 + i / 10, "a rule", 5, 9) for i in range(len(findings))]
    abnormal = OperatingPoint(0.7, -0.4, 0.55, "a rule", 8, 6)
    own = [replace(point, intercept=point.intercept - 1, threshold=0.01) for point in points]
    centres = {"B": OperatingPoints(findings, tuple(own), abnormal)}
    operating_points = OperatingPoints(findings, tuple(points), abnormal, centres)
    model = SavedModel(Location.of(folder), settings, operating_points, "c", ("A",))
    weights = {name: values.contiguous() for name, values in network.state_dict().items()}
    model.weights.write_bytes(safetensors.torch.save(weights))
    model.save(model.weights.read_bytes(), ["seen-1"], "For research use. Not a medical device.")
    return model
