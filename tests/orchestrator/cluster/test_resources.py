import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.cluster.resources import (
    Load,
    Node,
    Workers,
    at_limits,
    declared_nodes,
    plan_side_by_side,
    plan_workers,
    spare_gpus,
)
from workloads.errors import InputError

LARGE = Load(256, 1024, 32)
LAPTOP, GPUS = [Node(8, 0)], [Node(4, 0), Node(32, 4), Node(8, 4)]


@pytest.mark.parametrize(
    ("wanted", "nodes", "expected"),
    [
        ("auto", LAPTOP, Workers(1, 8, False)),
        (3, LAPTOP, Workers(3, 2, False)),
        ("auto", GPUS, Workers(8, 2, True)),
        (2, GPUS, Workers(2, 4, True)),
    ],
)
def test_workers_get_what_the_cluster_has(wanted, nodes, expected):
    assert plan_workers(wanted, nodes, LARGE) == expected


@pytest.mark.parametrize(("wanted", "nodes", "batch"), [(9, LAPTOP, 32), (9, GPUS, 32), (4, GPUS, 2)])
def test_workers_that_could_never_start_are_refused(wanted, nodes, batch):
    with pytest.raises(InputError, match=r"train\.workers"):
        plan_workers(wanted, nodes, Load(batch, 1024, batch))
    with pytest.raises(InputError, match=r"train\.workers"):
        plan_side_by_side(wanted, nodes, Load(batch, 1024, batch), 10)


@settings(derandomize=True)
@given(
    st.lists(st.builds(Node, st.integers(2, 64), st.sampled_from([0, 2, 8])), min_size=1, max_size=4),
    st.integers(1, 2),
    st.integers(1, 50),
)
def test_concurrent_trials_always_fit_together(nodes, wanted, trials):
    workers, concurrent = plan_side_by_side(wanted, nodes, LARGE, trials)
    assert 1 <= concurrent <= trials
    assert workers.count == wanted
    assert workers.room(nodes) >= concurrent * wanted


@pytest.mark.parametrize(("gigabytes", "expected"), [(64, (1, 16)), (9, (4, 4)), (1, (16, 1))])
def test_no_more_trials_run_at_once_than_the_memory_holds(gigabytes, expected):
    workers, concurrent = plan_side_by_side("auto", [Node(16, 0, gigabytes * 1e9)], LARGE, 20)
    assert (workers.cpus, concurrent) == expected


def test_auto_counts_the_gpus_that_an_autoscaler_can_add(monkeypatch):
    monkeypatch.setenv("CXR_GPU_GROUP", "3,16,2")
    head, cpu_node, gpu_node = Node(0, 0), Node(32, 0), Node(16, 2)
    for live in [head], [head, cpu_node], [head, cpu_node, gpu_node]:
        assert plan_workers("auto", at_limits(live, declared_nodes()), LARGE) == Workers(6, 4, True)
        with pytest.raises(InputError, match="7 workers do not fit in 6 GPUs"):
            plan_workers(7, at_limits(live, declared_nodes()), LARGE)


@pytest.mark.parametrize("text", ["4", "4,16", "4,16000m,2", "-1,16,2", "4000000000,16,2"])
def test_a_group_that_is_not_three_counts_is_refused(monkeypatch, text):
    monkeypatch.setenv("CXR_GPU_GROUP", text)
    with pytest.raises(InputError, match="CXR_GPU_GROUP"):
        declared_nodes()


@pytest.mark.parametrize(
    ("gpus", "batch", "side", "expected"),
    [
        ([8, 8], 32, 1024, 4),
        ([8, 8], 32, 256, 1),
        ([8, 8], 128, 1024, 16),
        ([8, 8], 128, 512, 8),  # a second node would only add waiting
        ([2, 2, 2], 32, 1024, 4),
        ([2, 2, 2], 32, 512, 2),
        ([8], 4, 1024, 1),
    ],
)
def test_auto_takes_only_the_gpus_that_help(gpus, batch, side, expected):
    nodes, load = [Node(64, each) for each in gpus], Load(batch, side, batch)
    assert (workers := plan_workers("auto", nodes, load)).count == expected
    assert (f"takes {expected} of the {sum(gpus)} GPUs" in spare_gpus(workers, nodes, load)) == (expected < sum(gpus))


@pytest.mark.parametrize(("jobs", "expected"), [(2, (4, 2)), (6, (2, 6)), (40, (1, 16))])
def test_spare_gpus_go_to_other_runs(jobs, expected):
    workers, at_once = plan_side_by_side("auto", [Node(64, 8)] * 2, Load(32, 1024, 32), jobs)
    assert (workers.count, at_once) == expected
