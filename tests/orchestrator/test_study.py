import re

import pytest

from orchestrator.study import load_study
from orchestrator.study_file import split_list
from tests.s3 import bucket  # noqa: F401
from workloads.errors import InputError

PLAIN = """\
findings: [nodule, effusion]
centres:
  AMC: {images: amc, labels: amc.csv}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    (tmp_path / "study").mkdir()
    monkeypatch.chdir(tmp_path)

    def load(*overrides, text=PLAIN, encoding="utf-8"):
        (tmp_path / "study/chest.yaml").write_bytes(text.encode(encoding))
        return load_study(tmp_path / "study/chest.yaml", overrides)

    return load


def test_a_bare_study_gets_resnet50_at_1024(load, tmp_path):
    study = load()
    assert (study.name, study.model.backbone, study.model.image_size) == ("chest", "resnet50", 1024)
    assert study.storage.uri == str(tmp_path / "study/runs")


def test_paths_are_relative_to_where_they_were_written(load, tmp_path):
    study = load("storage=out", "centres.AMC.labels.blank=absent", "model.weights=w.pth")
    assert study.storage.uri == str(tmp_path / "out")
    assert study.model.weights == str(tmp_path / "w.pth")
    assert study.centres["AMC"].labels.file.uri == str(tmp_path / "study/amc.csv")
    assert load("storage=s3://bucket/runs/").storage.uri == "s3://bucket/runs"


def test_an_override_may_add_to_a_sheet_given_as_a_path_or_remove_a_setting(load):
    assert load("centres.AMC.labels={blank: absent}") == load("centres.AMC.labels.blank=absent")
    assert load("centres.B={images: b, labels: b.csv}", "centres.B=null") == load()
    assert load("centres.AMC.lesions.file=boxes.csv", "centres.AMC.lesions=null") == load()
    rule = "evaluation.threshold.sensitivity=0.9"
    assert load(rule, text=PLAIN + "evaluation: {threshold: youden}") == load(rule)


def test_a_study_file_may_be_in_an_object_store(bucket):  # noqa: F811
    (bucket / "chest.yaml").write_bytes(PLAIN.encode())
    study = load_study(str(bucket / "chest.yaml"))
    assert (study.name, study.storage, study.centres["AMC"].images) == ("chest", bucket / "runs", bucket / "amc")


def test_a_recipe_is_only_defaults(load):
    paper = load("recipe=paper", "train.whole.epochs=7")
    assert (paper.train.optimiser, paper.train.whole.learning_rate, paper.train.whole.epochs) == ("sgd", 5e-5, 7)
    assert (paper.model.pooling, paper.loss.map_weight, paper.train.keep) == ("average", 0, "lowest-loss")


def test_yaml_does_not_retype_what_the_user_wrote(load):
    study = load(
        text=PLAIN.replace("AMC", "NO") + "name: 007\nseed: 010\ntrain:\n  whole: {learning_rate: 1e-4}\nloss:\n"
    )
    assert (list(study.centres), study.name, study.seed, study.train.whole.learning_rate) == (["NO"], "007", 10, 1e-4)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_notepad_reads_the_same(load, encoding):
    text = PLAIN + "name: 흉부\n"
    assert load(text=text.replace("\n", "\r\n"), encoding=encoding) == load(text=text)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.whole.learning_rat=1", "train.whole: unknown key 'learning_rat'. Did you mean 'learning_rate'?"),
        ("trian.workers=2", "Did you mean 'train'?"),
        ("loss.class_weights.nodul=2", "Did you mean 'nodule'?"),
        ("loss.positive_weights.nodul=2", "Did you mean 'nodule'?"),
        ("train.centres=AMX", "Did you mean 'AMC'?"),
        ("train.whole.learning_rate=nan", "finite"),
        ("train.whole.learning_rate=0,001", "'0,001'"),
        ("model.image_size=100000", "less than or equal to 4096"),
        ("findings=[a, A]", "listed twice"),
        ("findings=[a, a_x]", "column of the results"),
        ("recipe=papper", "'default' or 'paper'"),
        ("seed", "key=value"),
    ],
)
def test_a_wrong_setting_is_named_with_its_mend(load, override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "seed: 1\nseed: 2\n", "line 5: 'seed' is given twice"),
        (PLAIN + "train:\n\tworkers: 2\n", "spaces, not tabs"),
        (PLAIN + 'storage: "C:\\data\\runs"\n', "forward slashes"),
        (PLAIN + "name: !!python/object/apply:os.getcwd []\n", "line 4"),
        (
            "a: &a [x, x]\n"
            + "".join(f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefg", "bcdefgh", strict=True)),
            "expands",
        ),
        ("", "no `key: value` settings"),
        ("findings: [a]\n", "centres: is required"),
    ],
)
def test_a_broken_file_is_named_with_its_line(load, text, message):
    with pytest.raises(InputError, match=rf"(?s)chest\.yaml.*{re.escape(message)}"):
        load(text=text)


def test_varied_values_may_be_lists():
    assert split_list("all, [A,B],{x: 1, y: 2}") == ["all", "[A,B]", "{x: 1, y: 2}"]


def test_a_larger_batch_brings_its_rate_and_warm_up_unless_they_are_given(load):
    def schedule(*overrides):
        whole = load(*overrides).train.whole
        return whole.learning_rate, whole.warm_up

    assert schedule() == schedule("train.whole.batch_size=16") == (7e-4, None)
    assert schedule("train.whole.batch_size=128") == (1.4e-3, 0.2)
    assert schedule("train.whole={batch_size: 128, learning_rate: 1e-4, warm_up: 0.1}") == (1e-4, 0.1)
    assert schedule("train.whole.batch_size=128", "recipe=paper") == (5e-5, None)


def test_a_backbone_and_named_weights_bring_their_own_defaults(load):
    small, rad_dino = load("model.backbone=vit_small_patch14_dinov2"), load("model.weights=rad-dino")
    assert (small.model.image_size, small.train.whole.learning_rate, small.train.whole.epochs) == (518, 6e-5, 8)
    assert load("model.backbone=swin_base_patch4_window12_384").model.image_size == 384
    assert (rad_dino.model.backbone, rad_dino.model.normalisation) == ("vit_base_patch14_dinov2", (0.5307, 0.2583))
    assert rad_dino.train == small.train
    assert load("model.weights=rad-dino", "model.image_size=252").model.image_size == 252
    assert load("recipe=paper").model.backbone == "resnet50"
    with pytest.raises(InputError, match=r"Remove model\.backbone"):
        load("model.weights=rad-dino", "model.backbone=resnet18")


def test_own_code_is_found_beside_the_study(load, tmp_path):
    (tmp_path / "study/mine.py").write_text("raise SystemExit('reading a study runs nothing')")
    assert load(text=PLAIN + "loss: {function: 'mine:loss'}").loss.function.file.uri == str(tmp_path / "study/mine.py")
    with pytest.raises(InputError, match=r"loss\.function: there is no file .*mine\.py"):
        load("loss.function=mine:loss")
    with pytest.raises(InputError, match="module:function"):
        load("loss.function=focl")
