"""Score files with a trained model, here or on Ray. Rows are noted as they come, so the same call also resumes."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass

from orchestrator.cluster import runtime
from orchestrator.console import progress
from orchestrator.lease import lease
from orchestrator.predict.actors import score_on_ray
from workloads.cohort.sources import Source, find_sources
from workloads.errors import InputError
from workloads.learning.model import CARD, SavedModel
from workloads.prediction.folder import OutFolder, Row

MANY = 500  # files; fewer are scored before Ray's workers would have loaded the model
SECONDS_BETWEEN_NOTES = 2.0  # bounds the work that a kill can undo

Rows = Generator[Row, None, None]


@dataclass(frozen=True)
class Predicted:
    rows: list[Row]  # one for each input file, by path
    reused: int


def predict(model: SavedModel, places: Sequence[str], out: OutFolder, on_ray: bool | None = None) -> Predicted:
    sources = [source for source in find_sources(places) if not out.is_result(source)]
    if not sources:
        raise InputError(f"{', '.join(places)}: these are results, not images. Name a file, or a folder of them.")
    with lease(out.own, "these predictions"):
        (out.own / CARD).write_bytes((model.folder / CARD).read_bytes())
        rows = list(out.recall(sources))
        done = {row.source for row in rows}
        if waiting := [source for source in sources if source not in done]:
            score = score_on_ray if (ray_pays(len(waiting)) if on_ray is None else on_ray) else _score_here
            rows += _noted(score(model, waiting, out), out, len(done), len(sources))
        rows.sort(key=lambda row: row.source.path)
        out.write_table(model.findings, rows)
    return Predicted(rows, len(done))


def ray_pays(files: int) -> bool:
    """Only with more than this process can use by itself, which is every core and one GPU."""
    if files < MANY:
        return False
    if not runtime.is_embedded():
        return True
    import torch

    return torch.cuda.device_count() > 1


def _score_here(model: SavedModel, sources: Sequence[Source], out: OutFolder) -> Rows:
    from workloads.prediction.scorer import Scorer  # PyTorch, which a job with nothing new never needs

    with closing(Scorer(model, out)) as scorer:
        yield from scorer.rows(sources)


def _noted(coming: Rows, out: OutFolder, done: int, total: int) -> list[Row]:
    rows: list[Row] = []
    noted, due = 0, 0.0
    try:
        with progress() as advance, closing(coming):
            for row in coming:
                rows.append(row)
                advance("Scoring", done + len(rows), total, "files")
                if time.monotonic() >= due:
                    out.remember(rows[noted:])
                    noted, due = len(rows), time.monotonic() + SECONDS_BETWEEN_NOTES
    finally:
        out.remember(rows[noted:])
    return rows
