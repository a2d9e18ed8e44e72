import pickle
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch

from workloads.errors import InputError
from workloads.learning.network import Network, guided
from workloads.learning.recipe import ModelSettings
from workloads.storage import Location


def network(weights=None, **changes):
    settings = {"backbone": "test_resnet", "pooling": "average", "fine_map": False} | changes
    return Network(ModelSettings(**settings), 3, weights and Location.of(weights)).eval()


def test_the_map_is_grad_cam_under_average_pooling():
    net, kept = network(), []
    net.backbone.register_forward_hook(lambda module, images, features: kept.append(features[-1]))
    logits, maps, _ = net(torch.randn(2, 1, 96, 96))
    for finding in range(3):
        (gradient,) = torch.autograd.grad(logits[:, finding].sum(), kept, retain_graph=True)
        grad_cam = (gradient.sum((2, 3), keepdim=True) * kept[0]).sum(1)
        assert grad_cam.std() > 0
        assert torch.allclose(maps[:, finding] - net.head.bias[finding], grad_cam, atol=1e-6)


def test_the_fine_map_has_twice_the_side_and_pools_between_mean_and_peak():
    logits, maps, _ = network(pooling="log-sum-exp", fine_map=True)(torch.randn(2, 1, 96, 96))
    assert maps.shape == (2, 3, 6, 6)
    assert (maps.mean((2, 3)) - 1e-5 <= logits).all()
    assert (logits <= maps.amax((2, 3)) + 1e-5).all()


@pytest.mark.parametrize("side", [16, 112, 256])
def test_local_contrast_damps_broad_shading_and_keeps_a_small_spot(side):
    net, seen = network(local_contrast=True), []
    net.backbone.register_forward_pre_hook(lambda module, images: seen.append(images[0]))
    images = torch.zeros(2, 1, side, side)
    images[0], images[1, 0, side // 2, side // 2] = 1, 1
    net(images)
    assert torch.allclose(seen[0][0], torch.tensor(0.75))  # at the edges too
    assert 2.3 < seen[0][1].max() < 2.5


@pytest.mark.parametrize("save", [safetensors.torch.save_file, torch.save])
def test_colour_weights_see_one_channel_as_they_would_a_grey_picture(tmp_path, save):
    colour, grey = timm.create_model("test_resnet").eval(), torch.randn(1, 1, 64, 64)
    save(colour.state_dict(), tmp_path / "weights")
    expected = colour.forward_features(grey.expand(1, 3, 64, 64)).mean((2, 3))
    assert torch.allclose(network(tmp_path / "weights")(grey).embeddings, expected, atol=1e-5)


def test_another_networks_weights_are_an_error_and_not_a_random_start(tmp_path):
    safetensors.torch.save_file(timm.create_model("test_efficientnet").state_dict(), tmp_path / "weights")
    with pytest.raises(InputError, match="do not fit test_resnet"):
        network(tmp_path / "weights")


def test_a_family_that_timm_loads_leniently_is_checked_too(tmp_path):
    weights = timm.create_model("test_efficientnet").state_dict()
    safetensors.torch.save_file(weights, tmp_path / "own")
    safetensors.torch.save_file({f"features.{name}": each for name, each in weights.items()}, tmp_path / "other")
    assert network(tmp_path / "own", backbone="test_efficientnet")(torch.randn(1, 1, 64, 64)).logits.shape == (1, 3)
    with pytest.raises(InputError, match="do not fit"):
        network(tmp_path / "other", backbone="test_efficientnet")


def test_a_weights_file_runs_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "weights").write_bytes(pickle.dumps(Touch(), 2))
    with pytest.raises(InputError, match="more than tensors"):
        network(tmp_path / "weights")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("name", "message"), [("resnet5o", "Did you mean"), ("hf-hub:timm/resnet18", "timm has no")])
def test_an_unfit_backbone_is_named(name, message):
    with pytest.raises(InputError, match=message):
        network(backbone=name)


def test_a_vague_map_moves_to_the_lesion_that_a_drawn_map_finds_in_it_and_an_unrelated_one_stays():
    steps = torch.arange(16.0)

    def blob(x, y, width):
        return torch.exp(-((steps - x) ** 2 + (steps[:, None] - y) ** 2) / width**2)

    maps = torch.stack([6 * blob(4, 5, 1.5), blob(7, 6, 5), blob(13, 13, 2)])[None]
    shown = guided(maps, torch.tensor([1.0, 0, 0]))
    assert divmod(int(shown[0, 1].argmax()), 16) == (5, 4)
    assert torch.equal(shown[0, ::2], maps[0, ::2])
