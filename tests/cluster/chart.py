"""The chart as Helm renders it, and what KubeRay 1.7 adds to make pods of that."""

import json
import shlex
import subprocess

import yaml

from tests.servers import ROOT, program

CHART = ROOT / "cluster" / "chart"
IMAGE = {"image": "registry.example.org/cxr-curriculum:0.1.0"}


def helm(*arguments, values, **options):
    command = [program("helm"), *map(str, arguments), "--namespace=cxr", *["--values=-"] * (values is not None)]
    return subprocess.run(command, input=json.dumps(IMAGE | (values or {})), capture_output=True, text=True, **options)


def render(values, release="cxr"):
    done = helm("template", release, CHART, values=values)
    assert done.returncode == 0, done.stderr
    return list(filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader)))


def one(resources, kind, name=None):
    (found,) = (each for each in resources if each["kind"] == kind and name in (None, each["metadata"]["name"]))
    return found


def mappings(tree):
    if isinstance(tree, dict):
        yield tree
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from mappings(branch)


def pod_templates(tree):
    return [each for each in mappings(tree) if isinstance(each.get("spec"), dict) and "containers" in each["spec"]]


def cluster_spec(resources):
    (spec,) = (each for each in mappings(resources) if "headGroupSpec" in each)
    return spec


def environment(container):
    return {each["name"]: each["value"] for each in container.get("env", ())}


def ray_pod(cluster, group, head_service, token):
    """The pod of the head or of a worker group, with the command and variables of KubeRay's `BuildPod`."""
    spec = json.loads(json.dumps(group["template"]["spec"]))
    container, is_head = spec["containers"][0], "groupName" not in group
    limits, address = container["resources"]["limits"], f"{'127.0.0.1' if is_head else head_service}:6379"
    flags = {"num-cpus": limits["cpu"], "memory": int(limits["memory"].removesuffix("Gi")) * 2**30}
    flags |= {"metrics-export-port": 8080, "dashboard-agent-listen-port": 52365}
    flags |= {"dashboard-host": "0.0.0.0"} if is_head else {"address": address}
    words = [f"--{name}={value}" for name, value in (flags | group["rayStartParams"]).items()]
    words += ["--head", *["--no-monitor"] * cluster.get("enableInTreeAutoscaling", False)] * is_head
    container["command"] = ["bash", "-c", "--", f"ulimit -n 65536; ray start --block {' '.join(words)}"]
    added = {"RAY_ADDRESS": address, "RAY_PORT": "6379", "RAY_NODE_TYPE_NAME": group.get("groupName", "headgroup")}
    container["env"] += _variables(added, token)
    return spec


def submitter_pod(job, job_id, head_service, token):
    """With the command and variables of KubeRay's `configureSubmitterContainer`."""
    spec = json.loads(json.dumps(job["submitterPodTemplate"]["spec"]))
    ray_job = f"ray job {{}} --address http://{head_service}:8265".format
    runtime_env = shlex.quote(json.dumps(yaml.safe_load(job["runtimeEnvYAML"])))
    submit = f"{ray_job('submit')} --no-wait --runtime-env-json {runtime_env} --submission-id {job_id}"
    script = (
        f"if ! {ray_job('status')} {job_id} >/dev/null 2>&1 ; then {submit} -- {job['entrypoint']} ; fi ; "
        f"{ray_job('logs')} --follow {job_id}"
    )
    added = {"PYTHONUNBUFFERED": "1", "RAY_DASHBOARD_ADDRESS": f"{head_service}:8265", "RAY_JOB_SUBMISSION_ID": job_id}
    spec["containers"][0] |= {"command": ["bash", "-ce", "--", script], "env": _variables(added, token)}
    return spec


def _variables(added, token):
    added |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
    return [{"name": name, "value": value} for name, value in added.items()]
