"""Time the case browser in Chromium, on made-up cases with five findings.

    python -m benchmarks.browser --cases 10000 100000

Beside each wall time stands the CPU time of the page's main thread, which a busy machine does not lengthen.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.chromium import chromium
from tests.workloads.evaluation.made import make_cases, make_scores
from tests.workloads.report.stored import stored_cohort
from workloads.cohort.case import label_matrix
from workloads.evaluation.metrics import sigmoid
from workloads.report.review import Review, browser_page, case_files
from workloads.storage import Location

FINDINGS = tuple("abcde")
DRAWN = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def write(folder: Path, count: int) -> Path:
    cases = [case for centre in "AB" for case in make_cases(centre, count // 2, FINDINGS, prevalence=0.15)]
    scores, cohort = make_scores(cases, FINDINGS), stored_cohort(folder, cases, FINDINGS)
    probabilities, labels = sigmoid(scores.logits.astype(float) - 1), label_matrix(cases)
    suspects = np.where(abs(labels - probabilities) > 0.8, probabilities, np.nan)
    paths = {case.image_id: f"export/2020/{case.patient}/{case.image_id}.dcm" for case in cases}
    maps, thresholds = dict(zip(paths, scores.maps, strict=True)), dict.fromkeys("AB", np.full(len(FINDINGS), 0.5))
    review, began = (
        Review(FINDINGS, cases, labels, probabilities, suspects, thresholds, maps, paths),
        time.process_time(),
    )
    (page := folder / "index.html").write_bytes(browser_page(review, "key", "made up", ()))
    print(f"{count:,} cases: {page.stat().st_size / 1e6:.1f} MB, written in {time.process_time() - began:.1f} s of CPU")
    tested = np.array([case.split == "test" for case in cases])
    for name, content in case_files(review, cohort, (abs(labels - probabilities)[:, 0] * tested).argmax()):  # the first
        (Location.of(folder) / name).write_bytes(content)
    return page


def measure(file: Path) -> None:
    with chromium() as browser:
        page = browser.new_page()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})
        steps = {
            "open": lambda: (page.goto(file.as_uri()), page.evaluate("document.getElementById('picture').decode()")),
            "list all": lambda: page.select_option("#kind", ""),
            "next case": lambda: page.keyboard.press("j"),
            "move the threshold": lambda: page.fill("#slider", "0.2"),
        }
        spent = 0.0
        for name, step in steps.items():
            began, before = time.perf_counter(), spent
            step()
            page.evaluate(DRAWN)
            wall, metrics = time.perf_counter() - began, session.send("Performance.getMetrics")["metrics"]
            spent = next(each["value"] for each in metrics if each["name"] == "TaskDuration")
            print(f"  {name}: {wall:.2f} s, {spent - before:.2f} s of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, nargs="+", default=[10_000])
    for count in parser.parse_args().cases:
        with TemporaryDirectory() as scratch:
            measure(write(Path(scratch), count))
