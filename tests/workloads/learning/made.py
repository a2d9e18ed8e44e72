"""A small real cohort whose findings a tiny network learns in seconds. It needs only `workloads` and PyTorch."""

import numpy as np
import torch

from workloads.cohort import shard
from workloads.cohort.case import Case, Lesion
from workloads.cohort.store import Address, Cohort
from workloads.learning.recipe import RECIPES, LossSettings, ModelSettings, Schedule, TrainSettings
from workloads.learning.stage import plan_stages
from workloads.learning.world import World
from workloads.storage import Location

FINDINGS = ("bright", "dark", "striped")  # the last is never drawn
SIZE = 64
ALONE = World(torch.device("cpu"))
SPLITS = ["train"] * 96 + ["validation"] * 41 + ["test"] * 23


def make_cohort(folder, drawn=True):
    random, cases, cells = np.random.default_rng(0), [], {}
    for number, split in enumerate(SPLITS):
        centre = "AB"[number % 2]
        labels = tuple((random.random(3) < (0.4, 0.25, 0.15)).tolist())
        pixels, lesions = random.normal(2000, 100, (SIZE, SIZE)), []
        for finding, change in ("bright", 900), ("dark", -900):
            if labels[FINDINGS.index(finding)]:
                x, y = random.integers(4, SIZE - 16, 2).tolist()
                pixels[y : y + 12, x : x + 12] += change
                lesions.append(Lesion(finding, x / SIZE, y / SIZE, (x + 12) / SIZE, (y + 12) / SIZE))
        pixels[::4] += 300 * labels[2]
        lesions = tuple(lesions) if drawn and centre == "A" else ()
        cases.append(Case(f"{number:04}", f"patient{number}", centre, split, labels, lesions, SIZE, SIZE))
        cells[cases[-1].image_id] = shard.encode(pixels.clip(0).astype(np.uint16))
    storage = Location.of(folder)
    shard.write_shard(storage / "shard.parquet", cells)
    addresses = {image_id: Address("shard.parquet", row) for row, image_id in enumerate(cells)}
    cohort = Cohort.draft(storage, cases, addresses, findings=FINDINGS, centres=("A", "B"), image_size=SIZE)
    cohort.publish()
    return cohort


def plan(cohort, folder, recipe="default", *, seed=0, epochs=2, rate=3e-3, batch=16, model=None, loss=None, **train):
    defaults, schedule = RECIPES[recipe], Schedule(epochs=epochs, learning_rate=rate, batch_size=batch)
    tiny = {"backbone": "test_resnet", "weights": "none", "image_size": SIZE}
    return plan_stages(
        cohort,
        ModelSettings(**defaults["model"] | tiny | (model or {})),
        TrainSettings(**defaults["train"] | {"patch": schedule, "whole": schedule} | train),
        LossSettings(**defaults["loss"] | (loss or {})),
        seed=seed,
        pretrained=None,
        root=Location.of(folder),
    )
