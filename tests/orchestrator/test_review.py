"""`cxr review` on an ingested cohort with made-up scores, and its page in Chromium."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml

from orchestrator import review as reviewing
from orchestrator.ingest.run import ingest
from orchestrator.review import review_run
from orchestrator.runs import Results, Run
from orchestrator.study import load_study
from tests.chromium import chromium
from tests.command import cxr
from tests.hospital import Site, decode_here, picture
from tests.workloads.evaluation.made import QUICK, make_scores
from workloads.errors import InputError
from workloads.evaluation.evaluate import evaluate
from workloads.evaluation.operating import fit_operating_points
from workloads.evaluation.predictions import predictions_table
from workloads.learning.model import SavedModel
from workloads.storage import Location

CENTRE, FINDING = '=분당 </script><i>"A"', "@기흉 <img src=x onerror=alert(1)>"
FINDINGS, WRONG = ("nodule", FINDING), range(0, 150, 13)


def file_name(number):
    return f'=QQSECRET <b>"{number}", $&.dcm'


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("review"))
    for number in range(150):
        pixels, effusion = picture(number), number % 5 < 2
        pixels[26:38, 5:16] = np.maximum(pixels[26:38, 5:16], 3300 * effusion)
        tags = {"ViewPosition": ("AP", "PA")[number % 4 > 0], "BurnedInAnnotation": "YES" if number == 7 else "NO"}
        row = {"effusion": int(effusion != (number in WRONG)), "split": ("train", "test", "validation")[number % 7 % 3]}
        site[CENTRE if number % 2 else "B"].add(number, file_name(number), pixels, tags=tags, **row)
    tree = yaml.safe_load(site.write().read_text()) | {"findings": list(FINDINGS)}
    for centre in tree["centres"].values():
        centre["names"] = {FINDING: "effusion"}
    with (boxes := site.folder / "boxes.csv").open("w", newline="") as sheet:
        drawn = ((file_name(number), "nodule", 20, 24, 10, 12) for number in range(0, 150, 6))
        csv.writer(sheet).writerows([("image", "finding", "x", "y", "width", "height"), *drawn])
    tree["centres"]["B"]["lesions"] = str(boxes)
    (site.folder / "study.yaml").write_text(yaml.safe_dump(tree))
    cohort = ingest(study := load_study(site.folder / "study.yaml"), decode_here).cohort
    # Pseudonyms are new in each storage, and the made-up scores must not depend on them.
    scores = make_scores([replace(case, patient=case.image_id) for case in cohort.cases], FINDINGS, auc=0.75)
    points = fit_operating_points(FINDINGS, cohort.cases, scores.logits, QUICK)
    run = Run(study.storage / "runs/0123456789abcdef", study.name, "<u>run</u>", "", (), cohort.centres, {}).begin()
    with run.predictions.writing() as sink:
        pq.write_table(predictions_table(FINDINGS, cohort.cases, scores, points), sink)
    SavedModel(run.model, study.model, points, "", ()).save(b"", [], "")
    run.keep(cohort, scores.of([case.image_id for case in cohort.cases if case.split == "test"]), [])
    run.finish(Results(evaluate(FINDINGS, cohort.cases, scores, points, QUICK).metrics, {}, []))
    result = cxr("review", run.folder)
    worklist, table = pd.read_csv(result["worklist"]), pd.read_parquet(run.predictions.path)
    return SimpleNamespace(**locals())


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, made):
    page, events, address = browser.new_page(), [], Path(made.result["page"])
    for event in "console", "pageerror", "dialog":
        page.on(event, events.append)
    page.on("request", lambda r: r.url.startswith((address.parent.as_uri(), "blob:")) or events.append(r.url))
    page.goto(address.as_uri())
    yield page
    page.close()
    assert events == []


def counts(page):
    return [int(page.inner_text(name)) for name in ("#hits", "#misses", "#false-alarms", "#true-negatives")]


def expected_counts(rows, threshold):
    called, present = rows.nodule >= threshold, rows.nodule_label == 1
    return [each.sum() for each in (called & present, ~called & present, called & ~present, ~called & ~present)]


def test_the_worklist_has_the_reports_errors_with_the_most_confident_first(made):
    assert list(made.worklist) == ["path", "image_id", "centre", "split", "finding", "label", "probability", "kind"]
    assert made.result["counts"] == made.worklist.kind.value_counts().to_dict()
    metrics = made.run.results().centres["B"]
    kinds = made.worklist.query("centre == 'B' and finding == 'nodule'").kind.value_counts()
    assert kinds["miss"] == metrics["positives/nodule"] - metrics["true_positives/nodule"]
    assert kinds["false_alarm"] == metrics["false_positives/nodule"]
    for _, rows in made.worklist.groupby(["kind", "finding"]):
        assert (rows.label - rows.probability).abs().is_monotonic_decreasing


def test_only_wrong_labels_are_suspect_in_every_split_and_no_cell_is_a_formula(made):
    suspects = made.worklist.query("kind == 'suspect_label'")
    assert set(suspects.path) <= {f"'{file_name(number)}" for number in WRONG}
    assert len(suspects) >= 0.8 * len(WRONG)
    assert set(suspects.split) == {"train", "validation", "test"}
    assert (set(suspects.finding), set(suspects.centre)) == ({f"'{FINDING}"}, {f"'{CENTRE}", "B"})


def test_all_of_it_is_private_and_a_picture_marked_as_burned_in_is_not_there(made):
    files = [file for file in made.site.storage.rglob("*") if file.is_file()]
    assert {file.relative_to(made.site.storage).parts[0] for file in files if b"QQSECRET" in file.read_bytes()} == {
        "private"
    }
    shown = {file.stem for file in Path(made.result["page"]).parent.glob("pictures/*")}
    burned_in = {case.image_id for case in made.cohort.cases if case.burned_in}
    assert shown == {*made.table.image_id, *made.worklist.image_id} - burned_in


def test_a_second_review_reads_no_picture(made, monkeypatch):
    before = Path(made.result["page"]).read_bytes()
    for name in "describe", "case_files":
        monkeypatch.delattr(reviewing, name)
    assert review_run(made.run).page.read_bytes() == before


@pytest.mark.parametrize("why", ["pictures: false", "no longer in the storage"])
def test_without_pictures_or_paths_the_errors_are_still_listed(made, tmp_path, why):
    gone = ("private",) if why == "pictures: false" else ("private", "pixels")
    shutil.copytree(made.site.storage, tmp_path / "runs", ignore=shutil.ignore_patterns(*gone))
    run = Run.open(Location.of(tmp_path / "runs/runs" / made.run.folder.name))
    done = review_run(replace(run, settings={"pictures": str(why != "pictures: false").lower()}))
    assert done.counts["miss"] == made.result["counts"]["miss"]
    assert why in done.page.read_bytes().decode()
    assert not list(tmp_path.glob("runs/private/**/*.jpg"))
    assert (tmp_path / "runs/private").stat().st_mode & 0o077 == 0


def test_an_unfinished_run_is_refused(made):
    with pytest.raises(InputError, match="has not finished"):
        review_run(replace(made.run, folder=made.run.folder.parent / "other"))


def test_the_counts_follow_the_filters_and_the_threshold(made, page):
    rows, threshold = made.table.query("split == 'test'"), made.points.thresholds[0]
    assert counts(page) == expected_counts(rows, threshold)
    page.select_option("#centre", label="B")
    page.select_option("#view", label="AP")
    rows = rows[rows.image_id.isin(c.image_id for c in made.cohort.cases if (c.centre, c.view) == ("B", "AP"))]
    assert counts(page) == expected_counts(rows, threshold)
    page.fill("#slider", "0.05")
    assert counts(page) == expected_counts(rows, 0.05) != expected_counts(rows, threshold)
    assert page.inner_text("#place") == f"1 of {sum(counts(page)[1:3])}"
    assert page.is_visible("#caution")
    page.click("#reset")
    assert counts(page) == expected_counts(rows, threshold)


def test_the_keys_step_through_the_misses_in_the_worklists_order(made, page):
    page.select_option("#kind", "miss")
    misses = made.worklist.query("kind == 'miss' and finding == 'nodule'")
    assert len(misses) > 2
    for path in misses.path:
        assert page.inner_text("#facts").endswith(f"path: {path[1:]}")
        page.keyboard.press("ArrowRight")
    page.select_option("#order", "doubtful")
    assert misses.image_id.iloc[-1] in page.inner_text("#facts")


def test_map_and_lesion_lie_on_the_picture_and_can_be_switched_off(made, page):
    page.fill("#search", next(c.image_id for c in made.cohort.cases if c.split == "test" and c.lesions))
    page.wait_for_function("[...document.images].every(image => image.complete && image.naturalWidth)")
    frame, lesion = (page.locator(name).evaluate("e => e.getBoundingClientRect()") for name in ("#picture", "polygon"))
    assert frame["width"] / frame["height"] == pytest.approx(40 / 48, abs=0.01)
    place = [(lesion[at] - frame[at]) / frame[side] for at, side in (("x", "width"), ("y", "height"))]
    assert place == pytest.approx([0.5, 0.5], abs=0.01)
    page.click("h1")
    views = [page.locator("#stage").screenshot()]
    for key in "mlml":
        page.keyboard.press(key)
        views.append(page.locator("#stage").screenshot())
    assert len(set(views)) == 4
    assert views[0] == views[-1]


def test_marks_outlive_a_reload_and_their_export_corrects_the_cohort(made, page, tmp_path):
    page.select_option("#finding", label=FINDING)
    page.select_option("#kind", "suspect")
    page.select_option("#centre", label=CENTRE)
    for key in ("w", "j", "u", "j", "w", "w"):
        page.keyboard.press(key)
    assert page.locator("i, u, b, img[src=x]").count() == 0
    page.reload()
    with page.expect_download() as download:
        page.get_by_text(f"Export 2 marks for {CENTRE}").click()
    download.value.save_as(sheet := tmp_path / "corrections.csv")
    assert not [cell for row in csv.reader(sheet.open()) for cell in row if cell.startswith(("=", "@"))]

    tree = made.tree | {"name": "corrected"}
    tree["centres"] = tree["centres"] | {CENTRE: tree["centres"][CENTRE] | {"corrections": str(sheet)}}
    (file := made.site.folder / "corrected.yaml").write_text(yaml.safe_dump(tree))
    after = ingest(load_study(file), decode_here).cohort
    changed = {
        new.image_id: new.labels[1] for old, new in zip(made.cohort.cases, after.cases, strict=True) if old != new
    }
    first, second = made.worklist.query("kind == 'suspect_label' and centre != 'B'")[:2].itertuples()
    assert changed == {first.image_id: not first.label, second.image_id: None}
