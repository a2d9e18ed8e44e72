"""The defaults of a study: its recipe's, adjusted to its backbone, its first weights and its batch sizes.

Nothing here imports PyTorch or timm, so a backbone is known by its name alone.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

from workloads.learning.recipe import WARM_UP

Tree = dict[str, Any]

# timm's networks that cut the image into patches. Hybrids such as MaxViT start with convolutions, and count as those.
TRANSFORMER = re.compile(
    r"(test_vit|vit|flexivit|naflexvit|samvit|deit|beit|eva|aimv2|swin|cait|xcit|pit|tnt|twins|pvt|volo|convit|coat_|"
    r"crossvit|hiera|sam2|mvitv2|nest_|tiny_vit|visformer|mixer|gmixer|gmlp|resmlp)"
)


@dataclass(frozen=True)
class NamedWeights:
    """Weights that `model.weights` knows by name."""

    repository: str  # on the model hub
    file: str
    licence: str
    trained_on: str
    model: Tree  # the settings that they need


NAMED_WEIGHTS = {
    "rad-dino": NamedWeights(
        "microsoft/rad-dino",
        "backbone_compatible.safetensors",
        "MIT, and its makers offer it for research only",
        "MIMIC-CXR, CheXpert, NIH ChestX-ray14, PadChest and BRAX, without labels",
        {
            "backbone": "vit_base_patch14_dinov2",
            "image_size": 518,
            "local_contrast": False,
            "normalisation": (0.5307, 0.2583),
        },
    ),
}


def is_transformer(backbone: str) -> bool:
    return bool(TRANSFORMER.match(backbone))


def for_backbone(backbone: str) -> Tree:
    """What suits it under the default recipe, where that differs from a ResNet."""
    if backbone.startswith("convnext"):
        return _rates(1e-4, 2e-4)
    if not is_transformer(backbone):
        return {}
    stated = re.search(r"_(\d{3,4})(?:$|[._])", backbone)
    size = int(stated[1]) if stated else 518 if "dinov2" in backbone else 224
    settings: Tree = _rates(6e-5, 6e-5) | {"model": {"image_size": size, "fine_map": False}}
    settings["train"]["whole"]["epochs"] = 8
    return settings


def for_fine_tuning(network: Tree) -> Tree:
    """The parent's network, which has no more to learn from patches."""
    return {"model": network, "train": {"curriculum": False}}


FOR_FROZEN: Tree = {"train": {"whole": {"epochs": 15, "learning_rate": 5e-3}, "curriculum": False}}


def for_batch_size(schedule: Tree, batch_size: int) -> Tree:
    """A larger batch takes fewer, steadier steps. AdamW's rate and warm-up grow with the square root of its size."""
    if (growth := math.sqrt(batch_size / schedule["batch_size"])) <= 1:
        return schedule
    rate = float(f"{schedule['learning_rate'] * growth:.3g}")
    return schedule | {"learning_rate": rate, "warm_up": round(min(WARM_UP * growth, 0.3), 2)}


def _rates(patch: float, whole: float) -> Tree:
    return {"train": {"patch": {"learning_rate": patch}, "whole": {"learning_rate": whole}}}
