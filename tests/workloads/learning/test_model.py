import shutil
from dataclasses import replace

import pytest

from tests.models import random_model
from workloads.errors import InputError
from workloads.learning.model import FILES, SavedModel
from workloads.storage import Location


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("run") / "model")


@pytest.fixture
def copy(model, tmp_path):
    return Location.of(shutil.copytree(model.folder.uri, tmp_path / "elsewhere"))


def test_a_copied_folder_is_the_same_model(model, copy):
    opened = SavedModel.open(copy)
    assert opened == replace(model, folder=copy)
    assert (opened.fingerprint(), opened.seen()) == (model.fingerprint(), {"seen-1"})


def test_a_runs_folder_stands_for_its_model(model):
    assert SavedModel.open(model.folder.parent) == model


def test_the_fingerprint_follows_weights_and_thresholds(model, copy):
    points = model.operating_points
    stricter = replace(model, operating_points=replace(points, abnormal=replace(points.abnormal, threshold=0.9)))
    retrained = replace(model, folder=copy)
    retrained.weights.write_bytes(model.weights.read_bytes()[:-1] + b"\x7f")
    assert len({each.fingerprint() for each in (model, stricter, retrained)}) == 3


@pytest.mark.parametrize("name", FILES)
def test_a_missing_file_is_named(copy, name):
    (copy / name).delete()
    with pytest.raises(InputError, match=f"has no {name}"):
        SavedModel.open(copy)


@pytest.mark.parametrize(
    ("text", "fault"), [(b"{", "damaged"), (b"[]", "damaged"), (b'{"format_version": 99}', "newer")]
)
def test_a_description_that_cannot_be_read_is_refused(copy, text, fault):
    (copy / "model.json").write_bytes(text)
    with pytest.raises(InputError, match=fault):
        SavedModel.open(copy)
