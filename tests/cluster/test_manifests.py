"""What cluster/ ships is valid and safe. None of it is run here."""

import json
import lzma
import os
import shutil
import subprocess
from functools import cache
from importlib.metadata import version
from importlib.resources import files

import jsonschema
import pytest
import yaml

from orchestrator.cluster.resources import Node, declared_nodes
from orchestrator.study import load_study
from tests.cluster.lab import KUBERNETES, ROOT, shipped

FOLDERS = ("ray-cluster", "ray-job", "tracking")
CRDS = ROOT.parent / "shared" / "data" / "kuberay"


@cache
def rendered(folder):
    if not (kustomize := shutil.which("kustomize", path=f"{os.environ['PATH']}{os.pathsep}{ROOT}/.tools/bin")):
        pytest.skip("kustomize is not installed")
    return list(yaml.safe_load_all(subprocess.check_output([kustomize, "build", KUBERNETES / folder])))


def one(folder, kind, name=None):
    (found,) = (each for each in rendered(folder) if each["kind"] == kind and name in (None, each["metadata"]["name"]))
    return found


def mappings(tree):
    if isinstance(tree, dict):
        yield tree
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from mappings(branch)


def pods(tree):
    return [each for each in mappings(tree) if "containers" in each]


def strict_schema(kind):
    """Kubernetes would drop an unknown key without a word."""
    if not CRDS.exists():
        pytest.skip("KubeRay's schemas are absent")
    with lzma.open(CRDS / f"ray.io_{kind.lower()}s.yaml.xz") as file:
        versions = yaml.load(file, yaml.CSafeLoader)["spec"]["versions"]
    (schema,) = (each["schema"]["openAPIV3Schema"] for each in versions if each["name"] == "v1")
    for each in list(mappings(schema)):
        if each.get("type") == "object" and "properties" in each:
            each.setdefault("additionalProperties", False)
    return jsonschema.Draft7Validator(schema)


@pytest.mark.parametrize(("folder", "kind"), [("ray-cluster", "RayCluster"), ("ray-job", "RayJob")])
def test_ray_resources_meet_kuberays_schema_with_no_unknown_key(folder, kind):
    schema, resource = strict_schema(kind), one(folder, kind)
    schema.validate(resource)
    assert not schema.is_valid(json.loads(json.dumps(resource).replace("runAsNonRoot", "runAsNotRoot")))


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_other_resources_meet_kubernetes_schemas(folder):
    validate = pytest.importorskip("kubernetes_validate").validate
    for each in rendered(folder):
        if not each["apiVersion"].startswith("ray.io"):
            validate(each, "1.33", strict=True)


@pytest.mark.parametrize("folder", FOLDERS)
def test_nothing_is_public_or_root_and_no_secret_is_written_down(folder):
    resources = rendered(folder)
    assert pods(resources)
    for pod in pods(resources):
        assert pod["securityContext"]["runAsNonRoot"]
        assert [each["securityContext"]["allowPrivilegeEscalation"] for each in pod["containers"]] == [False]
    assert not {"Secret", "Ingress"} & {each["kind"] for each in resources}
    assert not [word for word in ("LoadBalancer", "NodePort", "hostPort", "hostNetwork") if word in str(resources)]
    written = [name for each in resources for name in each.get("data", ())]
    written += [each["name"] for each in mappings(resources) if {"name", "value"} <= set(each)]
    assert not [name for name in written if any(word in name for word in ("PASSWORD", "SECRET", "TOKEN", "KEY"))]
    roles = {
        each["metadata"]["labels"]["cxr/role"] for each in mappings(resources) if "containers" in each.get("spec", ())
    }
    policies = (each["spec"] for each in resources if each["kind"] == "NetworkPolicy")
    assert roles == {policy["podSelector"]["matchLabels"]["cxr/role"] for policy in policies}


def test_both_ray_clusters_want_a_token_size_shared_memory_and_keep_drivers_off_spot_nodes():
    assert "RayCluster" not in [each["kind"] for each in rendered("ray-job")]
    for cluster in one("ray-cluster", "RayCluster")["spec"], one("ray-job", "RayJob")["spec"]["rayClusterSpec"]:
        assert cluster["authOptions"]["mode"] == "token"
        assert cluster["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
        assert "spot" in str(cluster["headGroupSpec"]["template"]["spec"]["affinity"])
        for pod in pods(cluster):
            mounts = {each["mountPath"]: each["name"] for each in pod["containers"][0]["volumeMounts"]}
            (memory,) = (each["emptyDir"] for each in pod["volumes"] if each["name"] == mounts["/dev/shm"])
            limit = pod["containers"][0]["resources"]["limits"]["memory"]
            assert int(memory["sizeLimit"].removesuffix("Gi")) > 0.3 * int(limit.removesuffix("Gi"))


def test_jobs_learn_the_autoscaling_limits_from_the_worker_groups(monkeypatch):
    for name, value in one("ray-job", "ConfigMap", "cxr-ray")["data"].items():
        monkeypatch.setenv(name, value)
    expected = []
    for group in one("ray-job", "RayJob")["spec"]["rayClusterSpec"]["workerGroupSpecs"]:
        limits = pods(group)[0]["containers"][0]["resources"]["limits"]
        expected += [Node(int(limits["cpu"]), int(limits.get("nvidia.com/gpu", 0)))] * group["maxReplicas"]
    assert sorted(declared_nodes(), key=str) == sorted(expected, key=str)


def test_the_server_allows_the_name_that_jobs_call_it_by():
    name = shipped("ray-cluster/ray.env")["MLFLOW_TRACKING_URI"].removeprefix("http://")
    assert name in shipped("tracking/mlflow.env")["MLFLOW_SERVER_ALLOWED_HOSTS"].split(",")
    assert "--app-name=basic-auth" in pods(one("tracking", "Deployment"))[0]["containers"][0]["command"]


def test_the_jobs_example_is_a_study():
    assert not load_study(KUBERNETES / "ray-job/study.yaml").storage.is_local


def test_the_launcher_file_meets_rays_schema_and_declares_its_own_limits():
    launcher = yaml.safe_load((ROOT / "cluster/launcher.yaml").read_text())
    jsonschema.validate(launcher, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text()))
    kinds = launcher["available_node_types"]
    for name in "cpu", "gpu":
        numbers = ",".join(map(str, (kinds[name]["max_workers"], *kinds[name]["resources"].values())))
        assert f"--env CXR_{name.upper()}_GROUP={numbers}" in launcher["docker"]["run_options"]
    assert launcher["max_workers"] == kinds["cpu"]["max_workers"] + kinds["gpu"]["max_workers"]
    assert launcher["auth_mode"] == "token"
    assert "InstanceMarketOptions" not in kinds["head"]["node_config"]
    assert {each.get("AssociatePublicIpAddress") for each in mappings(kinds)} == {None, False}


def test_the_slurm_script_is_bash_and_ends_no_other_ray():
    script = ROOT / "cluster/slurm.sbatch"
    subprocess.run(["bash", "-n", script], check=True)
    assert not [word for word in ("ray stop", "symmetric-run") if word in script.read_text()]
