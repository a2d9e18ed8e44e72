"""The time and the disk that a study needs on this hardware, from its sheets and a few timed steps."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
from rich.filesize import decimal

from orchestrator.check.probe import nearest_existing
from orchestrator.check.study import Result, run_checks, sheet_reader
from orchestrator.clock import spell
from orchestrator.cluster import runtime
from orchestrator.cluster.resources import Load, Workers, cluster_nodes, plan_side_by_side, plan_workers
from orchestrator.ingest.run import ingest, take_inventory
from orchestrator.pretrained import first_weights
from orchestrator.study import Study
from workloads.cohort.case import SPLITS, Case, Lesion
from workloads.cohort.decode import FileGroup, seconds_to_decode
from workloads.cohort.inventory import Inventory
from workloads.cohort.shard import HALVED_FROM
from workloads.cohort.sheets import Sheets
from workloads.cohort.sheets.matching import bare_name
from workloads.cohort.sheets.words import LATERAL
from workloads.cohort.store import Address, Cohort
from workloads.errors import CxrError
from workloads.learning.stage import Stage, plan_stages

if TYPE_CHECKING:
    from workloads.learning.forecast import Speed

log = logging.getLogger(__name__)

SAMPLE = 4000  # rows of the sheets stand for the rest
STORED_BYTES_A_PIXEL = 0.9
FIXED_SECONDS = 30  # starting Ray and the workers, evaluating, and recording
HEAD_SECONDS = 0.0005  # for an image whose features are cached
INGEST_SECONDS = 8  # starting Ray Data, and the contact sheets
DECODING_SECONDS = 0.3  # are spent on timing a centre's files
TIMING_SECONDS = 90  # that a cluster has to time the steps
COPIES_OF_THE_WEIGHTS = 8  # at the peak: the first ones, each stage's, the model's, and a checkpoint's four
LONG_SECONDS = 6 * 3600
QUICK = "model.backbone=resnet18 model.image_size=256"


@dataclass(frozen=True)
class Estimate:
    seconds: float | None  # None where no worker could be had to time a step
    disk_bytes: int
    workers: str
    advice: str = ""

    def __str__(self) -> str:
        disk = f"{decimal(self.disk_bytes)} of storage"
        if self.seconds is None:
            unknown = "Its time is unknown, since the cluster has no room to time a step now."
            return f"A run needs about {disk}. {unknown} {self.advice}".strip()
        return f"A run needs about {spell(self.seconds)} on {self.workers}, and {disk}. {self.advice}".strip()


def estimate(study: Study, sheets: Mapping[str, Sheets], inventories: Mapping[str, Inventory]) -> Estimate:
    """For the whole run, less the files that are already decoded. It leaves nothing in the storage."""
    weights = first_weights(study)  # before the slow import, so that a typo is answered at once

    from workloads.learning.forecast import epochs_of

    cohort, scale = _likely_cohort(study, sheets, inventories)
    options = {"seed": study.seed, "pretrained": weights, "root": study.storage}
    stages = plan_stages(cohort, study.model, study.train, study.loss, **options)  # type: ignore[arg-type]
    nodes = cluster_nodes()
    wanted, load = study.train.workers, Load.of(study.model, study.train)
    workers, at_once = plan_workers(wanted, nodes, load), 1
    if study.split.folds:
        workers, at_once = plan_side_by_side(wanted, nodes, load, study.split.folds)
    new = [FileGroup(each.ledger, files) for each in inventories.values() if (files := each.unread())]
    size, scored = study.model.image_size, scale * sum(case.split != "train" for case in cohort.cases)
    pictures = sum(len(group.files) for group in new) * size**2 * (1.25 if size >= HALVED_FROM else 1)
    disk = STORED_BYTES_A_PIXEL * pictures + 4 * scored * len(study.findings) * (size / 16) ** 2  # and the maps
    if (speed := _timed_on(workers, stages, study.findings)) is None:
        return Estimate(None, int(disk), str(workers), _room(study, disk))
    decoding = sum(len(group.files) * seconds_to_decode(group, DECODING_SECONDS) for group in new)
    epochs = [epoch for stage in stages for epoch in epochs_of(stage, cohort, scale)]
    images, folds = scale * len(cohort.cases), study.split.folds or 1
    if study.model.freeze:
        seconds = speed.seconds([], images, workers.count) + folds * HEAD_SECONDS * sum(e.trained for e in epochs)
        disk += images * speed.feature_bytes
    else:
        seconds = folds * speed.seconds(epochs, scored, workers.count * at_once)
    seconds += FIXED_SECONDS * -(-folds // at_once)
    seconds += INGEST_SECONDS * bool(new) + decoding / sum(node.cpus for node in nodes)
    disk += folds * COPIES_OF_THE_WEIGHTS * 4 * speed.parameters
    advice = _room(study, disk) + ("" if workers.gpu else _advice(study, seconds))
    return Estimate(seconds, int(disk), f"{workers} ({speed.device})", advice)


def check_and_estimate(study: Study) -> tuple[list[Result], Estimate | None]:
    """Only a study without errors has an estimate."""
    results = run_checks(study, read := sheet_reader(study))
    if any(result.level == "error" for result in results):
        return results, None
    sheets = {name: read(name) for name in study.centres}
    try:
        found = estimate(study, sheets, {name: take_inventory(study, name) for name in study.centres})
    except (CxrError, OSError) as error:
        return [*results, Result("estimate", "error", str(error))], None
    return [*results, Result("estimate", "warning" if found.advice else "ok", str(found))], found


def announce(study: Study, sheets: Mapping[str, Sheets], inventories: Mapping[str, Inventory]) -> None:
    """Before an ingest that training follows. With nothing to decode, the workers' first step says as much."""
    log.info("%s", estimate(study, sheets, inventories))


def cohort_for_training(study: Study) -> Cohort:
    return ingest(study, first=announce).cohort


def _room(study: Study, needed: float) -> str:
    if study.storage.is_local and needed > (free := shutil.disk_usage(nearest_existing(study.storage).path).free):
        return f"Only {decimal(free)} is free. Use `cxr clean`, or choose another storage. "
    return ""


def _advice(study: Study, seconds: float) -> str:
    import torch

    if runtime.is_embedded() and shutil.which("nvidia-smi"):
        return f"This machine has NVIDIA's driver, but PyTorch {torch.__version__} finds no GPU. Is it a CPU build?"
    if seconds < LONG_SECONDS:
        return ""
    small = study.model.image_size <= 256
    quick = "model.backbone=resnet18 model.image_size=128 train.whole.epochs=3" if small else QUICK
    return f"That is work for a GPU. `{quick}` takes a few minutes for each thousand images."


def _likely_cohort(
    study: Study, sheets: Mapping[str, Sheets], inventories: Mapping[str, Inventory]
) -> tuple[Cohort, float]:
    """A sample of the sheets' rows as cases without pictures, and how many images each stands for."""
    random, cases = np.random.default_rng(0), list[Case]()
    shares = [getattr(study.split, split) for split in SPLITS]
    splits = cycle(
        random.permutation([s for s, share in zip(SPLITS, shares, strict=True) for _ in range(round(100 * share))])
    )
    rows = {
        name: [each for each in own.labels.annotations.items() if each[1].view != LATERAL]
        for name, own in sheets.items()
    }
    images = {name: min(len(rows[name]), len(inventories[name].files)) for name in sheets}
    scale = max(sum(images.values()) / SAMPLE, 1)
    for name, own in sheets.items():
        drawn: dict[str, list[Lesion]] = {}
        for drawing in own.lesions.drawings if own.lesions else ():
            lesion = Lesion(study.findings[drawing.finding], 0.4, 0.4, 0.6, 0.6)
            drawn.setdefault(bare_name(drawing.image), []).append(lesion)
        listed = {bare_name(image): each.split for each in own.split_lists for image in each.rows}
        for row in random.permutation(len(rows[name]))[: round(images[name] / scale)]:
            cell, said = rows[name][row]
            split, lesions = said.split or listed.get(bare_name(cell)), drawn.get(bare_name(cell), ())
            cases.append(Case(str(len(cases)), "", name, split or next(splits), said.labels, tuple(lesions)))
    # Whether the real split has both is for the cohort to say.
    known = (False,) * len(study.findings)
    cases += [Case(split, "", study.training_centres[0], split, known) for split in SPLITS[:2]]
    nowhere = {case.image_id: Address("", 0) for case in cases}
    described = {"findings": study.findings, "centres": list(sheets), "image_size": study.model.image_size}
    return Cohort.draft(study.storage, cases, nowhere, **described), scale  # type: ignore[arg-type]


def _timed_on(workers: Workers, stages: Sequence[Stage], findings: Sequence[str]) -> "Speed | None":
    """Here, or on a cluster as a task that holds what one worker holds."""
    if runtime.is_embedded():
        return _time_steps(workers, stages, findings)
    import ray

    from workloads.learning.network import Network

    # The weights may be on the driver's own disk, so they are tried here. Any weights take equally long.
    Network(stages[0].model, len(findings), stages[0].pretrained)
    runtime.connect()
    if any(ray.available_resources().get(name, 0) < wanted for name, wanted in workers.resources.items()):
        return None
    blank = [replace(stage, pretrained=None) for stage in stages]
    task = ray.remote(num_cpus=workers.cpus, num_gpus=int(workers.gpu), max_calls=1)(_time_steps)
    timing = task.remote(workers, blank, findings)
    try:
        return ray.get(timing, timeout=TIMING_SECONDS)
    except ray.exceptions.RayTaskError as error:
        raise (error.cause if isinstance(error.cause, CxrError) else error) from None
    except ray.exceptions.RayError:
        ray.cancel(timing, force=True)
        return None


def _time_steps(workers: Workers, stages: Sequence[Stage], findings: Sequence[str]) -> "Speed":
    import torch

    from workloads.learning.forecast import time_steps
    from workloads.learning.hardware import require_cuda
    from workloads.learning.world import World

    if workers.gpu:
        require_cuda()
    torch.set_num_threads(workers.cpus)
    world = World(torch.device("cuda" if workers.gpu else "cpu"), neighbours=max(runtime.cores() // workers.cpus, 1))
    try:
        return time_steps(stages, findings, world, workers.count)
    finally:
        torch.cuda.empty_cache()
