import shutil
import subprocess
from dataclasses import replace
from io import BytesIO

import pandas as pd
import pytest

from tests.workloads.evaluation.made import QUICK, evaluated, make_cases, make_history, make_run, make_scores
from workloads.evaluation.arms import Arm
from workloads.evaluation.comparison import compare
from workloads.report.tables import comparison_tables, run_tables

ODD, FINDINGS = r"=A1 & 5% \input{x} ~^", ("small_nodule", "[#1] <$>")
CASES = make_cases("A", 150, FINDINGS, [0.3, 0.03]) + make_cases(ODD, 150, FINDINGS, [0.3, 0])


@pytest.fixture(scope="module")
def evaluation():
    return evaluated(CASES, make_scores(CASES, FINDINGS), FINDINGS)


@pytest.fixture(scope="module")
def files(evaluation):
    arms = [Arm(c, [replace(make_run(CASES, FINDINGS, seed=i), trained_on=[c])]) for i, c in enumerate((ODD, "A"))]
    histories = [make_history(stage, ["A"], FINDINGS) for stage in ("patch", "whole")]
    return comparison_tables(compare(arms, QUICK)) | run_tables(evaluation, histories)


def read(files, name):
    return pd.read_csv(BytesIO(files[f"tables/{name}.csv"]))


def test_the_csv_files_hold_the_logged_numbers_as_numbers_and_names_as_text(files, evaluation):
    rows, metrics = read(files, "table2_classification").set_index(["centre", "finding"]), evaluation.metrics["A"]
    for column in "positives", "auc", "auc_low", "accuracy", "sensitivity_high", "specificity", "ppv", "npv":
        assert rows.loc["A", "small_nodule"][column] == pytest.approx(metrics[f"{column}/small_nodule"])
    assert "auc" in rows.loc["A", FINDINGS[1]].too_few.split()
    assert pd.isna(rows.loc[f"'{ODD}", FINDINGS[1]].auc)
    sizes = read(files, "table3_lesion_size").set_index(["centre", "finding", "size"])
    assert sizes.auc["A", "small_nodule", "3 to 5 cm"] == pytest.approx(metrics["size_auc/small_nodule/3_to_5_cm"])
    assert read(files, "table1_training")[["epoch", "images"]].to_numpy().tolist() == [[5, 11_000]]
    differences = read(files, "differences")
    assert differences.difference.min() < 0
    assert differences.difference.tolist() == pytest.approx((differences.value - differences.reference).tolist())
    assert len(read(files, "train_by_test").query("finding == 'macro'")) == 4


def test_latex_escapes_names(files):
    assert rb"=A1 \& 5\% \textbackslash{}input\{x\}" in files["tables/table2_classification.tex"]
    assert not any(rb"\input" in content for name, content in files.items() if name.endswith(".tex"))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(files, tmp_path):
    tables = b"\n".join(content for name, content in files.items() if name.endswith(".tex"))
    preamble = rb"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    (tmp_path / "paper.tex").write_bytes(preamble + tables + rb"\end{document}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
