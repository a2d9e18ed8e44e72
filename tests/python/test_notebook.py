"""The example notebook, in a real Jupyter kernel."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.command import TINY

NOTEBOOK = Path(__file__).parents[2] / "examples/tune_and_compare.ipynb"


def code_of(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_it_is_short_and_holds_no_output():
    cells = code_of(nbformat.read(NOTEBOOK, 4))
    assert sum(len(cell.source.splitlines()) for cell in cells) < 30
    assert not any(cell.outputs for cell in cells)


@pytest.mark.slow
def test_it_goes_from_a_study_to_a_tuned_compared_model_with_an_overlay(tmp_path):
    notebook = nbformat.read(NOTEBOOK, 4)
    parameters, ingest, run, search, comparison, metrics, overlay = code_of(notebook)
    settings = {"train.whole.epochs": 2, "tune.trials": 2, "train.curriculum": False}
    tiny = dict(each.split("=") for each in TINY if "{" not in each)
    parameters.source = f"images, settings = 121, {tiny | settings!r}"
    NotebookClient(notebook, timeout=1200, resources={"metadata": {"path": tmp_path}}).execute()

    def shown(cell, kind="text/html"):
        return "".join(output.get("data", {}).get(kind, "") for output in cell.outputs)

    assert "Cohort of 121 images" in shown(ingest)
    assert "<progress" in shown(run) and "Run baseline" in shown(run) and "<table" in shown(run)
    assert "<table" in shown(search) and "auc/macro" in shown(metrics)
    assert "best against own at AMC" in shown(comparison) and "AUC difference" in shown(comparison)
    assert len(shown(overlay, "image/png")) > 10_000
