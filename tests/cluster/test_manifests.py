"""The launcher file, the Slurm script and the Dockerfile. None of them is run here."""

import json
import subprocess
import tomllib
from importlib.resources import files

import jsonschema
import yaml

from tests.cluster.chart import mappings
from tests.servers import ROOT

LAUNCHER = yaml.safe_load((ROOT / "cluster/launcher.yaml").read_text())


def test_the_launcher_file_meets_rays_schema_and_declares_its_own_limits():
    jsonschema.validate(LAUNCHER, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text()))
    kinds = LAUNCHER["available_node_types"]
    for name in "cpu", "gpu":
        numbers = ",".join(map(str, (kinds[name]["max_workers"], *kinds[name]["resources"].values())))
        assert f"--env CXR_{name.upper()}_GROUP={numbers}" in LAUNCHER["docker"]["run_options"]
    assert LAUNCHER["max_workers"] == kinds["cpu"]["max_workers"] + kinds["gpu"]["max_workers"]
    assert LAUNCHER["auth_mode"] == "token"
    assert "InstanceMarketOptions" not in kinds["head"]["node_config"]
    assert {each.get("AssociatePublicIpAddress") for each in mappings(kinds)} == {None, False}


def test_the_slurm_script_is_bash_and_ends_no_other_ray():
    script = ROOT / "cluster/slurm.sbatch"
    subprocess.run(["bash", "-n", script], check=True)
    assert not [word for word in ("ray stop", "symmetric-run") if word in script.read_text()]


def test_the_launcher_logs_in_to_its_registry_and_only_it_names_the_gpus():
    registry = LAUNCHER["docker"]["image"].partition("/")[0]
    assert any("docker login" in each and each.endswith(registry) for each in LAUNCHER["initialization_commands"])
    assert "--env NVIDIA_VISIBLE_DEVICES=all" in LAUNCHER["docker"]["run_options"]
    assert "NVIDIA_VISIBLE_DEVICES=" not in (ROOT / "cluster/Dockerfile").read_text()


def test_the_image_gets_every_package_of_the_project():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]["find"]["include"]
    admitted = (ROOT / "cluster/Dockerfile.dockerignore").read_text().split()
    assert {f"!{name.rstrip('.*')}" for name in packages} <= set(admitted)
