"""The dashboards' queries, and a real Prometheus with the shipped configuration to put them to."""

import json
import shutil
import time

import requests
import yaml

from tests.cluster.lab import JOBS
from tests.servers import ROOT, answers

DASHBOARDS = ROOT / "dashboards"
PROMETHEUS = "http://127.0.0.1:9090"


def dashboards():
    return [json.loads(file.read_text()) for file in sorted(DASHBOARDS.glob("grafana/dashboards/*.json"))]


def queries():
    """Each with its panel's title."""
    panels = (panel for dashboard in dashboards() for panel in dashboard["panels"])
    return [(panel["title"], target["expr"]) for panel in panels for target in panel["targets"]]


def alerts():
    return yaml.safe_load((DASHBOARDS / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]


def start_prometheus(lab):
    folder = shutil.copytree(DASHBOARDS / "prometheus", lab.folder / "prometheus")
    config = folder / "prometheus.yml"
    config.write_text(config.read_text().replace("http://cxr-head-svc.cxr.svc:8265", JOBS).replace("15s", "3s"))
    (folder / "ray-token").write_text(lab.user["RAY_AUTH_TOKEN"])
    options = f"--config.file={config}", f"--storage.tsdb.path={folder}/data", "--web.listen-address=127.0.0.1:9090"
    lab.spawn("prometheus", ("prometheus", *options), {})
    lab.wait_for("prometheus", lambda: answers(f"{PROMETHEUS}/-/ready"))


def series(query, seconds=3600):
    """Over the last so many seconds, each as its labels and its values."""
    span = {"start": (now := time.time()) - seconds, "end": now, "step": 2}
    answer = requests.get(f"{PROMETHEUS}/api/v1/query_range", {"query": query, **span}).json()
    assert answer["status"] == "success", answer
    return [(each["metric"], [float(value) for _, value in each["values"]]) for each in answer["data"]["result"]]
