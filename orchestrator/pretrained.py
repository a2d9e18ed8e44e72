"""A backbone's first weights, fetched once and kept in the storage, where every node can read them."""

import hashlib
import json
import logging
from contextlib import suppress
from http.client import responses

from orchestrator.study import Study, parent_of
from workloads.errors import CxrError, Damaged, InputError, suggestion
from workloads.learning.defaults import NAMED_WEIGHTS
from workloads.learning.recipe import BY_NAME, ModelSettings
from workloads.storage import Location

log = logging.getLogger(__name__)

# The original ImageNet weights, which the paper and the recipes start from; timm's default for these is another set.
TORCHVISION = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
# A repository's main branch can change. One that is not listed is fetched from there, once for each storage.
REVISIONS = {
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet34.tv_in1k": "1b7b21cca82ff974d341713f777bf740c2db38c4",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "timm/convnext_tiny.fb_in22k_ft_in1k": "bc48a87f119bae1b06418f5340bfa97ef75d4609",
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
}
HUB_SECONDS = 15


def pretrained_weights(model: ModelSettings, storage: Location) -> Location | None:
    """A copy of the weights, named for its content. None only where the study asks for a random start."""
    if (source := find_weights(model, storage)) is None:
        return None
    copy = keep_weights(_read(source), storage)
    if model.weights in BY_NAME:
        _pointer(model, storage).write_json(copy.name)
    return copy


def first_weights(study: Study) -> Location | None:
    return parent.weights if (parent := parent_of(study)) else find_weights(study.model, study.storage)


def find_weights(model: ModelSettings, storage: Location) -> Location | None:
    """Where they can be read: the user's file, the storage's copy, or the hub's cache. The storage is not written."""
    if model.weights == "none":
        return None
    if model.weights not in BY_NAME:
        if not (file := Location(model.weights)).exists():
            raise InputError(f"model.weights: {file} does not exist. Give `imagenet`, `none` or a weights file.")
        return file
    with suppress(FileNotFoundError, Damaged):
        if _is_sound(copy := storage / "weights" / _pointer(model, storage).read_json()):
            return copy
    if named := NAMED_WEIGHTS.get(model.weights):
        return _download(named.repository, named.file, f" The study then needs model: {json.dumps(named.model)}")
    return _download(_repository(model.backbone), "model.safetensors")


def keep_weights(data: bytes, storage: Location) -> Location:
    if not _is_sound(copy := storage / "weights" / _name(data)):
        copy.write_bytes(data)
    return copy


def _name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _is_sound(copy: Location) -> bool:
    return copy.exists() and _name(copy.read_bytes()) == copy.name


def _pointer(model: ModelSettings, storage: Location) -> Location:
    name = model.weights if model.weights in NAMED_WEIGHTS else model.backbone
    return storage / "weights" / f"{name.replace('/', '_')}.json"


def _read(file: Location) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(
            f"model.weights: cannot read {file}: {error.strerror or error}. Give `imagenet`, `none` or a weights file."
        ) from error


def _download(repository: str, name: str, advice: str = "") -> Location:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    revision = REVISIONS.get(repository, "main")
    if isinstance(cached := try_to_load_from_cache(repository, name, revision=revision), str):
        return Location.of(cached)
    url = hf_hub_url(repository, name, revision=revision)
    try:
        # The download would retry for minutes where a firewall drops its packets.
        commit = get_hf_file_metadata(url, timeout=HUB_SECONDS).commit_hash
        log.info("Fetching %s, revision %s, from the model hub.", repository, commit)
        return Location.of(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the hub's client lets through the errors of whichever HTTP library it uses
        raise CxrError(
            f"Cannot fetch the weights {repository} ({_cause(error)}). On a machine that can, "
            f"download {url}, and set model.weights to that file.{advice}"
        ) from error


def _cause(error: BaseException) -> str:
    """The HTTP status tells a proxy's refusal from a missing file or a rate limit."""
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return f"HTTP {status} {responses.get(status, '')}".strip()
    return _cause(error.__cause__) if error.__cause__ else type(error).__name__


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
