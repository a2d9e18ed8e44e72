"""What a cluster must install to run a job: nothing if it has this project's image, and otherwise a list for pip."""

import platform
import re
from collections.abc import Mapping
from importlib.metadata import distributions, metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from workloads.errors import InputError

PROJECT = "cxr-curriculum"
INSTALL_SECONDS = 1800
# Prints the versions on a node. Of two copies of a package, the first on the path is the one that is imported.
LIST_PACKAGES = (
    "import importlib.metadata as m, json, platform; "
    "found = {str(each.metadata['Name']): each.version for each in reversed([*m.distributions()])}; "
    "print(json.dumps(found | {'python': platform.python_version()}))"
)
# Each extra, and what in a command or its study calls for it.
EXTRAS = {"onnx": r"\Aexport\n", "dicom": r"\n--dicom\b", "cloud": r"abfss://", "sagemaker": r"\barn:"}


def packages_to_install(installed: Mapping[str, str], job: str) -> list[str]:
    """`installed` is what LIST_PACKAGES printed on the head, and `job` the command's words and studies, as lines."""
    there = {str(canonicalize_name(name)): version for name, version in installed.items()}
    extras = ["", *(extra for extra, sign in EXTRAS.items() if re.search(sign, job))]
    needed = {
        str(canonicalize_name(each.name)): each
        for each in map(Requirement, metadata(PROJECT).get_all("Requires-Dist", ()))
        if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in extras)
    }
    python = Requirement(f"python{metadata(PROJECT)['Requires-Python']}")
    for each in python, needed["ray"]:  # a runtime environment can change neither
        if not _is_met(each, there):
            raise InputError(
                f"The cluster has {each.name} {there.get(each.name, 'missing')}, and this release needs "
                f"{each.name}{each.specifier}. Start it from this project's image, or with such a version."
            )
    if all(_is_met(each, there) for each in needed.values()):
        return []
    # The job gets this machine's versions, which need not exist for another Python.
    same_python = there["python"].split(".")[:2] == [*platform.python_version_tuple()[:2]]
    pins = {name: each.version for name in needed for each in [*distributions(name=name)][:1] if same_python}
    pins["ray"] = there["ray"]
    if _is_met(needed["torch"], there):  # it suits the nodes' driver, and pip finds the torchvision that suits it
        pins["torch"] = there["torch"]
        pins.pop("torchvision", None)
    return [_spell(each, pins.get(name)) for name, each in needed.items()]


def _is_met(requirement: Requirement, versions: Mapping[str, str]) -> bool:
    version = versions.get(canonicalize_name(requirement.name))
    return bool(version and requirement.specifier.contains(version, prereleases=True))


def _spell(requirement: Requirement, pin: str | None) -> str:
    extras = f"[{','.join(sorted(requirement.extras))}]" * bool(requirement.extras)
    # A build's suffix, such as torch's +cpu, is on no package index.
    return f"{requirement.name}{extras}{f'=={Version(pin).public}' if pin else requirement.specifier}"
