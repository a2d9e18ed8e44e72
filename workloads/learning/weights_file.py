"""A file of a backbone's first weights, under the names of timm, DINOv2, transformers, torchvision or this project.

Guarantee: each of the backbone's tensors comes from the file, and only a classifier's are left over.
"""

import re
import sys
from collections.abc import Collection
from io import BytesIO
from pickle import UnpicklingError
from typing import Any

import safetensors.torch
import timm
import torch
from timm.models import adapt_input_conv, clean_state_dict
from torch import Tensor, nn

from workloads.errors import InputError
from workloads.storage import Location

Weights = dict[str, Tensor]

# Each table is known by a name that only its files hold. timm itself converts DINOv2's names.
RENAMES: dict[str, dict[str, Any]] = {
    r"embeddings\.cls_token$": {  # transformers' ViT and DINOv2
        r"^(vit|dinov2\w*)\.": "",
        r"^embeddings\.position_embeddings": "pos_embed",
        r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
        r"^embeddings\.": "",
        r"^encoder\.layer": "blocks",
        r"attention\.attention": "attn",
        r"attention\.output\.dense": "attn.proj",
        r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
        r"layernorm_before": "norm1",
        r"layernorm_after": "norm2",
        r"intermediate\.dense|mlp\.weights_in": "mlp.fc1",
        r"output\.dense|mlp\.weights_out": "mlp.fc2",
        r"^layernorm": "norm",
    },
    r"embedder\.embedder\.convolution": {  # transformers' ResNet
        r"^resnet\.": "",
        r"^embedder\.embedder": "layer.0",
        r"^encoder\.stages\.(\d)\.layers": lambda found: f"layer{int(found[1]) + 1}",
        r"layer\.(\d)\.convolution": lambda found: f"conv{int(found[1]) + 1}",
        r"layer\.(\d)\.normalization": lambda found: f"bn{int(found[1]) + 1}",
        r"shortcut\.convolution": "downsample.0",
        r"shortcut\.normalization": "downsample.1",
        r"^classifier\.1": "fc",
    },
    r"^class_token$": {  # torchvision's ViT. Its ResNets and DenseNets have timm's names.
        r"^class_token": "cls_token",
        r"^conv_proj": "patch_embed.proj",
        r"^encoder\.pos_embedding": "pos_embed",
        r"^encoder\.layers\.encoder_layer_": "blocks.",
        r"ln_(\d)": r"norm\1",
        r"self_attention\.in_proj_": "attn.qkv.",
        r"self_attention\.out_proj": "attn.proj",
        r"mlp\.(0|linear_1)": "mlp.fc1",
        r"mlp\.(3|linear_2)": "mlp.fc2",
        r"^encoder\.ln": "norm",
    },
}
CLASSIFIER = re.compile(r"(aux_?)?(head|classif|fc|last_linear|pooler|pre_logits|conv_head|final_conv|AuxLogits)", re.I)
OWN = "backbone."


def read(file: Location) -> Weights:
    data = file.read_bytes()
    try:
        if data[8:9] == b"{":
            weights = safetensors.torch.load(data)
        else:
            saved = torch.load(BytesIO(data), map_location="cpu", weights_only=True)
            weights = clean_state_dict(saved.get("state_dict", saved.get("model", saved)))
    except (safetensors.SafetensorError, UnpicklingError, RuntimeError, EOFError, AttributeError) as error:
        raise InputError(
            "model.weights is damaged, or holds more than tensors. Give a safetensors file or a PyTorch state dict."
        ) from error
    if not weights or not all(isinstance(each, Tensor) for each in weights.values()):
        raise InputError("model.weights holds no plain state dict. Save the backbone's `state_dict()` by itself.")
    return _renamed(weights)


def load_whole(backbone: Any, name: str, weights: Weights) -> None:
    """The family's own filter converts its makers' names, and resamples the position embedding to this size."""
    weights = _own_backbone(weights) or weights
    convert = getattr(sys.modules[type(backbone).__module__], "checkpoint_filter_fn", lambda weights, model: weights)
    try:
        weights = convert(dict(weights), backbone)
        first = backbone.pretrained_cfg["first_conv"]
        for key in {f"{layer}.weight" for layer in ([first] if isinstance(first, str) else first)} & weights.keys():
            weights[key] = adapt_input_conv(1, weights[key])
        wanted = backbone.state_dict()
        kept = {key: each for key, each in weights.items() if key in wanted or not CLASSIFIER.match(key)}
        missing, spare = backbone.load_state_dict(kept, strict=False)
    except (RuntimeError, KeyError, AssertionError) as error:
        raise _misfit(name, " ".join(str(error).split())[:300]) from error
    _account(name, missing, spare)


def load_pyramid(blank: nn.Module, name: str, weights: Weights, options: dict[str, Any]) -> nn.Module:
    """timm renames a network's layers when it takes the classifier off, so it must do the loading."""
    try:
        if own := _own_backbone(weights):
            blank.load_state_dict(own)
            return blank
        backbone = timm.create_model(name, True, pretrained_cfg_overlay={"state_dict": dict(weights)}, **options)
    except (RuntimeError, KeyError) as error:
        raise _misfit(name, " ".join(str(error).split())[:300]) from error
    # It loads some families leniently. So kernels are matched by value, but the first, which is summed over colours.
    given, held = (
        {tuple(each.flatten()[:8].tolist()): key for key, each in tensors.items() if each.ndim == 4}
        for tensors in (weights, dict(backbone.named_parameters()))
    )
    missing = [key for values, key in list(held.items())[1:] if values not in given]
    unused = [key for values, key in given.items() if values not in held and weights[key].shape[1] not in (1, 3)]
    _account(name, missing, [key for key in unused if _is_of_a_later_block(key, given.values(), unused)])
    return backbone


def _is_of_a_later_block(key: str, given: Collection[str], unused: Collection[str]) -> bool:
    """Unlike the layers after the last stage, it belongs to a numbered series that is otherwise in use."""
    series = re.sub(r"\d+", "#", key)
    return not CLASSIFIER.match(key) and any(re.sub(r"\d+", "#", k) == series and k not in unused for k in given)


def _own_backbone(weights: Weights) -> Weights:
    """Empty unless the file is one of this project's models."""
    return {key.removeprefix(OWN): each for key, each in weights.items() if key.startswith(OWN)}


def _renamed(weights: Weights) -> Weights:
    for sign, renames in RENAMES.items():
        if any(re.search(sign, key) for key in weights):
            for old, new in renames.items():
                weights = {re.sub(old, new, key): each for key, each in weights.items()}
    for query in [key for key in weights if re.fullmatch(r"blocks\.\d+\.attn\.query\.\w+", key)]:
        parts = [weights.pop(query.replace("query", part)) for part in ("query", "key", "value")]
        weights[query.replace("query", "qkv")] = torch.cat(parts)
    return {
        key.removeprefix("members.0."): each for key, each in weights.items() if not re.match(r"members\.[1-9]", key)
    }


def _account(name: str, missing: Collection[str], spare: Collection[str]) -> None:
    for keys, fault in (missing, "are not in the file"), (spare, "in the file have no place in it"):
        if keys:
            raise _misfit(name, f"{len(keys)} tensors, such as {min(keys)}, {fault}")


def _misfit(name: str, cause: str) -> InputError:
    return InputError(f"model.weights do not fit {name}: {cause}. Give that backbone's own weights.")
