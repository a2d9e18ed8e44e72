"""Storages with runs in every state, made without training, and a way to kill a clean at any write."""

from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from orchestrator.planning import plan_training
from orchestrator.runs import Results
from tests.hospital import TINY_NETWORK, Site
from workloads.cohort.erasure import as_parquet
from workloads.errors import Diverged
from workloads.evaluation.scores import Scores
from workloads.fingerprint import fingerprint
from workloads.storage import Location

WEIGHT_BYTES = 100_000
PAGE = b'<img src="data:image/jpeg;base64,UkFESU9HUkFQSA==">'


class Killed(BaseException):
    pass


def site_with(folder, images=20):
    site = Site(folder)
    site["A"].add_many(range(images))
    return site


def weights(name):
    return np.random.default_rng(int(fingerprint(name), 16)).bytes(WEIGHT_BYTES)


def stage_in(storage, name, finished=True):
    folder = storage / "stages" / name
    (folder / "history.json").write_json({"epochs": [{"validation": {"A": {"auc": {"nodule": name}}}}]})
    (folder / "validation/1.npy").write_bytes(b"logits")
    (folder / ("weights.safetensors" if finished else "checkpoint.safetensors")).write_bytes(weights(name))
    return folder


def run_in(site, *settings, error=None, finished=True):
    """With `error` it failed, after a checkpoint."""
    study, cohort = site.study(*TINY_NETWORK, *settings), site.ingest(*settings).cohort
    run = plan_training(study, cohort, None, []).run
    run = replace(run, stages=(run.stages[-1].replace("whole", "patch"), run.stages[-1])).begin()
    finished = finished and not error
    _, whole = (stage_in(study.storage, s.split("/")[1], finished or "patch" in s) for s in run.stages)
    if error:
        with pytest.raises(type(error)), run.noting_failure():
            raise error
    if finished:
        scored = [case for case in cohort.cases if case.split != "train"]
        ids = np.array([case.image_id for case in scored])
        scores = Scores(ids, *(np.arange(len(ids), dtype=np.float32)[:, None],) * 3)
        scores.save(study.storage / "scores" / fingerprint(run.stages) / "scores.npz")
        columns = {name: [getattr(case, name) for case in scored] for name in ("image_id", "patient", "split")}
        run.predictions.write_bytes(as_parquet(pa.table(columns)))
        run.report.write_bytes(PAGE)
        (run.model / "weights.safetensors").write_bytes((whole / "weights.safetensors").read_bytes())
        seen = (f"{case.image_id}\n{case.patient}\n" for case in cohort.cases if case.split != "test")
        (run.model / "seen.txt").write_bytes("".join(seen).encode())
        run.keep(cohort, scores.of([case.image_id for case in scored if case.split == "test"]), [])
        run.finish(Results({"A": {"auc/macro": 0.75}}, {}, []))
    return run


def diverged_in(site, *settings):
    return run_in(site, *settings, error=Diverged("The loss is no number."))


def contents(storage):
    """Every file's bytes, without those by which processes take turns."""
    files = (file.path for file in storage.files() if "/.lease/" not in file.path)
    return {path: (storage / path).read_bytes() for path in files}


def holders(storage, words):
    """The files that hold any of the words, with Parquet decompressed and NumPy's wide characters narrowed."""
    for path, data in contents(storage).items():
        if path.endswith(".parquet"):
            data = repr(pq.read_table((storage / path).reading()).to_pydict()).encode()
        if any(word.encode() in data.replace(b"\0", b"") for word in words):
            yield path


@contextmanager
def killed_after(after, monkeypatch):
    """Nothing is written or deleted after that many times. Yields a list that holds something if it came to that."""
    changes, struck = count(), []

    def counting(method):
        def call(place, *arguments):
            if "/launches/" not in place.uri and next(changes) >= after:
                struck.append(place)
                raise Killed
            return method(place, *arguments)

        return call

    with monkeypatch.context() as patch, suppress(Killed):
        for name in "writing", "delete":
            patch.setattr(Location, name, counting(getattr(Location, name)))
        yield struck
