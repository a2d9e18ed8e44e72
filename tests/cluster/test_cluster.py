"""The commands on a head and two worker nodes. `make test-cluster` runs these."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import requests
from mlflow import MlflowClient

from orchestrator.check.preflight import check_tracking
from orchestrator.study import load_study
from tests.cluster.lab import HEAD, JOBS, MLFLOW, NODES
from tests.cluster.studies import DEMO, EPOCHS, curve, result_of, study_file
from tests.command import CXR, TINY, cxr, wait_until
from tests.dashboards.prometheus import PROMETHEUS, alerts, queries, series
from workloads.phantom import write_phantom
from workloads.storage import Location

pytestmark = pytest.mark.slow


def test_the_demo_trains_on_both_nodes_and_is_recorded_on_the_server(demo, tmp_path):
    client = MlflowClient(MLFLOW)
    assert client.get_run(demo["run_id"]).info.status == "FINISHED"
    assert curve(demo, "whole/workers") == [(epoch + 1, 2) for epoch in range(EPOCHS["whole"])]
    report = Location(demo["report"]).read_bytes()
    assert Path(client.download_artifacts(demo["run_id"], "report.html", tmp_path)).read_bytes() == report
    assert len(report) in [file.size for file in Location("s3://artifacts").files()]


def test_a_driver_that_is_killed_in_ingest_raises_the_alert_and_the_demos_does_not(lab, demo):
    (rule,) = (each["expr"] for each in alerts() if each["alert"] == "CxrDriverDied")
    job = lab.submit("run", study_file(lab), "name=killed", "storage=s3://studies/early", *DEMO)
    wait_until(lambda: series('ray_cxr_driver_time_seconds{study="killed"}'), pause=1)
    os.kill(lab.processes(HEAD, "python -m orchestrator")[0], signal.SIGKILL)
    assert job.wait() == 128 + signal.SIGKILL
    wait_until(lambda: series(rule, seconds=0), 120, pause=1)
    assert [labels["study"] for labels, _ in series(rule, seconds=0)] == ["killed"]
    assert series('ray_cxr_driver_time_seconds{study="phantom"}')
    assert not series('ray_cxr_workers{study="killed"} > 0')


def test_the_run_and_its_metrics_are_in_rays_dashboard(lab, demo):
    listed = requests.get(f"{JOBS}/api/train/v2/runs/v1", headers=lab.bearer).json()["train_runs"]
    (run,) = (each for each in listed if each["name"].startswith("whole-"))
    assert (run["status"], len(run["attempts"][-1]["workers"])) == ("FINISHED", 2)
    assert series(f'ray_train_report_total_blocked_time_s{{ray_train_run_name="{run["name"]}"}}')


def test_a_detached_search_can_be_followed_left_and_followed_again(lab, demo):
    study = (study_file(lab), "storage=s3://studies/demo", *DEMO)
    job = result_of(lab, lab.submit("--detach", "tune", *study, "tune.trials=2", "--json"))["job"]
    following = lab.submit("--attach", job)
    wait_until(lambda: f"Running entrypoint for job {job}" in lab.log)
    following.send_signal(signal.SIGTERM)
    assert following.wait() == 130
    assert f"--attach {job}" in lab.log
    searched = result_of(lab, lab.submit("--attach", job))
    assert {trial["status"] for trial in searched["trials"]} <= {"finished", "stopped"}
    assert len(searched["trials"]) == 2
    assert b"centres:" in Location(searched["best"]).read_bytes()


def test_every_dashboard_query_finds_data_from_those_two_jobs(lab, demo):
    asked = {title: query.replace("$study", "phantom") for title, query in queries() if "GPU" not in title}
    assert [title for title, query in asked.items() if not series(query)] == []
    assert max(value for _, values in series(asked["Workers"]) for value in values) == 2
    assert max(value for _, values in series(asked["Images a second"]) for value in values) > 0
    assert {labels["centre"] for labels, _ in series(asked["Validation AUC by centre"])} == {"AMC", "SNUBH"}
    shown = {value for _, values in series('ray_cxr_loss{stage="whole"}') for value in values}
    assert shown & {value for _, value in curve(demo, "whole/loss")}
    rules = requests.get(f"{PROMETHEUS}/api/v1/rules").json()["data"]["groups"][0]["rules"]
    assert {rule["health"] for rule in rules} == {"ok"}
    assert {alert["labels"]["study"] for rule in rules for alert in rule["alerts"]} <= {"killed"}
    lab.kill("prometheus")


def test_a_job_behind_another_says_that_it_waits_for_room_and_for_how_long(lab):
    study = write_phantom(lab.shared / "small", images=121, rows=96), "storage=s3://studies/queue", *TINY
    start = len(lab.log)

    def submit(*settings, until):
        seen = lab.log[start:].count(until)
        job = lab.submit("run", *study, "train.workers=2", *settings, "--json")
        wait_until(lambda: job.poll() is not None or lab.log[start:].count(until) > seen)
        return job, re.findall(r"Following (\S+)\.", lab.log)[-1]

    first, first_id = submit("seed=0", "train.whole.epochs=5000", until="Whole images: ")
    abandoned, abandoned_id = submit("seed=1", until="Waiting for room")
    assert lab.submit("--stop", abandoned_id).wait() == 0
    assert abandoned.wait() == 130
    assert "Saving a checkpoint" not in lab.log[start:]
    second, _ = submit("seed=1", until="Waiting for room")
    assert lab.submit("--stop", first_id).wait() == 0
    assert first.wait() == 130
    result_of(lab, second)
    assert "Traceback" not in lab.log[start:]
    assert re.search(r"\d\d:\d\d:\d\d Took .*waiting for room \d+ s", lab.log[start:])


def test_what_only_the_head_can_reach_is_caught_in_one_check(lab, demo):
    shutil.copytree(lab.shared / "phantom/amc/images", lab.disks[HEAD] / "cache" / "images")
    settings = f"storage={lab.local}/runs", f"centres.AMC.images={lab.local}/images", "train.workers=3"
    checking = lab.submit("check", study_file(lab), *TINY, *settings, "tracking.uri=sqlite:///mlflow.db", "--json")
    checks = json.loads(checking.communicate()[0])["checks"]
    assert checking.returncode == 2
    errors = [check["message"] for check in checks if check["level"] == "error"]
    nodes = f"nodes {', '.join(NODES)}"
    causes = f"{nodes}: the storage", f"{nodes}: cannot read centres.AMC.images", "3 workers do not fit", "SQLite"
    assert len(errors) == len(causes), errors
    assert all(cause in error for cause, error in zip(causes, errors, strict=True)), errors


def test_with_its_gpu_group_at_zero_a_cluster_never_falls_back_on_cpu(lab, demo):
    study = study_file(lab), "storage=s3://studies/unused", "model.weights=none"
    driver = {name: value for name, value in lab.environment_of(HEAD).items() if "_GROUP" not in name}
    assert "CXR_GPU_GROUP" in cxr("run", *study, prefix=lab.inside(HEAD), env=driver, status=2)
    checks = cxr("check", *study, prefix=lab.inside(HEAD), env=driver | {"CXR_GPU_GROUP": "4,16,2"})["checks"]
    (workers,) = (check for check in checks if check["check"] == "workers")
    assert (workers["level"], "of the 8 GPUs" in workers["message"]) == ("ok", True)
    assert Location("s3://studies/unused").files() == []


def test_the_tracking_check_tells_a_wrong_login_from_a_wrong_name(lab, demo, monkeypatch):
    def said(uri):
        ((level, message),) = check_tracking(load_study(study_file(lab), [f"tracking.uri={uri}"]))
        return f"{level}: {message}"

    assert said(MLFLOW).startswith("ok")
    assert "MLFLOW_SERVER_ALLOWED_HOSTS" in said("http://127.1:5000")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "not the password")
    assert "refuses the login" in said(MLFLOW)


def test_submit_says_what_is_wrong_with_the_token_or_the_job(lab):
    def refusal(environment):
        command = [CXR, "submit", f"--address={JOBS}", "--attach=cxr-run-0"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 2, done.stderr
        return done.stderr

    without = {name: value for name, value in lab.user.items() if name != "RAY_AUTH_TOKEN"}
    (token := lab.folder / "token").write_text(lab.user["RAY_AUTH_TOKEN"])
    assert "wants its token" in refusal(without)
    assert "has no job" in refusal(without | {"RAY_AUTH_TOKEN_PATH": str(token)})
