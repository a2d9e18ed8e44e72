import json
import re
import shutil
import subprocess
from functools import cache
from typing import get_type_hints

import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard
from pydantic import TypeAdapter, ValidationError

from orchestrator.cluster.gauges import ENDS, GAUGES
from tests.dashboards.prometheus import DASHBOARDS, dashboards, queries

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus is not installed")


def promtool(*arguments):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@needs_promtool
def test_the_alerts_fire_when_they_should_and_only_then():
    promtool("test", "rules", DASHBOARDS / "prometheus/alerts.test.yml")


@needs_promtool
def test_prometheus_accepts_the_scrape_config(tmp_path):
    folder = shutil.copytree(DASHBOARDS / "prometheus", tmp_path / "prometheus")
    (folder / "ray-token").write_text("token")
    promtool("check", "config", folder / "prometheus.yml")


@needs_promtool
def test_every_query_is_promql(tmp_path):
    rules = [{"record": f"panel_{number}", "expr": query} for number, (_, query) in enumerate(queries())]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")


def test_the_gauges_that_are_shown_are_those_that_are_exported():
    shown = str(queries()) + (DASHBOARDS / "prometheus/alerts.yml").read_text()
    assert set(re.findall(r"ray_cxr_(\w+)", shown)) == {*GAUGES, f"{ENDS}_total"}


def test_the_gpu_panels_use_gauges_and_labels_that_ray_has():
    from ray.dashboard.modules.reporter.reporter_agent import METRICS_GAUGES

    used = {name for title, query in queries() if "GPU" in title for name in re.findall(r"ray_(node_\w+)", query)}
    assert len(used) == 3
    for name in used:
        assert {"ip", "GpuIndex"} <= set(METRICS_GAUGES[name].view.columns)


def test_no_two_panels_overlap():
    for dashboard in dashboards():
        places = [panel["gridPos"] for panel in dashboard["panels"]]
        cells = [(p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"])]
        assert len(cells) == len(set(cells))
        assert max(x for x, _ in cells) < 24


def grafana_faults(dashboard):
    """Grafana's SDK drops a key that its schema lacks, and has the type of every other."""
    register_default_plugins()
    understood = Dashboard.from_json(dashboard)
    kept = dict(leaves(json.loads(JSONEncoder().encode(understood))))
    return [*(path for path, value in leaves(dashboard) if kept.get(path) != value), *mistyped(understood)]


def leaves(tree, path=""):
    if not isinstance(tree, dict | list):
        yield path, tree
    for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        yield from leaves(branch, f"{path}/{key}")


def mistyped(value):
    for each in value if isinstance(value, list) else ():
        yield from mistyped(each)
    for name, kind in get_type_hints(type(value)).items() if hasattr(value, "to_json") else ():
        try:
            adapter(kind).validate_python((getattr(value, name),))
        except ValidationError:
            yield name
        yield from mistyped(getattr(value, name))


@cache
def adapter(kind):
    return TypeAdapter(tuple[kind], config={"arbitrary_types_allowed": True})


def test_the_dashboards_meet_grafanas_schema():
    for dashboard in dashboards():
        assert grafana_faults(dashboard) == []
    dashboard["panels"][0] |= {"titel": "", "gridPos": {"x": "left", "y": 0, "w": 8, "h": 8}}
    dashboard["graphTooltip"] = 7
    assert grafana_faults(dashboard) == ["/panels/0/titel", "graph_tooltip", "x"]
