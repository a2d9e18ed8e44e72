"""Real weights under two makers' names must give one network. These tests download about 400 MB."""

import pytest
import torch
from huggingface_hub import hf_hub_download

from tests.workloads.learning.test_network import network

pytestmark = pytest.mark.slow


def fetched(repository):
    try:
        return hf_hub_download(repository, "model.safetensors")
    except OSError as error:
        pytest.skip(f"cannot fetch {repository}: {type(error).__name__}")


@pytest.mark.parametrize(
    ("backbone", "in_timm", "in_transformers"),
    [
        ("vit_small_patch14_dinov2", "timm/vit_small_patch14_dinov2.lvd142m", "facebook/dinov2-small"),
        ("resnet50", "timm/resnet50.a1_in1k", "microsoft/resnet-50"),
    ],
)
def test_transformers_names_give_timm_s_network(backbone, in_timm, in_transformers):
    first, second = (network(fetched(each), backbone=backbone, image_size=112) for each in (in_timm, in_transformers))
    images = torch.randn(1, 1, 112, 112)
    assert torch.allclose(first(images).embeddings, second(images).embeddings, atol=1e-5)
