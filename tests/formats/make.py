"""Store a tiny phantom cohort, a checkpoint and a model as this release writes them.

    python -m tests.formats.make tests/formats/2

Run it once for each new format version. A folder that was released is never made again.
"""

import hashlib
import json
import shutil
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq

from tests.command import cxr
from tests.workloads.learning.made import ALONE
from workloads.cohort.store import Cohort
from workloads.errors import Stopped
from workloads.learning.loop import train_stage
from workloads.learning.recipe import LossSettings, ModelSettings, TrainSettings
from workloads.learning.stage import plan_stages
from workloads.phantom import write_phantom
from workloads.storage import Location

SETTINGS = (
    *("model={backbone: lcnet_035, weights: none, image_size: 64}", "train.curriculum=false"),
    "train.whole={epochs: 60, batch_size: 8, learning_rate: 3e-3}",
)


def open_cohort(storage):
    (folder,) = storage.glob("cohorts/*-*")
    return Cohort.open(Location.of(folder))


def described(cohort):
    """All that it holds of each image, as JSON would give it back."""
    cases = [asdict(case) | {"pixels": hashlib.sha256(cohort.pixels(case)).hexdigest()} for case in cohort.cases]
    return json.loads(json.dumps(cases, default=bytes.hex))


def stage_of(storage, settings):
    sections = ModelSettings(**settings["model"]), TrainSettings(**settings["train"]), LossSettings(**settings["loss"])
    root = Location.of(storage / "stages")
    return plan_stages(open_cohort(storage), *sections, seed=0, pretrained=None, root=root)[-1]


def make(target):
    from orchestrator.study import load_study

    with TemporaryDirectory() as scratch:
        study = write_phantom(Path(scratch), images=80, rows=96)
        run = cxr("run", study, *SETTINGS)
        storage = Path(run["folder"]).parents[1]
        for folder in storage / "cohorts", storage / "pixels", Path(run["model"]):
            shutil.copytree(folder, target / folder.name, ignore=shutil.ignore_patterns(".*", "contact"))
        rows = pq.read_table(run["predictions"]).to_pylist()
        settings = load_study(study, [*SETTINGS, "train.whole.epochs=2"]).model_dump(mode="json")
    settings = {section: settings[section] for section in ("model", "train", "loss")}
    cohort, stage = open_cohort(target), stage_of(target, settings)
    with suppress(Stopped):  # in the middle of the second epoch
        train_stage(stage, cohort, ALONE, lambda progress: progress.step > progress.steps / 2)
    probabilities = {row["image_id"]: {name: row[name] for name in (*cohort.findings, "abnormal")} for row in rows}
    expected = {"settings": settings, "cases": described(cohort), "probabilities": probabilities}
    (target / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    make(Path(sys.argv[1]))
