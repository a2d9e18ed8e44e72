"""A backbone with a 1 x 1 convolution on top, so one forward pass gives scores, maps and an embedding."""

import math
from contextlib import suppress
from io import BytesIO
from pickle import UnpicklingError
from typing import NamedTuple

import safetensors.torch
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from workloads.errors import Damaged, InputError, suggestion
from workloads.learning.recipe import ModelSettings
from workloads.storage import Location

SHARPNESS = 0.5  # of log-sum-exp pooling: near 0 it is the average, when large the maximum
SHADING_CELLS = 32  # to a side, so that shading means the same at any image size
SHADING_REMOVED = 0.7  # the rest is left, since an effusion is broad too
CONTRAST_GAIN = 2.5  # restores about the spread of ImageNet's inputs


class Output(NamedTuple):
    logits: Tensor  # images x findings
    maps: Tensor  # images x findings x side x side
    embeddings: Tensor  # images x channels


class Network(nn.Module):
    def __init__(self, settings: ModelSettings, findings: int, pretrained: Location | None = None) -> None:
        super().__init__()
        self.pooling, self.local_contrast = settings.pooling, settings.local_contrast
        self.backbone = _backbone(settings.backbone, pretrained)
        finer, last = self.backbone.feature_info.channels()  # type: ignore[union-attr,operator]
        self.stride: int = self.backbone.feature_info.reduction()[-1]  # type: ignore[union-attr,operator]
        self.head = _scorer(last, findings, spread=0.01)
        self.fine_head = _scorer(finer, findings, spread=0) if settings.fine_map else None
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Output:
        if self.local_contrast:
            images = (images - SHADING_REMOVED * _shading(images)) * CONTRAST_GAIN
        finer, last = self.backbone(images.contiguous(memory_format=torch.channels_last))
        # The head is tiny, and half precision would tie the scores of different images.
        with torch.autocast(images.device.type, enabled=False):
            last = last.float()
            maps = self.head(last)
            if self.fine_head is not None:
                maps = self.fine_head(finer.float()) + functional.interpolate(maps, finer.shape[-2:], mode="bilinear")
            return Output(self._pool(maps.flatten(2)), maps, last.mean((2, 3)))

    def _pool(self, cells: Tensor) -> Tensor:
        if self.pooling == "average":
            return cells.mean(2)
        return ((SHARPNESS * cells).logsumexp(2) - math.log(cells.shape[2])) / SHARPNESS

    def set_checkpointing(self, enable: bool) -> None:
        """Activation checkpointing, for the backbones that have it, which are nearly all."""
        with suppress(AttributeError, AssertionError):
            self.backbone.set_grad_checkpointing(enable)  # type: ignore[operator]

    def load(self, file: Location) -> None:
        try:
            self.load_state_dict(safetensors.torch.load(file.read_bytes()))
        except safetensors.SafetensorError as error:
            raise Damaged(f"{file} is damaged. Copy it again, or repeat the command that made it.") from error


def _shading(images: Tensor) -> Tensor:
    """A wide blur, made cheap by doing it on a small copy."""
    side = images.shape[-1]
    cells = functional.avg_pool2d(images, max(side // SHADING_CELLS, 1), ceil_mode=True)
    for _ in range(2):
        cells = functional.avg_pool2d(cells, 3, stride=1, padding=1, count_include_pad=False)
    return functional.interpolate(cells, (side, side), mode="bilinear")


def _scorer(channels: int, findings: int, spread: float) -> nn.Conv2d:
    layer = nn.Conv2d(channels, findings, 1)
    nn.init.normal_(layer.weight, std=spread)
    nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
    return layer


def _backbone(name: str, pretrained: Location | None) -> nn.Module:
    # Only plain names: timm would fetch a name such as "hf-hub:..." from each worker.
    if ":" in name or not timm.is_model(name):
        raise InputError(f"model.backbone: timm has no {name!r}. {suggestion(name, timm.list_models())[:200]}")
    weights = _read_weights(pretrained) if pretrained else None
    source = None if weights is None else {"state_dict": dict(weights)}
    try:
        backbone = timm.create_model(
            name,
            pretrained=bool(source),
            pretrained_cfg_overlay=source,
            in_chans=1,
            features_only=True,
            out_indices=(-2, -1),
        )
    except (RuntimeError, KeyError) as error:
        cause = " ".join(str(error).split())[:300]
        if source:
            raise InputError(
                f"model.weights do not fit {name}: {cause}... Give that backbone's own weights."
            ) from error
        raise InputError(f"model.backbone: {name} gives no feature maps ({cause}). Try resnet50.") from error
    if hasattr(getattr(backbone, "model", backbone), "patch_embed"):
        raise InputError(f"model.backbone: {name} is a transformer. Choose a convolutional network.")
    # timm loads some families leniently, which would make the wrong file a random start.
    if weights is not None and not _were_loaded(weights, backbone):
        raise InputError(f"model.weights do not fit {name}: its layers have other names. Give timm's weights for it.")
    return backbone


def _were_loaded(weights: dict[str, Tensor], backbone: nn.Module) -> bool:
    """Whether every kernel came from the file, but the first, which is summed over colours. Names may differ."""
    given = {tuple(each.flatten()[:8].tolist()) for each in weights.values()}
    _, *kernels = (each for each in backbone.parameters() if each.ndim == 4)
    return all(tuple(each.flatten()[:8].tolist()) in given for each in kernels)


def _read_weights(file: Location) -> dict[str, Tensor]:
    data = file.read_bytes()
    try:
        if data[8:9] == b"{":
            return safetensors.torch.load(data)
        saved = torch.load(BytesIO(data), map_location="cpu", weights_only=True)
        return timm.models.clean_state_dict(saved.get("state_dict", saved))
    except (safetensors.SafetensorError, UnpicklingError, RuntimeError, EOFError, AttributeError) as error:
        raise InputError(
            "model.weights is damaged, or holds more than tensors. Give a safetensors file or a PyTorch state dict."
        ) from error
