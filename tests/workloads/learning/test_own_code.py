import math
import pickle

import pytest
import torch
from torchvision.ops import sigmoid_focal_loss

from tests.workloads.learning.made import ALONE, plan
from workloads.errors import InputError
from workloads.learning.loop import train_stage
from workloads.learning.loss import asymmetric, focal
from workloads.learning.own_code import OwnFunction

SOURCE = """
import torch
def loss(logits, labels):
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
def mean(logits, labels):
    return loss(logits, labels).mean()
def noise(images, masks):
    return images + 0.1 * torch.randn_like(images), masks
def only_images(images, masks):
    return images
"""


@pytest.fixture
def mine(tmp_path):
    (file := tmp_path / "mine.py").write_text(SOURCE)
    return file


def trained(cohort, folder, **settings):
    (stage,) = plan(cohort, folder, epochs=1, curriculum=False, **settings)
    train_stage(pickle.loads(pickle.dumps(stage)), cohort, ALONE)
    return stage


def test_focal_loss_is_torchvision_s():
    logits, labels = 4 * torch.randn(50, 3), torch.randint(2, (50, 3)).float()
    assert torch.allclose(focal(logits, labels), sigmoid_focal_loss(logits, labels, alpha=-1), atol=1e-6)


def test_asymmetric_loss_follows_its_paper_and_is_finite_at_the_extremes():
    logits = torch.tensor([0.0, 0.0, -4.0, 200.0, -200.0], requires_grad=True)
    found = asymmetric(logits, torch.tensor([1.0, 0, 0, 0, 1]))
    expected = [math.log(2), -(0.45**4) * math.log(0.55), 0, -(0.95**4) * math.log(0.05), 200]
    assert found.tolist() == pytest.approx(expected, rel=1e-4)
    assert torch.autograd.grad(found.sum(), logits)[0].isfinite().all()


def test_an_own_loss_gets_the_study_s_weights_and_an_own_augmentation_is_applied(cohort, tmp_path, mine):
    settings = {}, {"loss": {"function": f"{mine}:loss"}}, {"augmentation": f"{mine}:noise"}
    usual, own, noisy = (trained(cohort, tmp_path, **each).history().epochs[0].loss for each in settings)
    assert own == pytest.approx(usual, rel=1e-3)
    assert noisy != pytest.approx(usual, rel=1e-4)


def test_the_source_is_in_the_key_and_its_place_is_not(cohort, tmp_path, mine):
    (tmp_path / "copy.py").write_text(SOURCE.replace("\n", "\r\n"), "utf-8-sig")
    (tmp_path / "edited.py").write_text(SOURCE.replace("0.1", "0.2"))
    names = [f"{tmp_path}/{name}.py:noise" for name in ("mine", "copy", "edited")]
    first, copy, edited = (plan(cohort, tmp_path, augmentation=name)[0].folder for name in names)
    assert first == copy != edited != plan(cohort, tmp_path)[0].folder


@pytest.mark.parametrize(
    ("key", "name", "fault"),
    [
        ("loss", "mean", "reduction='none'"),
        ("loss", "absent", "mine:absent failed"),
        ("", "only_images", "images, masks"),
    ],
)
def test_a_function_that_does_not_fit_is_named(cohort, tmp_path, mine, key, name, fault):
    settings = {"loss": {"function": f"{mine}:{name}"}} if key else {"augmentation": f"{mine}:{name}"}
    with pytest.raises(InputError, match=fault):
        trained(cohort, tmp_path, **settings)


def test_an_installed_module_is_found_and_a_missing_one_is_named():
    assert OwnFunction.find("torchvision.ops:sigmoid_focal_loss").load()(torch.zeros(1), torch.ones(1)) > 0
    with pytest.raises(ValueError, match="no installed module"):
        OwnFunction.find("absent.module:loss")
