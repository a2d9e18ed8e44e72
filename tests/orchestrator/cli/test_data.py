import json
import re

import pytest
from typer.testing import CliRunner

from orchestrator.cli.data import app
from orchestrator.study import load_study
from tests.hospital import TINY_NETWORK, Site
from workloads.errors import InputError


def cxr(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site["[red]A"].add_many(range(12))
    (site["[red]A"].images / "notes.txt").write_text("hello")
    site.ingest()
    return site


def test_init_writes_a_study_whose_comments_hold_the_defaults(tmp_path):
    file = tmp_path / "study.yaml"
    assert cxr("init", tmp_path).exit_code == 0
    plain = load_study(file)
    assert isinstance(cxr("init", file).exception, InputError)

    file.write_text(re.sub(r"(?m)^( *)# (?=[a-z_]+:|  )", r"\1", file.read_text()))
    uncommented = load_study(file)
    assert list(uncommented.centres) == ["hospital_a", "hospital_b"]
    assert uncommented.model_copy(update={"centres": plain.centres}) == plain


def test_init_writes_a_study_for_a_public_set(tmp_path):
    arguments = "init", tmp_path / "rsna.yaml", "--dataset", "rsna-pneumonia", tmp_path
    assert "stage_2_train_labels.csv does not exist" in str(cxr(*arguments).exception)
    (sheet := tmp_path / "stage_2_train_labels.csv.zip").touch()
    assert cxr(*arguments).exit_code == 0
    study = load_study(tmp_path / "rsna.yaml")
    assert (study.findings, study.centres["rsna-pneumonia"].lesions.file.uri) == (("consolidation",), str(sheet))


def test_ingest_prints_one_object_or_a_summary(site):
    result = json.loads(cxr("ingest", site.write(), "--json").stdout)
    assert [result[key] for key in ("kept", "skipped", "quarantined", "decoded")] == [12, 1, 0, 0]
    assert result["positives"] == {"[red]A": {"nodule": 4, "effusion": 3}}
    shown = cxr("ingest", site.write()).stdout
    for words in "[red]A", "with nodule", "GE 12", "not a DICOM", result["cohort"]:
        assert words in shown


def test_check_fails_only_on_errors(site):
    assert json.loads(cxr("check", site.write(), *TINY_NETWORK, "--json").stdout)["ok"]
    (site["[red]A"].folder / "labels.csv").unlink()
    failed = cxr("check", site.folder / "study.yaml", *TINY_NETWORK, "--json")
    assert isinstance(failed.exception, InputError)
    assert not json.loads(failed.stdout)["ok"]
