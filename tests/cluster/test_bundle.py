import subprocess
import sys
from pathlib import Path

import pytest
import typer

from orchestrator.cli.main import app
from orchestrator.cluster.bundle import pack
from orchestrator.study import load_study
from tests.command import CXR
from tests.servers import free_ports
from workloads.errors import InputError

ROOT = Path(__file__).parents[2]
STUDY = """\
findings: [nodule, "No"]
centres:
  "007":  # QQCOMMENT
    images: images
    labels: {file: ../labels.csv, columns: {image: "010"}}
model: {weights: start.pth}
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    (tmp_path / "site/images").mkdir(parents=True)
    (tmp_path / "site/chest.yaml").write_text(STUDY)
    for name in "site/images/1.dcm", "labels.csv", "site/start.pth", ".env":
        (tmp_path / name).write_text("QQPRIVATE")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def packed(*words):
    return pack(typer.main.get_command(app).make_context("cxr", ["submit"]), words)


def test_the_study_means_the_same_wherever_it_is_unpacked(here, tmp_path_factory):
    overrides = ["seed=3", "storage=elsewhere", "train.whole={epochs: 2}"]
    bundle = packed("run", "site/chest.yaml", *overrides, "--json")
    bundle.write(there := tmp_path_factory.mktemp("there"))
    assert bundle.arguments == ("run", "study.yaml", "--json")
    assert load_study(there / "study.yaml") == load_study(Path("site/chest.yaml"), overrides)


def test_a_recipe_can_still_be_varied(here, tmp_path_factory):
    bundle = packed("compare", "site/chest.yaml", "seed=1", "--vary", "recipe=default,paper")
    bundle.write(there := tmp_path_factory.mktemp("there"))
    assert bundle.arguments[:3] == ("compare", "studies/0/chest.yaml", "--vary=recipe=default,paper")
    local = load_study(Path("site/chest.yaml"), ["seed=1", "recipe=paper"])
    assert load_study(there / bundle.arguments[1], ["recipe=paper"]) == local


def test_every_study_of_a_comparison_is_sent(here, tmp_path_factory):
    (here / "chest.yaml").write_text(f"{STUDY}seed: 5")
    files = "site/chest.yaml", "chest.yaml"
    bundle = packed("compare", *files, "storage=shared")
    bundle.write(there := tmp_path_factory.mktemp("there"))
    sent = [load_study(there / path) for path in bundle.arguments[1:3]]
    assert sent == [load_study(Path(file), ["storage=shared"]) for file in files]


def test_only_the_study_and_working_code_are_sent(here, tmp_path_factory):
    packed("run", "site/chest.yaml").write(there := tmp_path_factory.mktemp("there"))
    assert {each.name for each in there.iterdir()} == {
        "orchestrator",
        "workloads",
        "study.yaml",
        "cxr_curriculum.dist-info",
    }
    assert not [
        file for file in there.rglob("*") if file.is_file() and file.suffix != ".onnx" and b"QQ" in file.read_bytes()
    ]
    for package in "orchestrator", "workloads":
        ours = (file for file in (ROOT / package).rglob("*") if file.is_file() and "__pycache__" not in file.parts)
        assert [file for file in ours if not (there / file.relative_to(ROOT)).exists()] == []
    subprocess.run([sys.executable, "-m", "orchestrator", "init", "new.yaml"], cwd=there, check=True)


def test_paths_become_absolute_and_ids_stay(here):
    words = packed("predict", "models:/chest@best", "site/images", "s3://b/k", "--out", "new", "--no-ray").arguments
    assert words == (
        "predict",
        "models:/chest@best",
        f"{here}/site/images",
        "s3://b/k",
        f"--out={here}/new",
        "--no-ray",
    )
    assert packed("compare", "site,0123", "4567").arguments[1:3] == (f"{here}/site,0123", "4567")
    assert packed("demo", "storage=s").arguments == ("demo", f"storage={here}/s", f"--out={here}/demo")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("run", "site/chest.yaml", "tracking.uri=https://me:QQPRIVATE@mlflow"), "holds a password"),
        (("predict", "model", "s3://key:QQPRIVATE@bucket", "--out=o"), "holds a password"),
        (("run", "site/chest.yaml", "sed=1"), "Did you mean 'seed'"),
        (("rnu", "site/chest.yaml"), "Did you mean 'run'"),
        (("ui",), "no command to submit"),
    ],
)
def test_a_mistake_is_answered_before_anything_is_sent(here, words, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        packed(*words)
    assert "QQPRIVATE" not in str(refusal.value)


def test_a_cluster_that_is_not_there_is_said_plainly(here):
    (port,) = free_ports(1)
    command = [CXR, "submit", f"--address=http://127.0.0.1:{port}", "run", "site/chest.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("Error: No Ray job server answers")


def test_the_study_s_own_code_travels_with_it(here, tmp_path_factory):
    (here / "mine.py").write_text("def loss(logits, labels): ...")
    for words, study in (
        (("run",), "study.yaml"),
        (("compare", "--vary", "recipe=default,paper"), "studies/0/chest.yaml"),
    ):
        packed(*words, "site/chest.yaml", "loss.function=mine:loss").write(there := tmp_path_factory.mktemp("there"))
        function = load_study(there / study).loss.function
        assert (function.source, function.public_name) == ("def loss(logits, labels): ...", "mine:loss")
        assert Path(function.file.uri).is_relative_to(there)
