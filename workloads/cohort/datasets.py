"""Presets for public data sets. Each is a centre's ordinary settings, kept as data in `datasets.yaml`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from workloads.errors import suggestion
from workloads.settings import locate
from workloads.storage import Location


@dataclass(frozen=True)
class Preset:
    centre: dict[str, Any]
    names: dict[str, list[str]]  # the set's words for the paper's five findings
    labels: list[str] = field(default_factory=list)  # all of its own; empty where there are hundreds
    spellings: dict[str, list[str]] = field(default_factory=dict)  # its words for labels that it spells otherwise
    caution: str = ""

    def words_for(self, findings: Sequence[str]) -> dict[str, list[str]]:
        """The set's words for each of the findings that it labels."""
        own = {_key(label): self.spellings.get(label, [label]) for label in self.labels}
        grouped, words = {_key(name): group for name, group in self.names.items()}, {}
        for finding in findings:
            # A study that lists both `nodule` and `mass` wants them apart.
            others = {_key(word) for other in findings if other != finding for word in own.get(_key(other), [other])}
            group = grouped.get(_key(finding)) or own.get(_key(finding), [])
            if group:
                words[finding] = [word for word in group if _key(word) not in others] or group
        return words


def _key(word: str) -> str:
    return re.sub(r"[\W_]", "", word.casefold())


@cache
def presets() -> dict[str, Preset]:
    written = yaml.safe_load((files("workloads.cohort") / "datasets.yaml").read_bytes())
    return {name: Preset(**preset) for name, preset in written.items()}


def with_preset(given: dict[str, Any]) -> dict[str, Any]:
    """A centre's settings over those of its data set."""
    name = given.get("dataset")
    if not name or not given.get("path"):
        raise ValueError("`dataset` and `path` go together. Give both, or give `images` and `labels`.")
    if not isinstance(name, str) or name not in presets():
        raise ValueError(f"there is no preset for the data set {name!r}. {suggestion(str(name), presets())}")
    settings = _located(presets()[name].centre, locate(given["path"]))
    for key, value in given.items():
        if key in ("labels", "lesions") and value is not None and key in settings:
            sheet = value if isinstance(value, dict) else {"file": value}
            columns = settings[key].get("columns", {}) | dict(sheet.get("columns") or {})
            value = settings[key] | sheet | {"columns": columns}
        elif key == "ignore" and isinstance(value, str | list):
            value = list(dict.fromkeys([*settings.get(key, ()), *([value] if isinstance(value, str) else value)]))
        settings[key] = value
    return settings


def _located(value: Any, folder: Location) -> Any:
    """The settings with their files found. A section or list item whose optional file is missing is dropped."""
    if isinstance(value, list):
        return [found for item in value if (found := _located(item, folder)) is not None]
    if not isinstance(value, dict):
        return value
    if names := value.get("find") or value.get("optional"):
        places = [folder / f"{name}{end}" if name else folder for name in names for end in ("", ".gz", ".zip")]
        return next((place for place in places if place.exists()), places[0] if "find" in value else None)
    section = {key: _located(item, folder) for key, item in value.items()}
    if any(found is None and "optional" in value[key] for key, found in section.items()):
        return None
    return {key: found for key, found in section.items() if found is not None}
