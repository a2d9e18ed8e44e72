"""What a run does when its sheets are edited, its files are damaged or its disk is full. Real Ray and MLflow."""

import csv
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient

from orchestrator import planning
from orchestrator.ingest.run import ingest
from orchestrator.resume import Launch, kept_cohorts
from orchestrator.study import load_study
from tests.command import CXR, TINY, cxr, signalled
from tests.hospital import Site, decode_here
from workloads.errors import InputError
from workloads.phantom import write_phantom

SETTINGS = (*TINY, "train.curriculum=false", "train.whole.epochs=20")

# Loaded by every Python process of the command.
FULL_DISK = """
import os
sync = os.fsync
def full(file):
    if "/stages/whole-" in (path := os.readlink(f"/proc/self/fd/{file}")) and "/.lease/" not in path:
        raise OSError(28, "No space left on device")
    sync(file)
os.fsync = full
"""


def run(study, *settings):
    done = subprocess.run([CXR, "run", study, *SETTINGS, *settings, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout) | {"log": done.stderr}


def halve(file):
    Path(file).write_bytes(Path(file).read_bytes()[: Path(file).stat().st_size // 2])


def plan(study, *settings):
    loaded = load_study(study, [*SETTINGS, *settings])
    return planning.plan_training(loaded, ingest(loaded, decode_here).cohort, None, [])


def correct_a_test_label(study):
    files = csv.DictReader(next(study.parent.glob("runs/private/studies/*/files.csv")).open(encoding="utf-8-sig"))
    names = [Path(row["path"]).stem for row in files if (row["centre"], row["split"]) == ("AMC", "test")]
    sheet = load_study(study).centres["AMC"].labels.file
    rows = sheet.read_bytes().decode().splitlines()
    row = next(row for row in rows if any(name in row for name in names) and ",0,0,0,0,0" in row)
    sheet.write_bytes("\n".join(rows).replace(row, row.replace(",0,0,0,0,0", ",1,0,0,0,0")).encode())


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """A run is killed, a test label is corrected, and the same command is given. Then the first run is continued."""
    study = write_phantom(tmp_path_factory.mktemp("recovery"), images=121, rows=96)
    storage = study.parent / "runs"
    (study.parent / "amc/images/empty.dcm").touch()
    plan(study)

    def under_way():
        return any(storage.glob("stages/*/checkpoint*")) and any(storage.glob("runs/*/mlflow.json"))

    signalled(("run", study, *SETTINGS), under_way, signal.SIGKILL)
    began = json.loads(next(storage.glob("runs/*/mlflow.json")).read_text())
    correct_a_test_label(study)
    launches = {resume: Launch.of(load_study(study, SETTINGS), resume) for resume in ("auto", "latest", "never")}
    second = run(study)
    left_as = MlflowClient(began["tracking_uri"]).get_run(began["run_id"]).info.status
    first = cxr(*shlex.split(second["warnings"][-1].partition("To continue that run: cxr ")[2]))
    return SimpleNamespace(**locals())


@pytest.fixture
def copy(story, tmp_path):
    """A storage to damage, and the setting that names it."""
    return shutil.copytree(story.storage, tmp_path / "runs"), f"storage={tmp_path / 'runs'}"


def test_an_edited_sheet_starts_a_new_run_and_says_what_changed_and_what_it_leaves(story):
    assert story.second["run_id"] != story.began["run_id"]
    said = story.second["warnings"][-1]
    assert "the sheets of AMC were edited: images with changed labels 1" in said
    assert Path(story.first["folder"]).name in said
    assert story.left_as == "KILLED"


def test_the_command_that_it_gives_finishes_the_run_that_was_left(story):
    assert story.first["run_id"] == story.began["run_id"]
    assert MlflowClient(story.first["tracking_uri"]).get_run(story.first["run_id"]).info.status == "FINISHED"
    positives = [each["metrics"]["AMC"]["positives/nodule"] for each in (story.first, story.second)]
    assert positives[1] == positives[0] + 1


def test_a_retry_continues_whatever_the_sheets_say(story):
    assert {resume: each.continues for resume, each in story.launches.items()} == {
        "auto": False,
        "latest": True,
        "never": False,
    }
    assert "the sheets of AMC were edited" in story.launches["latest"].warnings()[0]


@pytest.mark.parametrize("setting", ["seed=1", "model.mask_text=true", "loss.class_weights.nodule=2"])
def test_a_run_is_not_continued_with_other_settings(story, setting):
    with pytest.raises(InputError, match=f"other values of {setting.partition('=')[0]}"):
        Launch.of(load_study(story.study, [*SETTINGS, setting]), Path(story.first["folder"]).name)


def test_other_starting_weights_under_the_same_name_are_a_new_run(story):
    launch = story.launches["latest"]
    other = replace(launch.unfinished, folder=launch.study.storage / "runs/other", stages=("stages/other",))
    unfinished = replace(launch.unfinished, folder=launch.study.storage / "runs/unfinished")
    assert "starting weights" in replace(launch, unfinished=unfinished).left_behind(other, launch.its_cohort, "")[1]


def test_a_new_warning_reaches_a_finished_runs_report_in_mlflow(story, tmp_path):
    study = shutil.copytree(story.study.parent, tmp_path / "phantom") / story.study.name
    (study.parent / "snubh/images/empty.dcm").touch()
    plan(study)
    again = run(study)
    report = MlflowClient(again["tracking_uri"]).download_artifacts(again["run_id"], "report.html", tmp_path)
    assert again["run_id"] == story.second["run_id"]
    assert "SNUBH: 1 file is quarantined" in Path(report).read_text()


def test_an_interrupted_search_or_comparison_keeps_its_cohort_until_it_ends_or_a_sheet_is_edited(tmp_path):
    site = Site(tmp_path)
    files = site["A"].add_many(range(20))

    def images(interrupt=True):
        with (
            suppress(KeyboardInterrupt),
            kept_cohorts([site.study()], "search", lambda _: site.ingest().cohort) as kept,
        ):
            if interrupt:
                raise KeyboardInterrupt
        return len(kept[0].cases)

    assert images() == 20
    files[0].unlink()
    assert [images(), images(interrupt=False), images()] == [20, 20, 19]
    site["A"].add(20)
    assert images() == 20


def test_a_corrected_test_label_trains_and_scores_nothing_again(story):
    assert len(list(story.storage.glob("stages/whole-*"))) == len(list(story.storage.glob("scores/*"))) == 1


def test_what_ingest_warns_of_comes_first_last_and_in_the_card_the_report_and_mlflow(story):
    (warning,) = (each for each in story.second["warnings"] if "the file is empty" in each)
    assert story.second["log"].index(warning) < story.second["log"].index("Starting 1 CPU worker")
    report = Path(story.second["report"]).read_text()
    assert report.index(warning) < report.index('id="verdict"')
    assert warning in Path(story.second["model"], "README.md").read_text()
    tags = MlflowClient(story.second["tracking_uri"]).get_run(story.second["run_id"]).data.tags
    assert "the file is empty" in tags["mlflow.note.content"]
    shown = subprocess.check_output([CXR, "run", story.study, *SETTINGS], text=True)
    assert shown.index("macro") < shown.index(warning)


def test_a_new_version_of_the_evaluation_is_a_new_run_of_the_same_training(story, monkeypatch):
    before = plan(story.study).run
    monkeypatch.setattr(planning, "EVALUATION_VERSION", 1000)
    after = plan(story.study).run
    assert (before.folder == after.folder, before.stages == after.stages) == (False, True)


@pytest.mark.parametrize("ingested_again", [False, True])
def test_finished_runs_compare_after_space_is_freed(story, copy, ingested_again):
    storage, setting = copy
    for name in "cohorts", "pixels", "stages", "scores":
        shutil.rmtree(storage / name)
    if ingested_again:
        plan(story.study, setting)
    runs = (storage / "runs" / Path(each["folder"]).name for each in (story.first, story.second))
    compared = cxr("compare", *runs)
    assert {each["difference"]["value"] for each in compared["contrasts"] if each["outcome"] == "macro"} == {0}
    assert bool(re.search(r"data:image/(jpeg|png|webp)", Path(compared["report"]).read_text())) == ingested_again


def test_whatever_is_cut_short_is_made_again_and_never_published(story, copy):
    storage, setting = copy
    folder = storage / "runs" / Path(story.second["folder"]).name
    weights = (folder / "model/weights.safetensors").read_bytes()
    for pattern in (
        "stages/*/weights*",
        "scores/*/scores.npz",
        "cohorts/*/index.parquet",
        f"runs/{folder.name}/results*",
    ):
        for file in storage.glob(pattern):
            halve(file)
    again = run(story.study, setting)
    assert (folder / "model/weights.safetensors").read_bytes() == weights
    assert (again["run_id"], again["metrics"]) == (story.second["run_id"], story.second["metrics"])
    assert "so the images are scored again" in again["log"]
    assert "Whole images" not in again["log"]  # the run's own model gave the stage its weights back

    halve(folder / "model/weights.safetensors")
    halve(next(storage.glob("stages/*/weights*")))
    assert "weights.safetensors is damaged" in cxr("compare", story.first["folder"], folder, status=1)
    assert "so the whole stage is trained again" in run(story.study, setting)["log"]
    assert (folder / "model/weights.safetensors").read_bytes() == weights


def test_a_damaged_database_is_named_at_once_and_filled_again_once_moved_away(story, copy):
    storage, setting = copy
    halve(database := storage / "mlflow/mlflow.db")
    (line,) = cxr("run", story.study, *SETTINGS, setting, status=1).splitlines()
    assert f"{database} is damaged" in line
    database.unlink()
    again = run(story.study, setting)
    assert "worker" not in again["log"]
    assert MlflowClient(again["tracking_uri"]).get_run(again["run_id"]).info.status == "FINISHED"


def test_a_full_disk_is_reported_once_with_the_path(story, copy, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FULL_DISK)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    log = cxr("run", story.study, *SETTINGS, copy[1], "seed=1", status=1, env=environment)
    assert len(re.findall(rf"Cannot write {copy[0]}/stages/whole-\S+: the disk is full", log)) == 1
    assert "worker failed" not in log
