import re
from dataclasses import asdict
from html import unescape
from types import SimpleNamespace

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from mlflow import MlflowClient

from orchestrator.runs import HISTORIES, Results, Run
from orchestrator.tracking.address import embedded_uri
from orchestrator.tracking.experiment import Entry
from orchestrator.tracking.record import RunRecorder
from tests.workloads.evaluation.made import FINDINGS, evaluated, make_cases, make_history, make_scores
from workloads.storage import Location, file_name

CENTRES = ("A", "=서울 <iframe>")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    storage, cases = Location.of(tmp_path_factory.mktemp("storage")), [c for n in CENTRES for c in make_cases(n, 60)]
    evaluation, run = evaluated(cases, make_scores(cases)), Run(storage / "runs/key", "s", "t", "", ("x",), CENTRES, {})
    (run.folder / HISTORIES).write_json([asdict(make_history(stage, CENTRES)) for stage in ("patch", "whole")])
    for name in "tables/one.csv", *(f"centres/{file_name(centre)}/misses.png" for centre in CENTRES):
        (run.folder / name).write_bytes(name.encode())
    warnings = [f"Number {number}." for number in range(9)]
    (run := run.begin()).finish(
        results := Results(evaluation.metrics, evaluation.study_metrics, ["All is well."], warnings)
    )
    (recorder := RunRecorder(uri := embedded_uri(storage), run, CENTRES, (), False)).update(finished=True)
    client = MlflowClient(uri)
    parent = client.get_run(recorder.id)
    children = {r.info.run_name: r for r in client.search_runs([parent.info.experiment_id]) if "centre" in r.data.tags}
    return SimpleNamespace(**locals())


def test_a_centre_has_the_few_metrics_that_a_lead_compares(recorded):
    rates = {f"{metric}/{name}" for metric in ("auc", "sensitivity", "specificity") for name in (*FINDINGS, "abnormal")}
    for centre in CENTRES:
        logged = recorded.children[centre].data.metrics
        assert set(logged) == rates | {
            "auc/macro",
            "hit_rate/all",
            "whole/validation_loss",
            "whole/validation_auc/macro",
        }
        assert logged["auc/macro"] == recorded.results.centres[centre]["auc/macro"]


def test_every_metric_is_in_the_table(recorded, tmp_path):
    file = recorded.client.download_artifacts(recorded.parent.info.run_id, "metrics.csv", tmp_path)
    table = pd.read_csv(file, index_col="key")
    columns = {"A": recorded.results.centres["A"], f"'{CENTRES[1]}": recorded.results.centres[CENTRES[1]]}
    for heading, metrics in (columns | {"(all centres)": recorded.results.study}).items():
        assert table[heading].dropna().to_dict() == pytest.approx({k: v for k, v in metrics.items() if v is not None})


def test_the_files_reach_the_run_and_each_centre(recorded):
    def names(run):
        return {each.path for each in recorded.client.list_artifacts(run.info.run_id)}

    assert names(recorded.parent) == {"metrics.csv", "tables"}
    assert [names(child) for child in recorded.children.values()] == [{"metrics.csv", "misses.png"}] * 2


def test_the_description_begins_with_links_and_warnings_do_not_bury_the_verdict(recorded):
    links, _, *lines = recorded.parent.data.tags["mlflow.note.content"].splitlines()
    pages = dict(re.findall(r"\[(.+?)]\((.+?)\)", links))
    assert list(pages) == ["Report", "Compare the centres", "Curves", "All metrics", "All runs"]
    assert all("workflowType=machine_learning" in page for page in pages.values())
    assert all(child.info.run_id in pages["Compare the centres"] for child in recorded.children.values())
    assert [lines[0], *lines[3:]] == ["- All is well.", "- The report has 7 more warnings."]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"\\`*_<>&[]()!~|#@:-+=.\n 1a", "www.", "http://", "a.org", "&amp;"]), max_size=12))
def test_any_sentence_stays_plain_text_in_the_description(pieces):
    sentence, tags = " ".join(f"{''.join(pieces)}z".split()), []
    client = SimpleNamespace(log_batch=lambda run_id, **logged: tags.extend(logged["tags"]))
    Entry(client, SimpleNamespace(info=SimpleNamespace(run_id=""))).note([sentence])
    html = MarkdownIt().enable(["strikethrough", "table"]).render(tags[0].value)
    assert unescape(re.fullmatch(r"<ul>\n<li>([^<]*)</li>\n</ul>\n", html)[1]) == sentence
