"""A study file and the command line's overrides, as one tree of text."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, ClassVar

import yaml

from workloads.errors import InputError
from workloads.settings import Written
from workloads.storage import Location

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000  # with aliases expanded
SHEETS = ("labels", "lesions")  # `labels: sheet.csv` is short for `labels: {file: sheet.csv}`

Tree = dict[str, Any]


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to type: YAML would make `No` false, `010` eight and `1e-4` text."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"{key.value!r} is given twice, and one would be lost"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_tree(file: Location) -> Tree:
    try:
        with file.reading() as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"{file} is over {MAX_BYTES:,} bytes, so it is no study file. Check the path.")
        tree = _parse(data, str(file), file.parent)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror or error}. Give a study file; `cxr init` writes one.") from error
    if not isinstance(tree, dict):
        raise InputError(f"{file} holds no `key: value` settings. `cxr init` writes a study file to start from.")
    return tree


def with_overrides(tree: Tree, overrides: Sequence[str]) -> Tree:
    """Apply each `key.path=value`. A value is YAML, so `[a, b]` is a list."""
    for override in overrides:
        path, equals, text = override.partition("=")
        if not equals or not path.strip():
            raise InputError(f"{override!r} is not a setting. Write it as key=value, such as seed=1.")
        is_structure = text.lstrip().startswith(("[", "{", "'", '"')) or text.strip() in ("null", "~")
        value = _parse(text, repr(override), Location.of(".")) if is_structure else text
        tree = with_value(tree, path.strip().split("."), value)
    return tree


def with_value(tree: Any, path: Sequence[str], value: Any) -> Any:
    """A copy of `tree` with the value at `path` replaced. A mapping is merged into a mapping, and null removes."""
    tree, (key, *rest) = dict(tree) if isinstance(tree, dict) else {}, path
    old = tree.get(key)
    if key in SHEETS and isinstance(old, str | list) and (rest or isinstance(value, dict)):
        old = {"file": old}
    if value is None and key in tree and not rest:
        del tree[key]
    else:
        tree[key] = with_value(old, rest, value) if rest else merged(old, value)
    return tree


def merged(below: Any, above: Any) -> Any:
    if not isinstance(below, dict):
        return above
    if above is None:  # a section whose keys are all commented out
        return below
    if not isinstance(above, dict):
        return above
    return below | {key: merged(below.get(key), value) for key, value in above.items()}


def _parse(source: bytes | str, name: str, folder: Location) -> Any:
    budget = MAX_VALUES

    def written(value: Any) -> Any:
        nonlocal budget
        if (budget := budget - 1) < 0:
            raise InputError(f"{name} expands to over {MAX_VALUES:,} values. Remove the nested aliases.")
        if isinstance(value, dict):
            return {str(key).strip(): written(item) for key, item in value.items()}
        if isinstance(value, list):
            return [written(item) for item in value]
        if not isinstance(value, str):
            return value
        text = Written(value.strip())
        text.folder = folder
        return text

    try:
        return written(yaml.load(source, _TextLoader))
    except yaml.reader.ReaderError as error:
        raise InputError(f"{name} is not UTF-8 text (byte {error.position}). Save it as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{name}{line}: {error.problem}. {_fix(str(error.problem))}") from error
    except RecursionError as error:
        raise InputError(f"{name} is nested too deeply, or an alias holds itself. Flatten it.") from error


def _fix(problem: str) -> str:
    if r"'\t'" in problem:
        return "Indent with spaces, not tabs."
    if "escape" in problem:
        return "Write a path with forward slashes, or in single quotes."
    if "twice" in problem:
        return "Keep one."
    return (
        "Check the indentation, that each colon has an ordinary space after it, and that text with a colon is quoted."
    )


def leading_studies(arguments: Sequence[str], at_least_one: bool) -> list[str]:
    """The study files that come before the overrides. There are none if the arguments are runs."""
    named = takewhile(lambda argument: argument.endswith((".yaml", ".yml")) and "=" not in argument, arguments)
    return list(named) or list(arguments[:at_least_one])


def split_list(text: str) -> list[str]:
    """The values in `a,[b,c],d`, as they were written."""
    values, depth = [""], 0
    for letter in text:
        depth += (letter in "[{") - (letter in "]}")
        if letter == "," and not depth:
            values.append("")
        else:
            values[-1] += letter
    return [value.strip() for value in values if value.strip()]
