"""Any of timm's image backbones behind one small description."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_STD
from timm.models import group_parameters
from torch import Tensor, nn

from workloads.errors import InputError, suggestion
from workloads.learning import weights_file
from workloads.learning.defaults import is_transformer
from workloads.learning.recipe import ModelSettings
from workloads.storage import Location

DROP_PATH = 0.1
LAYER_DECAY = 0.9  # of a transformer's learning rate, for each twelfth of its depth towards the input
QUARTERS = (0.35, 0.5, 0.7, 1.0)  # the same for each quarter of a convolutional network


@dataclass(frozen=True)
class Description:
    is_pyramid: bool  # a convolutional network that gives its last two stages; any other gives only its last
    channels: tuple[int, ...]  # of each feature map
    stride: int  # of the last
    multiple: int = 1  # an image's side must be one of this
    only_side: int | None = None  # or exactly this
    gain: float = 1.0  # from the spread of ImageNet's usual input to the one that its weights were trained on

    def side(self, wanted: int) -> int:
        """The valid side that is nearest below."""
        return self.only_side or max(wanted // self.multiple, 1) * self.multiple

    def features(self, backbone: Any, images: Tensor) -> list[Tensor]:
        """Each is images x channels x side x side."""
        if self.is_pyramid:
            return backbone(images)
        if hasattr(backbone, "forward_intermediates"):
            return backbone.forward_intermediates(images, indices=1, norm=True, intermediates_only=True)
        found = backbone.forward_features(images)
        if found.ndim == 3:  # tokens, after any for the class
            grid = math.isqrt(found.shape[1])
            return [found[:, -(grid**2) :].unflatten(1, (grid, grid)).permute(0, 3, 1, 2)]
        return [found if found.shape[1] == self.channels[-1] else found.permute(0, 3, 1, 2)]

    def rate_shares(self, backbone: Any) -> list[float]:
        """For each parameter, its share of the learning rate. The early layers need the least change."""
        names = [name for name, _ in backbone.named_parameters()]
        if self.is_pyramid:
            quarter = len(names) // len(QUARTERS)
            return [QUARTERS[min(i // quarter, len(QUARTERS) - 1)] for i in range(len(names))]
        layers = group_parameters(backbone, backbone.group_matcher(coarse=False), reverse=True)
        last = max(max(layers.values()), 1)
        return [LAYER_DECAY ** (12 * (1 - layers[name] / last)) for name in names]


def build_backbone(settings: ModelSettings, pretrained: Location | None) -> tuple[nn.Module, Description]:
    name = settings.backbone
    # Only plain names: timm would fetch a name such as "hf-hub:..." from each worker.
    if ":" in name or not timm.is_model(name):
        raise InputError(f"model.backbone: timm has no {name!r}. {suggestion(name, timm.list_models())[:200]}")
    weights = weights_file.read(pretrained) if pretrained else None
    pyramid = None if is_transformer(name) else _pyramid(settings, weights)
    return pyramid or _whole(settings, weights)


def _pyramid(settings: ModelSettings, weights: dict[str, Tensor] | None) -> tuple[nn.Module, Description] | None:
    """None if timm does not offer this network as one."""
    options: dict[str, Any] = {"in_chans": 1, "features_only": True, "out_indices": (-2, -1)}
    random_state = torch.get_rng_state()
    try:
        backbone: Any = timm.create_model(settings.backbone, **options)
    except (RuntimeError, KeyError, AssertionError):
        return None
    if hasattr(getattr(backbone, "model", backbone), "patch_embed"):
        return None
    if weights:
        torch.set_rng_state(random_state)
        backbone = weights_file.load_pyramid(backbone, settings.backbone, weights, options)
    is_fixed, info = backbone.pretrained_cfg.get("fixed_input_size"), backbone.feature_info
    only_side = _required_side(settings, backbone) if is_fixed else None
    return backbone, Description(True, tuple(info.channels()), info.reduction()[-1], only_side=only_side)


def _whole(settings: ModelSettings, weights: dict[str, Tensor] | None) -> tuple[nn.Module, Description]:
    """The network less its classifier, built for any size if it can be, else for the study's, else for its own."""
    sized, dropping = {"img_size": settings.image_size}, {"drop_path_rate": DROP_PATH}
    tried: list[dict[str, Any]] = [sized | dropping | {"dynamic_img_size": True}, sized | dropping, dropping, {}]
    for options in tried:
        with suppress(TypeError, AssertionError):  # it has no such option, or cannot have that size
            backbone: Any = timm.create_model(settings.backbone, in_chans=1, num_classes=0, **options)
            break
    else:
        raise InputError(f"model.backbone: timm cannot build {settings.backbone} for one channel. Choose another.")
    if weights:
        weights_file.load_whole(backbone, settings.backbone, weights)
    stages = getattr(backbone, "feature_info", None) or [{"num_chs": backbone.num_features, "reduction": 16}]
    channels, stride = stages[-1]["num_chs"], stages[-1]["reduction"]
    only_side = None
    if backbone.pretrained_cfg.get("fixed_input_size") and not getattr(backbone, "dynamic_img_size", False):
        only_side = settings.image_size if "img_size" in options else _required_side(settings, backbone)
    gain = 1 if settings.normalisation else sum(IMAGENET_DEFAULT_STD) / sum(backbone.pretrained_cfg["std"])
    return backbone, Description(False, (channels,), stride, stride, only_side, gain)


def _required_side(settings: ModelSettings, backbone: Any) -> int:
    if (side := backbone.pretrained_cfg["input_size"][-1]) != settings.image_size:
        raise InputError(f"model.image_size: {settings.backbone} takes only {side} px. Set model.image_size={side}.")
    return side
