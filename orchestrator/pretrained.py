"""A backbone's first weights, fetched once and kept in the storage, where every node can read them."""

import hashlib
import logging
from pathlib import Path

from workloads.errors import CxrError, InputError, suggestion
from workloads.learning.recipe import ModelSettings
from workloads.storage import Location

log = logging.getLogger(__name__)

# The original ImageNet weights, which the paper and the recipes start from; timm's default for these is another set.
TORCHVISION = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
HUB_SECONDS = 15


def pretrained_weights(model: ModelSettings, storage: Location) -> Location | None:
    """A copy of the weights, named for its content. None only where the study asks for a random start."""
    if model.weights == "none":
        return None
    if model.weights != "imagenet":
        return keep_weights(_read(Location(model.weights)), storage)
    pointer = storage / "weights" / f"{model.backbone.replace('/', '_')}.json"
    if not pointer.exists() or not (pointer.parent / pointer.read_json()).exists():
        pointer.write_json(keep_weights(_download(model.backbone), storage).name)
    return pointer.parent / pointer.read_json()


def keep_weights(data: bytes, storage: Location) -> Location:
    copy = storage / "weights" / hashlib.sha256(data).hexdigest()[:16]
    if not copy.exists():
        copy.write_bytes(data)
    return copy


def _read(file: Location) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(
            f"model.weights: cannot read {file}: {error.strerror or error}. Give `imagenet`, `none` or a weights file."
        ) from error


def _download(backbone: str) -> bytes:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    repository, name = _repository(backbone), "model.safetensors"
    if isinstance(cached := try_to_load_from_cache(repository, name), str):
        return Path(cached).read_bytes()
    log.info("Fetching %s from huggingface.co.", repository)
    try:
        # The download would retry for minutes where a firewall drops its packets.
        get_hf_file_metadata(hf_hub_url(repository, name), timeout=HUB_SECONDS)
        return Path(hf_hub_download(repository, name)).read_bytes()
    except Exception as error:  # the hub's client lets through the errors of whichever HTTP library it uses
        raise CxrError(
            f"Cannot fetch the ImageNet weights {repository} ({type(error).__name__}). On a machine that can, "
            f"download https://huggingface.co/{repository}/resolve/main/{name}, and set model.weights to that file."
        ) from error


def _repository(backbone: str) -> str:
    if backbone in TORCHVISION:
        return f"timm/{backbone}.tv_in1k"
    import timm

    known = [*timm.list_models(pretrained=True), *timm.list_models()]
    if backbone not in known:
        raise InputError(f"model.backbone: timm has no {backbone!r}. {suggestion(backbone, known)[:200]}")
    if not (repository := getattr(timm.get_pretrained_cfg(backbone), "hf_hub_id", None)):
        raise InputError(f"model.weights: timm has no ImageNet weights for {backbone}. Give a file, or `none`.")
    return repository
