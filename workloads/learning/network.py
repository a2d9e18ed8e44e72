"""A backbone with a 1 x 1 convolution on top, so one forward pass gives scores, maps and an embedding."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from workloads.errors import Damaged
from workloads.learning.backbone import build_backbone
from workloads.learning.crops import render
from workloads.learning.recipe import ModelSettings
from workloads.storage import Location

SHARPNESS = 0.5  # of log-sum-exp pooling: near 0 it is the average, when large the maximum
SHADING_CELLS = 32  # to a side, so that shading means the same at any image size
SHADING_REMOVED = 0.7  # the rest is left, since an effusion is broad too
CONTRAST_GAIN = 2.5  # restores about the spread of ImageNet's inputs
GUIDANCE = 2.0  # how strongly the maps of drawn findings shape the others
DRAWN = "drawn"  # in a weights file, if any finding's map was taught by drawn lesions: which


class Output(NamedTuple):
    logits: Tensor  # images x findings
    maps: Tensor  # images x findings x side x side
    embeddings: Tensor  # images x channels


class Network(nn.Module):
    def __init__(self, settings: ModelSettings, findings: int, pretrained: Location | None = None) -> None:
        super().__init__()
        self.settings = settings
        self.backbone, self.description = build_backbone(settings, pretrained)
        self.backbone.requires_grad_(not settings.freeze)
        channels = self.description.channels
        self.head = _scorer(channels[-1], findings, spread=0.01)
        # Without a finer stage, each of the last cells scores its own four quarters.
        fine = findings if self.description.is_pyramid else 4 * findings
        self.fine_head = _scorer(channels[0], fine, spread=0) if settings.fine_map else None
        self.drawn: Tensor | None
        self.register_buffer(DRAWN, None, persistent=False)
        self.to(memory_format=torch.channels_last)

    def render(self, pixels: Tensor, crops: Tensor | None = None, side: int | None = None) -> Tensor:
        """Stored pixels as this network's input, at a side that it can take."""
        valid = self.description.side(side or pixels.shape[-1])
        return render(pixels, crops, valid, self.settings.normalisation)

    def forward(self, given: Tensor | list[Tensor]) -> Output:
        """From images, or from their `features`."""
        return self.read_out(given if isinstance(given, list) else self.features(given))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.settings.freeze:
            self.backbone.eval()
        return self

    def features(self, images: Tensor) -> list[Tensor]:
        if self.settings.local_contrast:
            images = (images - SHADING_REMOVED * _shading(images)) * CONTRAST_GAIN
        if self.description.gain != 1:
            images = images * self.description.gain
        found = self.description.features(self.backbone, images.contiguous(memory_format=torch.channels_last))
        found = found if self.fine_head else found[-1:]
        return [each.half() for each in found] if self.settings.freeze else found  # as they are cached

    def read_out(self, features: Sequence[Tensor]) -> Output:
        # The head is tiny, and half precision would tie the scores of different images.
        with torch.autocast(features[0].device.type, enabled=False):
            last = features[-1].float()
            maps = self.head(last)
            if self.fine_head is not None:
                fine = self.fine_head(features[0].float())
                fine = fine if self.description.is_pyramid else functional.pixel_shuffle(fine, 2)
                maps = fine + functional.interpolate(maps, fine.shape[-2:], mode="bilinear")
            shown = maps if self.training or self.drawn is None else guided(maps, self.drawn)
            return Output(self._pool(maps.flatten(2)), shown, last.mean((2, 3)))

    def _pool(self, cells: Tensor) -> Tensor:
        if self.settings.pooling == "average":
            return cells.mean(2)
        return ((SHARPNESS * cells).logsumexp(2) - math.log(cells.shape[2])) / SHARPNESS

    def set_checkpointing(self, enable: bool) -> None:
        """Activation checkpointing, for the backbones that have it, which are nearly all."""
        with suppress(AttributeError, AssertionError):
            self.backbone.set_grad_checkpointing(enable)  # type: ignore[operator]

    def load(self, tensors: Mapping[str, Tensor]) -> Self:
        self.load_state_dict({name: each for name, each in tensors.items() if name != DRAWN})
        self.drawn = tensors.get(DRAWN)
        return self

    def tensors(self) -> dict[str, Tensor]:
        """The reverse of `load`."""
        return self.state_dict() | ({} if self.drawn is None else {DRAWN: self.drawn})

    def note_drawn(self, drawn: Sequence[bool]) -> None:
        """These findings' maps are taught by drawn lesions, as are those that were before."""
        if any(drawn):
            now = torch.tensor(drawn, dtype=torch.float32, device=self.head.weight.device)
            self.drawn = now if self.drawn is None else now.maximum(self.drawn)

    @torch.no_grad()
    def take_heads(self, parent: Location, theirs: Sequence[str], own: Sequence[str]) -> None:
        """Those of the findings that the parent also has. Of an ensemble, the first member's."""
        given = {key.removeprefix("members.0."): each for key, each in read_tensors(parent).items()}
        self.drawn = torch.zeros(len(own)) if DRAWN in given else None
        for key, tensor in self.tensors().items():
            if not key.startswith("backbone.") and key in given:
                for finding in set(own) & set(theirs):
                    tensor.chunk(len(own))[own.index(finding)].copy_(
                        given[key].chunk(len(theirs))[theirs.index(finding)]
                    )


class Ensemble(nn.Module):
    """The networks of several folds as one, with the mean of their logits and maps."""

    def __init__(self, members: Sequence[Network]) -> None:
        super().__init__()
        self.members, self.render = nn.ModuleList(members), members[0].render
        self.shared = members[0].features if members[0].settings.freeze else None  # then all have one backbone

    def forward(self, images: Tensor) -> Output:
        given = self.shared(images) if self.shared else images
        outputs = [member(given) for member in self.members]
        return Output(*(torch.stack(each).mean(0) for each in zip(*outputs, strict=True)))


def load_network(settings: ModelSettings, findings: int, file: Location) -> Network | Ensemble:
    tensors = read_tensors(file)
    members = defaultdict[int, dict[str, Tensor]](dict)
    for key in (key for key in tensors if key.startswith("members.")):
        _, number, name = key.split(".", 2)
        members[int(number)][name] = tensors[key]
    networks = [Network(settings, findings).load(each) for each in [members[i] for i in sorted(members)] or [tensors]]
    return Ensemble(networks) if members else networks[0]


def guided(maps: Tensor, drawn: Tensor) -> Tensor:
    """The maps of findings without drawn lesions, sharpened by the others'. The scores do not change.

    Labels alone teach a vague blob, while drawn lesions teach what any lesion looks like. Each drawn finding's map is
    added as far as it correlates with the vague one, so an enlarged heart is not pulled towards a nodule.
    """
    centred = maps.flatten(2) - maps.flatten(2).mean(2, keepdim=True)
    unit = functional.normalize(centred, dim=2)
    agreement = (unit @ unit.transpose(1, 2)).clamp_min(0) * (1 - drawn)[:, None] * drawn
    return maps + GUIDANCE * (agreement @ centred).view_as(maps)


def read_tensors(file: Location) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(file.read_bytes())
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
