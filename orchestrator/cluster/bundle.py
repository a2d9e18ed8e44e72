"""What `cxr submit` sends: a command, its study, and this project's code.

Guarantee: no image, sheet or password is sent, and each path names on the cluster what it names here.
"""

import json
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

import orchestrator
import workloads
from orchestrator.cluster.requirements import PROJECT
from orchestrator.origin import commit
from orchestrator.references import names_a_run
from orchestrator.study import load_study, load_tree, own_functions
from orchestrator.study_file import leading_studies
from workloads.errors import InputError, suggestion
from workloads.learning.recipe import SOURCES
from workloads.storage import Location

STUDY = "study.yaml"
CODE = (".py", ".j2", ".css", ".yaml", ".onnx")
STAY_HERE = ("init", "submit", "ui")
PATHS = ("out", "places", "png", "storage")  # the commands' parameters, by name
PATHS_OR_IDS = ("given", "model", "run")
PASSWORD = re.compile(r"://[^/\s]*:[^/\s]*@")


@dataclass(frozen=True)
class JobBundle:
    arguments: tuple[str, ...]
    studies: dict[str, str]  # the text of each study file and of the modules that it names, by path

    def write(self, folder: Path) -> None:
        for package in orchestrator, workloads:
            root = Path(package.__path__[0])
            for file in root.rglob("*"):
                if file.suffix in CODE:
                    copy = folder / file.relative_to(root.parent)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
        # A job asks for the version of the code that it runs, which the cluster need not have installed.
        metadata = f"Metadata-Version: 2.1\nName: {PROJECT}\nVersion: {version(PROJECT)}\n"
        about = {"METADATA": metadata, "direct_url.json": json.dumps({"vcs_info": {"commit_id": commit()}})}
        installed = {f"{PROJECT.replace('-', '_')}.dist-info/{name}": text for name, text in about.items()}
        for path, text in (self.studies | installed).items():
            (Location.of(folder) / path).write_bytes(text.encode())

    @property
    def text(self) -> str:
        return "\n".join((*self.arguments, *self.studies.values()))


def pack(cxr: Any, words: Sequence[str]) -> JobBundle:
    """Read `words` as the command would, so that a mistake is answered here. `cxr` is the command line's context."""
    name, commands = words[0], {name: each for name, each in cxr.command.commands.items() if name not in STAY_HERE}
    if name not in commands:
        raise InputError(f"{name!r} is no command to submit. {suggestion(name, commands)}")
    given = commands[name].make_context(name, list(words[1:]), parent=cxr).params
    studies = {}
    if given.get("patient"):
        raise InputError("Whoever can list jobs could read that id. Run `cxr clean --patient` without `submit`.")
    if name == "run" and names_a_run(given["study"]):
        given |= {"study": _absolute("model", given["study"])}
    elif given.get("study"):
        studies = _portable(STUDY, given["study"], given["overrides"])
        given |= {"study": STUDY, "overrides": None}
    elif files := leading_studies(given.get("given", ()), at_least_one=bool(given.get("vary"))):
        overrides = given["given"][len(files) :]
        # A comparison's arms are named after their files, which may share a name.
        given |= {"given": (paths := [f"studies/{i}/{Path(file).stem}.yaml" for i, file in enumerate(files)])}
        for path, file in zip(paths, files, strict=True):
            studies |= _portable(path, file, overrides)
    arguments = name, *(word for each in commands[name].params for word in _spell(each, given[each.name]))
    if PASSWORD.search((bundle := JobBundle(arguments, studies)).text):
        raise InputError(
            "An address in the study or the command holds a password, and whoever can list jobs could read it. "
            "Remove it, and set MLFLOW_TRACKING_PASSWORD or the storage's keys on the cluster."
        )
    return bundle


def _portable(path: str, file: str, overrides: Sequence[str] | None) -> dict[str, str]:
    """The study with its overrides applied and its paths absolute, and its own code. The recipe stays a default."""
    tree, study = load_tree(file, overrides), load_study(file, overrides)
    tree |= study.model_dump(mode="json", include={"storage", "centres"}, exclude_unset=True)
    for key in SOURCES & set(tree.get("model", ())):
        tree["model"][key] = getattr(study.model, key)
    code = {}
    for (section, key), function in own_functions(study).items():
        if function.file:
            tree[section][key] = f"own/{key}/{function.file.name}:{function.name}"
            code[Path(path).parent.joinpath("own", key, function.file.name).as_posix()] = function.source
    return {path: yaml.safe_dump(_plain(tree), sort_keys=False, allow_unicode=True)} | code


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return str(value) if isinstance(value, str) else value


def _spell(parameter: Any, value: Any) -> Iterator[str]:
    if value is None or (value == parameter.default and parameter.name not in PATHS):
        return
    if isinstance(value, bool):
        yield from (parameter.opts if value else parameter.secondary_opts)[:1]
        return
    for each in map(str, value if isinstance(value, list | tuple) else [value]):
        word = _absolute(parameter.name, each)
        yield word if parameter.param_type_name == "argument" else f"{parameter.opts[0]}={word}"


def _absolute(parameter: str, word: str) -> str:
    if parameter in PATHS or (parameter in PATHS_OR_IDS and Path(word).is_dir()):
        return str(Location.of(word))
    if parameter == "given" and "," in word:  # one arm's runs
        return ",".join(_absolute(parameter, run) for run in word.split(","))
    if parameter == "overrides" and word.startswith("storage="):  # the demo's, whose study is not yet written
        return f"storage={Location.of(word.removeprefix('storage='))}"
    return word
