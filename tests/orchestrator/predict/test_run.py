import csv
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pydicom
import pytest

from orchestrator.cluster.resources import Node, Workers
from orchestrator.predict.actors import Actor, plan_actors
from orchestrator.predict.run import MANY, predict, ray_pays
from tests.command import CXR
from tests.hospital import Hospital, picture
from tests.models import COLUMNS, ROWS, TOLERANCE, most_coloured, near_lesion, random_model, spot_model, write_planted
from tests.orchestrator.ingest.test_decoding import CRASHING_READ
from tests.s3 import bucket  # noqa: F401
from workloads.cohort.radiograph import ReadOptions, reasons
from workloads.cohort.sources import find_sources
from workloads.errors import InputError
from workloads.prediction import extras
from workloads.prediction.folder import OutFolder
from workloads.prediction.predictor import Predictor
from workloads.prediction.reading import Wanted
from workloads.storage import Location


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def hospital(tmp_path):
    return Hospital(tmp_path)


def run(model, places, out, polarity=None, accept=(), **wanted):
    out = out if isinstance(out, Location) else Location.of(out)
    return predict(
        model, list(map(str, places)), OutFolder.of(out, model, ReadOptions(polarity), Wanted(**wanted), accept)
    )


def start(model, *arguments, cwd, **environment):
    command = [CXR, "predict", model.folder.uri, *arguments, "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=cwd, text=True, env=os.environ | environment, **pipes)


def finish(process):
    out, err = process.communicate()
    assert process.returncode == 0, err
    return json.loads(out), err


def table(out):
    text = (Location.of(str(out)) / "predictions.csv").read_bytes().decode("utf-8-sig")
    return {row["path"]: row for row in csv.DictReader(text.splitlines(keepends=True))}


def assert_agrees(row, predictor, file):
    expected = {name: float(value) for name, value in predictor.predict(file).cells().items()}
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected, abs=TOLERANCE)


@pytest.fixture(scope="module")
def rough(model, tmp_path_factory):
    """The command on an export with every kind of bad file, and names that clash or look like formulas."""
    hospital = Hospital(tmp_path_factory.mktemp("rough"))
    hospital.add(1, "disc1/IM000001")
    hospital.add(2, "disc2/IM000001")
    hospital.add(3, '=1+1, "or"\nnot.png')
    hospital.add(4, "nameless.dcm", patient_id="")
    hospital.add(5, "side.dcm", tags={"ViewPosition": "LL"})
    hospital.add(6, "crash.dcm")
    cut = hospital.add(7, "cut.dcm")
    cut.write_bytes(cut.read_bytes()[:-900])
    shutil.copy(hospital.images / "nameless.dcm", os.fsencode(hospital.images) + b"/\xb1\xe8.dcm")
    (hospital.images / "disc1/notes.txt").write_text("notes")
    (hospital.images / "disc1/gone.dcm").symlink_to("nowhere")
    (hospital.folder / "sitecustomize.py").write_text(CRASHING_READ)
    out, names = hospital.folder / "out", sorted(each.name for each in hospital.images.iterdir())
    watched = {"PYTHONPATH": str(hospital.folder), "PYTHONPROFILEIMPORTTIME": "1"}
    summary, printed = finish(start(model, *names, "--out", out, "--overlays", cwd=hospital.images, **watched))
    return hospital.images, out, summary, printed


def test_every_file_has_a_row_and_only_sound_frontal_ones_a_score(rough):
    _, out, summary, _ = rough
    rows = table(out)
    assert {path: row["reason"] for path, row in rows.items() if row["reason"]} == {
        "side.dcm": reasons.NOT_FRONTAL,
        "crash.dcm": reasons.CRASHED,
        "cut.dcm": reasons.CUT_SHORT,
        "disc1/notes.txt": reasons.NOT_AN_IMAGE,
        "disc1/gone.dcm": reasons.UNREADABLE,
    }
    assert all(bool(row["nodule"]) == bool(row["nodule_positive"]) != bool(row["reason"]) for row in rows.values())
    assert (len(rows), summary["files"], summary["scored"]) == (10, 10, 5)


def test_the_command_agrees_with_python(rough, model):
    images, out, _, _ = rough
    for name in "disc1/IM000001", "disc2/IM000001", "nameless.dcm":
        assert_agrees(table(out)[name], Predictor(model), images / name)


def test_a_files_name_stays_text_in_a_spreadsheet(rough):
    assert '\'=1+1, "or"\nnot.png' in table(rough[1])


def test_each_image_has_overlays_of_its_own(rough):
    _, out, _, _ = rough
    folders = {row["outputs"] for row in table(out).values() if not row["reason"]}
    assert len(folders) == 5
    assert all(sorted(os.listdir(out / folder)) == ["effusion.jpg", "nodule.jpg"] for folder in folders)  # noqa: PTH208


def test_a_few_files_import_neither_ray_nor_mlflow(rough):
    imported = {line.rpartition("|")[2].strip() for line in rough[3].splitlines()}
    assert {"workloads.prediction.predictor", "ray", "mlflow"} & imported == {"workloads.prediction.predictor"}


def test_a_planted_lesion_is_placed_and_drawn_at_its_own_coordinates(tmp_path):
    file = write_planted(tmp_path / "planted.dcm", PatientOrientation=["F", "R"])
    run(spot_model(tmp_path / "model"), [file], tmp_path, accept=["*"], overlays=True, maps=True)
    row = table(tmp_path)[str(file)]
    overlay = cv2.imread(str(tmp_path / row["outputs"] / "nodule.jpg"))
    assert near_lesion(int(row["nodule_x"]), int(row["nodule_y"]))
    assert overlay.shape == (ROWS, COLUMNS, 3)
    assert near_lesion(*most_coloured(overlay))
    assert np.load(tmp_path / row["outputs"] / "maps.npy").shape == (2, 16, 16)


def test_a_second_call_scores_only_what_is_new_changed_or_lost(model, hospital):
    files, out = hospital.add_many(range(4)), hospital.images / "results"
    run(model, [hospital.images], out, overlays=True)
    first = table(out)
    assert run(model, [hospital.images], out, overlays=True).reused == 4
    assert table(out) == first

    hospital.add(0, pixels=picture(99))
    hospital.add(4)
    (lost := out / first[str(files[1])]["outputs"] / "nodule.jpg").unlink()
    again = run(model, [hospital.images], out, overlays=True)
    assert (len(again.rows), again.reused, lost.exists()) == (5, 2, True)
    assert_agrees(table(out)[str(files[0])], Predictor(model), files[0])


def test_a_doubted_picture_is_scored_only_while_it_is_accepted(model, hospital, tmp_path):
    files = [hospital.add(number, pixels=4095 - picture(number)) for number in (1, 2)]
    for accept, expected in ([files[0].name], ["", reasons.NEGATIVE]), ([], [reasons.NEGATIVE] * 2):
        run(model, files, tmp_path / "out", accept=accept)
        assert [table(tmp_path / "out")[str(file)]["reason"] for file in files] == expected


def test_another_model_neither_reuses_nor_replaces_results(model, hospital, tmp_path):
    file, other = hospital.add(1), random_model(tmp_path / "other", seed=1)
    run(model, [file], tmp_path, maps=True)
    first = table(tmp_path)[str(file)]
    maps = (tmp_path / first["outputs"] / "maps.npy").read_bytes()
    assert run(other, [file], tmp_path, maps=True).reused == 0
    assert_agrees(table(tmp_path)[str(file)], Predictor(other), file)
    assert (tmp_path / first["outputs"] / "maps.npy").read_bytes() == maps


def test_an_earlier_jobs_results_among_the_images_are_not_scored(model, hospital, tmp_path):
    file = hospital.add(1)
    run(model, [hospital.images], hospital.images / "last week", overlays=True)
    run(model, [hospital.images], tmp_path / "out")
    assert list(table(tmp_path / "out")) == [str(file)]


def test_running_again_with_a_polarity_gives_a_pacs_no_second_copy(model, tmp_path):
    pytest.importorskip("highdicom")
    file = write_planted(tmp_path / "planted.dcm")
    for polarity in None, "photometric":
        run(model, [file], tmp_path / "out", polarity, ["*"], dicom=True)
    first, second = (pydicom.dcmread(report).SOPInstanceUID for report in tmp_path.rglob("report.dcm"))
    assert first == second


def test_a_path_that_does_not_exist_is_refused_before_anything_is_written(model, hospital, tmp_path):
    with pytest.raises(InputError, match="typo does not exist"):
        run(model, [hospital.add(1), tmp_path / "typo"], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "highdicom", None)
    with pytest.raises(InputError, match=r"`dicom` extra.*pip install highdicom$"):
        extras.require_extra("dicom")


def test_ray_is_for_many_files_on_a_cluster(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    assert not ray_pays(MANY)
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    assert (ray_pays(MANY - 1), ray_pays(MANY)) == (False, True)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([Node(4, 0), Node(32, 4), Node(32, 4)], Workers(8, 4, gpu=True)),
        ([Node(0, 0), Node(8, 0), Node(16, 0)], Workers(3, 8, gpu=False)),
        ([Node(0, 0)], Workers(1, 1, gpu=False)),
    ],
)
def test_actors_take_every_gpu_or_else_every_node(nodes, expected):
    assert plan_actors(nodes, 1000) == expected


def test_a_node_that_cannot_see_the_images_says_so(model, hospital, tmp_path):
    sources = find_sources([str(hospital.add(1))])
    shutil.rmtree(hospital.images)
    actor = Actor(model, OutFolder.of(Location.of(tmp_path), model, ReadOptions(), Wanted()), "cpu")
    with pytest.raises(InputError, match=f"cannot see {hospital.images}"):
        actor._rows(sources)


@pytest.mark.slow
def test_model_images_and_results_can_all_be_on_s3(model, hospital, bucket):  # noqa: F811
    file = hospital.add(1)
    (bucket / "in/흉부 1.dcm").write_bytes(file.read_bytes())
    for each in Path(model.folder.uri).iterdir():
        (bucket / "model" / each.name).write_bytes(each.read_bytes())
    remote = type(model).open(bucket / "model")
    assert [run(remote, [bucket / "in"], bucket / "out", overlays=True).reused for _ in range(2)] == [0, 1]
    assert_agrees(table(bucket / "out")[f"{bucket}/in/흉부 1.dcm"], Predictor(model), file)


@pytest.mark.slow
def test_a_killed_job_goes_on_from_where_it_was_on_ray(model, hospital, tmp_path):
    files, out = hospital.add_many(range(400)), tmp_path / "out"
    hospital.add(400, "z-the-last-file-is-a-crash.dcm")
    (tmp_path / "sitecustomize.py").write_text(CRASHING_READ)
    process = start(model, hospital.images, "--out", out, cwd=tmp_path)
    while not list(out.glob("*/.scored/*/*.json")) and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    process.communicate()  # which returns only once the decoding children have gone too
    assert not (out / "predictions.csv").exists()

    summary, _ = finish(start(model, hospital.images, "--out", out, "--ray", cwd=tmp_path, PYTHONPATH=str(tmp_path)))
    assert 0 < summary["reused"] < summary["scored"] == 400
    assert summary["not_scored"] == {reasons.CRASHED: 1}
    rows, predictor = table(out), Predictor(model)
    for file in files[::20]:
        assert_agrees(rows[str(file)], predictor, file)


def test_a_centres_own_thresholds_are_used_and_the_shared_rows_are_not_reused(model, hospital, tmp_path):
    file = hospital.add(1)
    run(model, [file], tmp_path / "out")
    (shared,) = table(tmp_path / "out").values()
    summary, _ = finish(start(model, file, "--out", "out", "--centre", "B", cwd=tmp_path))
    (row,) = table(tmp_path / "out").values()
    assert summary["reused"] == 0
    assert float(row["nodule"]) < float(shared["nodule"])
    assert_agrees(row, Predictor(model, "cpu").at("B"), file)
