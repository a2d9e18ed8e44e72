"""Any backbone, and its weights under anybody's names. The makers' own networks are the oracles."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from sklearn.metrics import roc_auc_score

from tests.workloads.learning.made import ALONE, plan
from tests.workloads.learning.test_network import network
from workloads.cohort.case import label_matrix
from workloads.errors import InputError, Stopped
from workloads.learning.defaults import is_transformer
from workloads.learning.learner import Learner
from workloads.learning.loop import train_stage
from workloads.learning.network import load_network
from workloads.learning.scoring import score

VIT = {"backbone": "test_vit", "fine_map": True}


@pytest.mark.parametrize(
    ("backbone", "size", "cells"),
    [
        ("test_vit", 80, 10),
        ("vit_small_patch14_reg4_dinov2", 64, 8),
        ("swin_tiny_patch4_window7_224", 64, 4),
        ("pvt_v2_b0", 64, 4),
        ("test_convnext", 64, 4),
    ],
)
def test_each_kind_gives_maps_at_its_own_size_and_for_patches(backbone, size, cells):
    net = network(backbone=backbone, image_size=size, fine_map=True)
    pixels, crops = torch.randint(4096, (2, size, size)), torch.tensor([[0.5, 0.5, 0.5, 0, 1, 3.5, 0]] * 2)
    assert net(net.render(pixels)).maps.shape == (2, 3, cells, cells)
    assert net(net.render(pixels, crops, size // 2)).logits.isfinite().all()


def test_a_network_of_one_size_names_it():
    with pytest.raises(InputError, match=r"model\.image_size=224"):
        network(backbone="coatnet_nano_rw_224", image_size=64)


def test_no_convolutional_family_is_taken_for_a_transformer():
    names = timm.list_models(
        module=["resnet", "efficientnet", "convnext", "densenet", "regnet", "maxxvit", "mobilevit"]
    )
    assert not [name for name in names if is_transformer(name)]


def test_a_transformer_s_maps_lie_where_its_tokens_do():
    net, images = network(backbone="test_vit", image_size=64), torch.zeros(2, 1, 64, 64)
    images[1, 0, :16, 48:] = 3 * torch.randn(16, 16)
    (features,) = net.features(images)
    assert (features[1] - features[0]).norm(dim=0).argmax() == 3


def test_torchvision_s_transformer_gives_the_same_tokens(tmp_path):
    theirs = torchvision.models.VisionTransformer(64, 16, num_layers=6, num_heads=2, hidden_dim=64, mlp_dim=192).eval()
    weights = theirs.state_dict()
    torch.save(weights, tmp_path / "weights")
    ours, grey, tokens = (
        network(tmp_path / "weights", backbone="test_vit", image_size=64),
        torch.randn(1, 1, 64, 64),
        [],
    )
    theirs.encoder.register_forward_hook(lambda module, given, found: tokens.append(found))
    theirs(grey.expand(1, 3, 64, 64) * ours.description.gain)
    assert torch.allclose(ours.features(grey)[0].flatten(2).mT, tokens[0][:, 1:], atol=1e-4)


@pytest.mark.parametrize(
    ("backbone", "change", "fault"),
    [
        ("test_vit", lambda weights: weights.pop("blocks.2.norm1.bias"), "blocks.2.norm1.bias, are not in the file"),
        ("test_vit", lambda weights: weights.update({"blocks.6.norm1.bias": torch.ones(64)}), "have no place"),
        ("test_efficientnet", lambda w: w.update({"blocks.9.0.conv_dw.weight": torch.rand(8, 8, 3, 3)}), "no place"),
    ],
)
def test_every_tensor_is_accounted_for(tmp_path, backbone, change, fault):
    change(weights := timm.create_model(backbone).state_dict())
    safetensors.torch.save_file(weights, tmp_path / "weights")
    with pytest.raises(InputError, match=fault):
        network(tmp_path / "weights", backbone=backbone, image_size=64)


def test_rad_dino_s_preprocessing_is_min_max():
    net, pixels = network(normalisation=(0.5307, 0.2583)), torch.tensor([[[100, 300], [500, 900]]])
    expected = (torch.tensor([0, 0.25, 0.5, 1]) - 0.5307) / 0.2583
    assert torch.allclose(net.render(pixels).flatten(), expected)


def test_a_transformer_learns_in_both_stages_and_resumes_to_the_same_weights(cohort, tmp_path):
    straight, stopped = (plan(cohort, tmp_path / name, epochs=5, rate=1e-3, model=VIT) for name in "ab")
    for stage in straight:
        train_stage(stage, cohort, ALONE)
    for stage in stopped:
        with pytest.raises(Stopped):
            train_stage(stage, cohort, ALONE, lambda progress: progress.step > 3)
        train_stage(stage, cohort, ALONE)
    assert stopped[-1].weights.read_bytes() == straight[-1].weights.read_bytes()
    test = [case for case in cohort.cases if case.split == "test"]
    logits = score(load_network(straight[-1].model, 3, straight[-1].weights), cohort, test, ALONE).logits
    assert roc_auc_score(label_matrix(test)[:, :2], logits[:, :2]) > 0.8


@pytest.mark.parametrize("model", [{}, VIT])
def test_fine_tuning_keeps_the_backbone_and_each_head_by_name(cohort, tmp_path, model):
    (stage,) = plan(cohort, tmp_path, epochs=1, curriculum=False, model=model)
    train_stage(stage, cohort, ALONE)
    child = replace(stage, pretrained=stage.weights, parent_findings=cohort.findings)
    images, findings = torch.randn(2, 1, 64, 64), ["striped", "new", "bright", "other"]
    networks = load_network(stage.model, 3, stage.weights), Learner(child, findings, ALONE, 1).network
    for each in networks:
        each.drawn = None  # each head's own map: the child lacks a finding that sharpens the parent's
    before, after = (each.eval()(images).maps.detach() for each in networks)
    assert np.allclose(after[:, [0, 2]], before[:, [2, 0]], atol=1e-5)
    larger = replace(child, model=child.model.model_copy(update={"image_size": 96}))
    assert Learner(larger, findings, ALONE, 1).network(torch.randn(2, 1, 96, 96)).logits.shape == (2, 4)
