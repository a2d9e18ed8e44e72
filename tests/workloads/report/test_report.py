import re
import shutil
from dataclasses import replace
from html import unescape

import cv2
import numpy as np
import pytest

from tests.workloads.evaluation.made import FINDINGS, QUICK, evaluated, make_cases, make_history, make_run, make_scores
from tests.workloads.report.stored import stored_cohort
from workloads.cohort.case import Lesion
from workloads.evaluation.arms import Arm
from workloads.evaluation.comparison import compare
from workloads.evaluation.history import History
from workloads.report import drawing
from workloads.report.choosing import Shown, fixed_cases, galleries
from workloads.report.comparison import render_comparison
from workloads.report.gallery import TILE, strip
from workloads.report.overlay import OUTLINE, WHITE
from workloads.report.peaks import peak_chart
from workloads.report.report import Facts, render_report

ODD_CENTRE, ODD_FINDING = '../분당 <i>"A" 5%', "_기흉 <script>$x_$ 'b'"
NAMES = ("nodule", ODD_FINDING, "values")
LEFT_OUT = {"left_out": [{"verdict": "skipped", "reason": "a lateral view", "files": 7}], "notes": []}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    cases = make_cases("AMC", 120, NAMES, repeats=0.3) + make_cases("no tests", 1, NAMES)
    cases += make_cases(ODD_CENTRE, 60, NAMES, prevalence=[0.4, 0.1, 0], drawn=False)
    # These have no picture in the store, so showing one is an error.
    cases[::2] = [replace(case, burned_in=True) for case in cases[::2]]
    described = {"synthetic": ["AMC"], "summary": {"centres": {"AMC": LEFT_OUT}}}
    return stored_cohort(tmp_path_factory.mktemp("storage"), cases, NAMES, **described)


@pytest.fixture(scope="module")
def evaluation(cohort):
    return evaluated(cohort.cases, make_scores(cohort.cases, NAMES), NAMES)


@pytest.fixture(scope="module")
def report(cohort, evaluation):
    histories = [make_history(stage, cohort.centres, NAMES) for stage in ("patch", "whole")]
    facts = Facts("<b>study</b>", "default", {"seed": "<u>0</u>"}, {"torch": "2.9"}, ["AMC"], ["Few <u>tests</u>."])
    return render_report(cohort, evaluation, histories, facts)


@pytest.fixture(scope="module")
def comparison_page(cohort):
    arms = [
        Arm(name, [make_run(cohort.cases, NAMES, seed=seed) for seed in seeds])
        for name, seeds in {"<u>base</u>": (0, 1), "곡선 $1$": (2, 3), "single": (4,)}.items()
    ]
    return render_comparison(compare(arms, QUICK), cohort)


def words(page):
    return " ".join(
        unescape(re.sub(r"<style.*?</style>|<script.*?</script>|<[^>]*>", " ", page.decode(), flags=re.S)).split()
    )


def test_the_page_opens_with_the_warning_and_the_verdict(report, evaluation):
    opening = words(report.files["report.html"]).partition("Classification")[0]
    assert opening.index("The images of AMC are made up") < opening.index("Verdict")
    assert opening.index("Warnings Few <u>tests</u>.") < opening.index("Verdict")
    assert f"Macro AUC {evaluation.metrics['AMC']['auc/macro']:.2f} (" in opening
    assert "The model was not trained on this centre." in opening
    assert "No test images, so nothing can be said." in opening


def test_the_page_shows_the_numbers_that_are_logged(report, evaluation):
    metrics, text = evaluation.metrics["AMC"], words(report.files["report.html"])
    keys = ("positives", "negatives", "auc", "auc_low", "auc_high", "sensitivity")
    assert "nodule {} {} {:.3f} {:.3f} to {:.3f} {:.2f}".format(*(metrics[f"{k}/nodule"] for k in keys)) in text
    assert "7 files skipped: a lateral view" in text
    assert "took 11,000 images" in text
    assert not re.search(r"\b(nan|None|inf)\b", text)


def test_no_identifier_path_or_date_reaches_a_page(cohort, report, comparison_page):
    for page in (report.files["report.html"].decode(), comparison_page.decode()):
        assert not {case.patient for case in cohort.cases} & set(re.findall(r"\w+", page))
        assert cohort.location.parent.parent.path not in page
        assert not re.search(r"\d{4}-\d\d-\d\d", page)


def test_every_centre_gets_the_same_pictures_under_names_of_our_own(report):
    assert list(report.centres) == [ODD_CENTRE, "AMC", "no tests"]
    assert len({tuple(files) for files in report.centres.values()}) == 1
    figures = {f"figures/{name}.png" for name in ("auc", "roc", "reliability", "training", "embedding")}
    assert {name for name in report.files if not name.startswith("tables/")} == {"report.html", *figures}
    for name, png in (*report.centres[ODD_CENTRE].items(), *((name, report.files[name]) for name in figures)):
        assert re.fullmatch(r"[a-z_/]+\.png", name)
        assert cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE).std() > 5


@pytest.mark.parametrize(("patients", "histories"), [(1, [History("whole", "CPU")]), (3, [])])
def test_the_least_of_studies_still_gets_the_same_page_each_time(tmp_path, patients, histories):
    cases = [replace(case, age=None, vendor=None) for case in make_cases("A", patients, ("a",), drawn=False)]
    parts = stored_cohort(tmp_path, cases, ("a",)), evaluated(cases, make_scores(cases, ("a",)), ("a",))
    report = render_report(*parts, histories, Facts("least"))
    assert not {"Training", "Synthetic", "Between"} & set(words(report.files["report.html"]).split())
    assert render_report(*parts, histories, Facts("least")) == report


def test_fixed_cases_are_the_same_for_any_model(cohort, evaluation):
    other = evaluated(cohort.cases, make_scores(cohort.cases, NAMES, seed=1), NAMES)
    assert fixed_cases(other.sample) == fixed_cases(evaluation.sample)
    assert {shown.finding for shown in fixed_cases(other.sample)} == {0, 1, 2}


def test_each_gallery_holds_what_its_title_says(evaluation):
    sample = evaluation.sample.at("AMC")
    called, chosen = sample.probabilities >= sample.thresholds, galleries(sample)
    for kind, expected in {"hits": (1, True), "misses": (1, False), "false_alarms": (0, True)}.items():
        assert {(sample.labels[shown], called[shown]) for shown in chosen[kind]} == {expected}
    assert min(sample.labels[shown.case, :-1].sum() for shown in chosen["several_findings"]) > 1


def test_the_worst_misses_are_shown_drawn_or_not_with_their_ids_and_places(cohort, evaluation, report):
    sample = evaluation.sample.at("AMC")
    missed = (sample.labels[:, 0] == 1) & (sample.probabilities[:, 0] < sample.thresholds[0])
    worst = sorted(np.flatnonzero(missed), key=lambda case: sample.probabilities[case, 0])
    place, first = next((n, case) for n, case in enumerate(worst, 1) if not sample.cases[case].burned_in)
    said = rf"nodule ?, miss {place} of {len(worst)}: present; [^:]*? image {sample.cases[first].image_id}"
    assert re.search(said, words(report.files["report.html"]))

    undrawn = replace(
        sample, cases=tuple(replace(c, lesions=()) if i == first else c for i, c in enumerate(sample.cases))
    )
    assert galleries(undrawn)["misses"][0] == (first, 0)
    assert [len(strip(cohort, [each], Shown(first, 0)).tiles) for each in (sample, undrawn)] == [3, 2]


def test_lesion_and_peak_land_on_the_picture_at_its_own_aspect_ratio(tmp_path):
    lesion = Lesion("nodule", 0.5, 0, 1, 0.25)
    case = replace(make_cases("A", 2)[1], labels=(True,) * 3, lesions=(lesion,), rows=1000, columns=500)
    sample = evaluated([case], make_scores([case], aim=1)).sample
    _, drawn, mapped = strip(stored_cohort(tmp_path, [case], FINDINGS), [sample], Shown(0, 0)).tiles
    outline, cross = (np.argwhere((t == c).all(axis=2)) / TILE for t, c in ((drawn, OUTLINE), (mapped[:99], WHITE)))
    assert [*outline.min(axis=0), *outline.max(axis=0)] == pytest.approx([0, 0.5, 0.25, 0.75], abs=0.02)
    assert cross.mean(axis=0) == pytest.approx([0.125, 0.625], abs=0.04)


def test_a_shortcut_shows_as_one_dot_in_its_corner(cohort, evaluation):
    sample = evaluation.sample.at("AMC")
    maps = np.zeros_like(sample.scores.maps)
    maps[..., 0, -1] = 1
    chart = peak_chart(cohort, replace(sample, scores=replace(sample.scores, maps=maps)), True)
    axes, metrics = chart.panels[0], evaluation.metrics["AMC"]
    assert [dots.get_offsets().tolist() for dots in axes.collections] == [[[31 / 32, 1 / 32]]] * 2
    assert axes.yaxis_inverted()
    counts = f"hits {metrics['true_positives/nodule']}, false alarms {metrics['false_positives/nodule']}"
    assert axes.get_title() == f"nodule\n{counts}"


def test_without_a_korean_font_the_page_keeps_the_letters_and_the_png_spells_them_out(monkeypatch):
    monkeypatch.setattr(drawing, "_drawable", frozenset)
    with drawing.styled():
        chart = drawing.Chart([drawing.panel("서울 $a$", 2)])
        assert "서울 $a$" in drawing.for_page(chart).svgs[0]
        drawing.chart_png(chart)
    assert chart.panels[0].get_title("left") == "seoul $a$"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_in_a_browser_odd_names_stay_text_and_nothing_is_fetched(report, comparison_page):
    from playwright.sync_api import sync_playwright

    # Chromium's own background calls go to a name that never resolves.
    quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        for html, anchors in ((report.files["report.html"], 9), (comparison_page, 0)):
            page, events = browser.new_page(viewport={"width": 800, "height": 600}), []
            page.on("console", events.append)
            page.on("request", lambda r, events=events: r.url.startswith("blob:") or events.append(r.url))
            # MLflow shows an HTML artifact like this.
            page.set_content('<iframe sandbox="allow-scripts" width="760" height="560"></iframe>')
            show = "html => frames[0].location = URL.createObjectURL(new Blob([html], {type: 'text/html'}))"
            page.evaluate(show, html.decode())
            frame = page.frames[1]
            frame.wait_for_url("blob:**")

            assert frame.locator("h3", has_text=ODD_CENTRE).count() > 1
            assert frame.locator(".key li", has_text=ODD_CENTRE).count() > 0
            assert frame.locator("svg text", has_text=ODD_FINDING).count() > 0
            assert frame.locator("body script, i, u, h1 b").count() == 0
            assert frame.evaluate("document.images.length > 9 && [...document.images].every(i => i.naturalWidth)")
            assert frame.evaluate("document.documentElement.scrollWidth <= innerWidth")
            targets = frame.evaluate("[...document.querySelectorAll('nav a')].map(a => a.hash)")
            assert [frame.locator(target).count() for target in targets] == [1] * anchors
            assert events == []

            page.evaluate("document.querySelector('iframe').width = 390")
            frame.wait_for_function("() => innerWidth == 390")
            assert frame.evaluate("document.documentElement.scrollWidth <= innerWidth")
            scale = "Math.hypot(t.getScreenCTM().a, t.getScreenCTM().b)"
            sizes = f"[...document.querySelectorAll('svg text')].map(t => parseFloat(t.style.fontSize) * {scale})"
            assert min(frame.evaluate(sizes)) >= 11
