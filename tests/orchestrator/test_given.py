"""`cxr evaluate` on a table of scores, with real MLflow. The images are already ingested, so Ray does not start."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from sklearn.metrics import roc_auc_score

from orchestrator.compare import compare_runs
from orchestrator.given import evaluate_given
from orchestrator.runs import Run
from tests.chromium import chromium
from tests.command import CXR, cxr
from tests.hospital import Site, table
from tests.servers import answers, free_ports, running
from workloads.errors import InputError
from workloads.storage import Location

SETTINGS = "evaluation.resamples=200", "pictures=false"


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    for name, first in ("A", 0), ("B", 100):
        for number in range(60):  # both hospitals use the same file names
            site[name].add(first + number, f"QQSECRET-{number}.dcm")
    files = pd.DataFrame(table(site.ingest(*SETTINGS)))
    labels = pd.DataFrame([site[row.centre].rows[row.path] for row in files.itertuples()])
    scores = (0.3 * labels + np.random.default_rng(0).uniform(0, 0.7, labels.shape)).round(3)
    rows = scores.assign(image=files.path, centre=files.centre)
    rows.to_csv(site.folder / "scores.csv", index=False)
    result = cxr("evaluate", site.folder / "scores.csv", site.write(), *SETTINGS)
    return SimpleNamespace(site=site, files=files, labels=labels, rows=rows, result=result)


def test_a_table_gets_a_runs_results_and_none_of_its_names_leaves_it(judged):
    result, files = judged.result, judged.files
    for centre, metrics in result["metrics"].items():
        tested = (files.centre == centre) & (files.split == "test")
        expected = roc_auc_score(judged.labels.nodule[tested], judged.rows.nodule[tested])
        assert (metrics["auc/nodule"], metrics["hit_rate/all"]) == (pytest.approx(expected), None)
    assert [(gap["centres"], gap["finding"]) for gap in result["gaps"][::3]] == [(["A", "B"], f) for f in judged.labels]
    assert result["model"] is None
    assert "cannot be checked" in " ".join(result["warnings"])
    kept = [
        file for folder in ("runs", "mlflow") for file in (judged.site.storage / folder).rglob("*") if file.is_file()
    ]
    assert not [file for file in kept if b"QQSECRET" in file.read_bytes()]


def test_a_table_of_test_images_alone_keeps_its_own_scale_and_compares_with_another_run(judged, tmp_path):
    tested = judged.rows[judged.files.split == "test"].drop(columns="effusion")
    tested.assign(nodule=100 * (1 - tested.nodule)).to_excel(file := tmp_path / "vendor.xlsx", index=False)
    study = judged.site.study(*SETTINGS)
    with pytest.raises(InputError, match="of the 60 test images of A have no row"):
        evaluate_given(str(file), study, all_images=True)
    done = evaluate_given(str(file), study, all_images=False)
    assert "no column for effusion" in " ".join(done.results.warnings)
    assert "for nodule, so it is 0.5" in " ".join(done.results.warnings)
    given = sorted(pd.read_parquet(done.run.predictions.path).nodule)
    assert given == pytest.approx(sorted(1 - tested.nodule), abs=1e-3)

    first = Run.open(Location.of(judged.result["folder"]))
    compared = compare_runs({"first": [first], "reversed": [done.run]}, study.evaluation)
    rows = pd.read_csv((compared.page.parent / "tables/differences.csv").path).query("metric == 'auc'")
    assert rows.value.tolist() == pytest.approx((1 - rows.reference).tolist())


def test_inside_mlflow_every_link_of_the_report_leads_to_its_section(judged, tmp_path):
    (port,) = free_ports(1)
    address, command = f"http://127.0.0.1:{port}", [CXR, "ui", judged.site.storage, "--port", port]
    with chromium() as browser, running(command, tmp_path, lambda: answers(f"{address}/health")):
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(120_000)
        run = MlflowClient(judged.result["tracking_uri"]).get_run(judged.result["run_id"]).info
        page.goto(f"{address}/#/experiments/{run.experiment_id}/runs/{run.run_id}/artifacts/report.html")
        report = page.frame_locator("iframe.mlflow-html-iframe")
        report.get_by_role("heading", name="Verdict").wait_for()
        links = report.locator("a").all()
        assert len(links) >= 8
        for link in links:
            link.click()
            top = report.locator(link.get_attribute("href")).evaluate("heading => heading.getBoundingClientRect().top")
            assert -2 < top < 100, link.inner_text()
