"""The sizes that the worker group is given. test_faults.py loses real nodes."""

import logging
from types import SimpleNamespace

import pytest
from ray.train import ControllerError, FailureConfig, ScalingConfig
from ray.train.v2._internal.exceptions import WorkerGroupStartupFailedError, WorkerGroupStartupTimeoutError
from ray.train.v2._internal.execution.controller.state import ReschedulingState, RestartingState

from orchestrator.cluster.resources import Node, Workers
from orchestrator.train import elastic

GPU_NODE = Node(8, 2)


@pytest.fixture
def cluster(monkeypatch):
    cluster = SimpleNamespace(live=[GPU_NODE] * 3, free=[], posted=[])
    cluster.job = SimpleNamespace(saved_at=100.0, post=cluster.posted.append)
    monkeypatch.setattr(elastic, "live_nodes", lambda: cluster.live)
    monkeypatch.setattr(elastic, "free_nodes", lambda: cluster.free)
    monkeypatch.setattr(elastic, "SETTLING_SECONDS", 0)
    monkeypatch.setattr(elastic, "SECONDS_BETWEEN_LOOKS", -1)
    policy = elastic.AsManyAsFit(ScalingConfig(num_workers=4), Workers(4, 4, gpu=True), cluster.job)
    monkeypatch.setattr(policy, "_maybe_send_resource_request", lambda: None)

    def after(state):
        policy.after_controller_state_update(None, state(None))
        return getattr(policy.make_decision_for_non_running_worker_group(), "num_workers", None)

    def running(size):
        decision = policy.make_decision_for_running_worker_group(SimpleNamespace(num_workers=size), None)
        return getattr(decision, "num_workers", None)

    cluster.policy, cluster.after, cluster.running = policy, after, running
    return cluster


def test_a_restart_keeps_its_size_unless_nodes_are_gone(cluster):
    assert cluster.after(RestartingState) == 4
    cluster.live = [GPU_NODE]
    assert cluster.after(RestartingState) == 2


def test_beside_another_job_it_takes_what_is_free_or_waits(cluster):
    assert cluster.after(RestartingState) == 4
    assert cluster.after(ReschedulingState) is None
    assert [bulletin.workers for bulletin in cluster.posted] == [0]
    cluster.free = [Node(4, 1)]
    assert cluster.after(ReschedulingState) == 1


def test_finding_no_room_is_not_logged_as_a_failure_but_a_failure_is(cluster, monkeypatch, caplog):
    monkeypatch.setattr(cluster.policy, "_send_resource_request", lambda: None)
    cluster.policy.after_controller_start(SimpleNamespace(run_id="0"))
    monkeypatch.setattr(elastic.failure_policy.logger, "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, elastic.failure_policy.logger.name)
    for error in WorkerGroupStartupTimeoutError(4), WorkerGroupStartupFailedError("a worker crashed"):
        elastic.failure_policy.DefaultFailurePolicy(FailureConfig()).make_decision(ControllerError(error))
    assert "a worker crashed" in caplog.text
    assert "timed out" not in caplog.text


def test_with_no_gpu_node_up_it_asks_for_one_gpu(cluster):
    cluster.live = [Node(32, 0)]
    assert cluster.after(RestartingState) == 1


def test_it_grows_only_into_free_room_and_just_after_a_checkpoint(cluster):
    assert cluster.running(1) is None
    cluster.job.saved_at += 1
    assert cluster.running(1) is None
    cluster.free = [GPU_NODE] * 2
    assert [cluster.running(1), cluster.running(1)] == [None, None]
    cluster.job.saved_at += 1
    assert cluster.running(1) == 4
