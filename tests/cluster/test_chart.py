"""The chart, before a real kube-apiserver. No controller runs, so no pod starts here; the lab runs the pods."""

import lzma
import os
import subprocess
from functools import cache, partial
from importlib.metadata import version
from itertools import product

import pytest
import requests
import yaml

from orchestrator.cluster.resources import Node, declared_nodes
from tests.cluster.chart import CHART, cluster_spec, environment, helm, mappings, one, pod_templates, render
from tests.command import wait_until
from tests.servers import ROOT, answers, free_ports, program, running

KUBERAY = ROOT.parent / "shared" / "data" / "kuberay"
STUDY = 'findings: [nodule]\nname: "{{ .Release.Name }} 흉부"  # $HOME\n'
TRACKING = {"install": True, "artifacts": "s3://artifacts"}
MONITORING = {"podMonitor": True, "alerts": True, "dashboards": True, "labels": {"release": "prometheus"}}
EVERYTHING_ELSE = {
    "imagePullSecrets": [{"name": "login"}],
    "podLabels": {"azure.workload.identity/use": "true"},
    "serviceAccount": {"annotations": {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/cxr"}},
    "env": {"NCCL_IB_DISABLE": 1, "NCCL_BUFFSIZE": 16777216, "RAY_worker_niceness": "5"},
    "volumes": [{"name": "scans", "persistentVolumeClaim": {"claimName": "scans"}}],
    "volumeMounts": [{"name": "scans", "mountPath": "/scans"}],
    "workers": {"cpu": {"nodes": 0}, "gpu": {"extraResources": {"rdma/hca": 1}, "nodeSelector": {"pool": "a100"}}},
    "tracking": TRACKING | {"postgres": {"host": "db.example.org"}, "hosts": ["mlflow.example.org"]},
}
RENDERINGS = {
    f"{ray}{'-kueue' * queue}{'-tracking' * tracking}{'-monitoring' * monitoring}": {
        "ray": ray,
        "job": {"study": STUDY},
        "queue": "gpus" * queue,
        "tracking": TRACKING if tracking else {},
        "monitoring": MONITORING if monitoring else {},
    }
    for ray, queue, tracking, monitoring in product(("cluster", "job", "none"), *[(0, 1)] * 3)
    if ray != "none" or (not queue and (tracking or monitoring))
} | {"everything-else": EVERYTHING_ELSE}


@cache
def rendered(name):
    return render(RENDERINGS[name])


class Kubernetes:
    def __init__(self, folder, port):
        self.url, self.config = f"https://127.0.0.1:{port}", folder / "kubeconfig"
        self.login = {"headers": {"Authorization": "Bearer test"}, "verify": str(folder / "apiserver.crt")}

    def is_ready(self):
        return os.path.exists(self.login["verify"]) and answers(f"{self.url}/readyz", **self.login)  # noqa: PTH110

    def collection(self, resource):
        version, kind = resource["apiVersion"], resource["kind"].lower()
        within = "" if kind in ("namespace", "customresourcedefinition") else "/namespaces/cxr"
        plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"
        return f"{self.url}/api{'s' * ('/' in version)}/{version}{within}/{plural}"

    def faults(self, resource, **options):
        """What it says against creating the resource, warnings included."""
        options |= {"fieldValidation": "Strict"}
        answer = requests.post(self.collection(resource), json=resource, params=options, **self.login)
        return answer.headers.get("Warning", "") if answer.ok else answer.text

    def has(self, resource):
        return answers(f"{self.collection(resource)}/{resource['metadata']['name']}", **self.login)

    def helm(self, *arguments, values=None):
        done = helm(*arguments, f"--kubeconfig={self.config}", values=values)
        assert done.returncode == 0, done.stderr


def definitions():
    """KubeRay's own, and two that admit anything: the Prometheus Operator's kinds have a test of their own."""
    for file in sorted(KUBERAY.glob("*.yaml.xz")):
        yield yaml.load(lzma.decompress(file.read_bytes()), yaml.CSafeLoader)
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind in "PodMonitor", "PrometheusRule":
        names, group = {"kind": kind, "plural": f"{kind.lower()}s"}, "monitoring.coreos.com"
        versions = [{"name": "v1", "served": True, "storage": True, "schema": anything}]
        yield {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{names['plural']}.{group}"},
            "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": versions},
        }


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    if not KUBERAY.exists():
        pytest.skip("KubeRay's schemas are absent")
    folder, (port, *etcd_ports) = tmp_path_factory.mktemp("kubernetes"), free_ports(3)
    store, peer = (f"http://127.0.0.1:{each}" for each in etcd_ports)
    etcd = program("etcd"), f"--listen-client-urls={store}", f"--advertise-client-urls={store}"
    (folder / "tokens").write_text("test,admin,1,system:masters")
    subprocess.run([program("openssl"), "genrsa", "-out", folder / "key"], check=True, capture_output=True)
    apiserver = (
        *(program("kube-apiserver"), f"--etcd-servers={store}", "--cert-dir=.", "--token-auth-file=tokens"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24", "--service-account-issuer=test"),
        *("--service-account-key-file=key", "--service-account-signing-key-file=key"),
        "--disable-admission-plugins=ServiceAccount",  # a dry run makes none for its pods
    )
    api = Kubernetes(folder, port)
    with (
        running((*etcd, f"--listen-peer-urls={peer}"), folder / "etcd", lambda: answers(f"{store}/health")),
        running(apiserver, folder, api.is_ready),
    ):
        levels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        assert not api.faults({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "cxr", "labels": levels}})
        for each in definitions():
            api.faults(each)
            kind = {"apiVersion": f"{each['spec']['group']}/v1", "kind": each["spec"]["names"]["kind"]}
            wait_until(partial(answers, api.collection(kind), **api.login), 60)
        config = {
            "clusters": [{"name": "it", "cluster": {"server": api.url, "certificate-authority": api.login["verify"]}}],
            "users": [{"name": "it", "user": {"token": "test"}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        api.config.write_text(yaml.safe_dump(config | {"current-context": "it"}))
        yield api


def pods(resources):
    """Pod security judges only pods, so these are what the controllers would create, the autoscaler's sidecar too."""
    for template in pod_templates(resources):
        spec = template["spec"]
        for cluster in (each for each in mappings(resources) if "autoscalerOptions" in each):
            if template is cluster["headGroupSpec"]["template"]:
                sidecar = {"name": "autoscaler", "image": "the-same"}
                sidecar["securityContext"] = cluster["autoscalerOptions"]["securityContext"]
                spec = spec | {"containers": [*spec["containers"], sidecar]}
        if spec["containers"][0]["name"] == "postgres":
            spec = spec | {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data-postgres-0"}}]}
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"] | {"name": "pod"}, "spec": spec}


@pytest.mark.parametrize("name", RENDERINGS)
def test_kubernetes_accepts_every_resource_and_pod(kubernetes, name):
    resources = [*rendered(name), *pods(rendered(name))]
    assert list(filter(None, (kubernetes.faults(each, dryRun="All") for each in resources))) == []


def test_that_kubernetes_refuses_a_misspelt_key_and_a_pod_that_may_be_root(kubernetes):
    def faults(resource, key, other):
        return kubernetes.faults(yaml.safe_load(yaml.safe_dump(resource).replace(key, other)), dryRun="All")

    assert "unknown field" in faults(one(rendered("job"), "RayJob"), "preStop", "preStopp")
    assert "restricted" in faults(next(pods(rendered("job"))), "runAsNonRoot: true", "runAsNonRoot: false")


def test_a_job_comes_and_goes_beside_a_cluster_and_takes_nothing_from_it(kubernetes):
    standing, job = "cluster-tracking-monitoring", RENDERINGS["job-kueue"] | {"monitoring": {"podMonitor": True}}
    kubernetes.helm("install", "cxr", CHART, values=RENDERINGS[standing])
    kubernetes.helm("install", "chest", CHART, values=job)
    assert all(map(kubernetes.has, render(job, "chest")))
    kubernetes.helm("uninstall", "chest")
    assert not any(map(kubernetes.has, render(job, "chest")))
    assert all(map(kubernetes.has, rendered(standing)))
    kubernetes.helm("uninstall", "cxr")


def test_monitoring_meets_the_prometheus_operators_schemas_and_carries_the_token_and_the_alerts():
    from cloudcoil.models.prometheus_operator import v1

    resources = rendered("job-monitoring")
    monitor, rule = one(resources, "PodMonitor"), one(resources, "PrometheusRule")
    for each in monitor, rule:
        understood = getattr(v1, each["kind"]).model_validate(each, extra="forbid")
        assert understood.spec.model_dump(mode="json", by_alias=True, exclude_unset=True) == each["spec"]
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    assert endpoint["authorization"]["credentials"]["name"] == cluster_spec(resources)["authOptions"]["secretName"]
    for template in pod_templates(resources):
        assert monitor["spec"]["selector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
    assert rule["spec"] == yaml.safe_load((ROOT / "dashboards/prometheus/alerts.yml").read_text())
    assert len(one(resources, "ConfigMap", "cxr-dashboards")["data"]) == 2


@pytest.mark.parametrize("name", ["cluster-tracking-monitoring", "job-kueue-tracking", "everything-else"])
def test_nothing_is_public_no_secret_is_written_down_and_every_pod_has_a_network_policy(name):
    resources = rendered(name)
    assert not {"Secret", "Ingress"} & {each["kind"] for each in resources}
    assert not [word for word in ("LoadBalancer", "NodePort") if word in str(resources)]
    written = [each["name"] for each in mappings(resources) if {"name", "value"} <= set(each)]
    assert not [name for name in written if any(word in name for word in ("PASSWORD", "SECRET", "TOKEN", "KEY"))]
    guarded = [each["spec"]["podSelector"]["matchLabels"] for each in resources if each["kind"] == "NetworkPolicy"]
    accounts = {each["metadata"]["name"] for each in resources if each["kind"] == "ServiceAccount"}
    for template in pod_templates(resources):
        assert any(labels.items() <= template["metadata"]["labels"].items() for labels in guarded)
        if template["spec"]["containers"][0]["name"] in ("ray", "mlflow"):
            assert template["spec"]["serviceAccountName"] in accounts


@pytest.mark.parametrize("name", ["cluster", "job"])
def test_ray_wants_a_token_has_room_for_its_store_and_cache_and_keeps_drivers_off_spot_nodes(name):
    cluster = cluster_spec(rendered(name))
    assert cluster["authOptions"]["mode"] == "token"
    assert cluster["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
    assert "spot" in str(cluster["headGroupSpec"]["template"]["spec"]["affinity"])
    for pod in (each["spec"] for each in pod_templates(cluster)):
        (container,), volumes = pod["containers"], {each["name"]: each.get("emptyDir") for each in pod["volumes"]}
        at = {each["mountPath"]: volumes[each["name"]] for each in container["volumeMounts"]}
        memory, disk = (int(container["resources"]["requests"][key][:-2]) for key in ("memory", "ephemeral-storage"))
        assert int(at["/dev/shm"]["sizeLimit"].removesuffix("Mi")) > 0.3 * 1024 * memory
        assert at[environment(container)["CXR_CACHE"]] == {}
        assert int(environment(container)["CXR_CACHE_GB"]) < disk


@pytest.mark.parametrize(("name", "kind"), [("cluster-kueue", "RayCluster"), ("job-kueue", "RayJob")])
def test_under_kueue_nothing_autoscales(name, kind):
    resource = one(rendered(name), kind)
    assert resource["metadata"]["labels"] == {"kueue.x-k8s.io/queue-name": "gpus"}
    assert "utoscal" not in str(list(cluster_spec(resource)))
    sizes = [
        {group[key] for key in ("replicas", "minReplicas", "maxReplicas")}
        for group in cluster_spec(resource)["workerGroupSpecs"]
    ]
    assert sizes == [{8}, {4}]


@pytest.mark.parametrize("name", ["job", "everything-else"])
def test_jobs_learn_the_autoscaling_limits_from_the_worker_groups(monkeypatch, name):
    cluster, expected = cluster_spec(rendered(name)), []
    for variable, value in environment(cluster["headGroupSpec"]["template"]["spec"]["containers"][0]).items():
        monkeypatch.setenv(variable, value)
    for group in cluster["workerGroupSpecs"]:
        limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
        expected += [Node(int(limits["cpu"]), int(limits.get("nvidia.com/gpu", 0)))] * group["maxReplicas"]
    assert sorted(declared_nodes(), key=str) == sorted(expected, key=str)


def test_the_users_text_arrives_as_it_was_written():
    assert one(rendered("job"), "ConfigMap")["data"] == {"study.yaml": STUDY}
    given = environment(pod_templates(cluster_spec(rendered("everything-else")))[0]["spec"]["containers"][0])
    assert given.items() >= {(name, str(value)) for name, value in EVERYTHING_ELSE["env"].items()}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": ""}, "make image"),
        ({"ray": "job"}, "--set-file job.study"),
        ({"tracking": {"install": True}}, "tracking.artifacts"),
        ({"workers": {"gpu": {"node": 2}}}, "node"),
        ({"workers": {"gpu": {"cores": "500m"}}}, "cores"),
        ({"workers": {"gpu": {"nodes": 0}, "cpu": {"nodes": 0}}}, "some nodes"),
    ],
)
def test_a_wrong_value_is_named(values, cause):
    done = helm("template", CHART, values=values)
    assert done.returncode
    assert cause in done.stderr.partition("Error:")[2]
