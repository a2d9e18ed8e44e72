"""The arguments that commands share, and the one way in which they print a result."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer


def _complete(incomplete: str) -> list[str]:
    """A shell would put a space after a single match."""
    keys = _settings_starting(incomplete)
    return [*keys, f"{keys[0]}VALUE"] if len(keys) == 1 else keys


def _settings_starting(incomplete: str) -> list[str]:
    from orchestrator.study import Study

    *sections, start = incomplete.split(".")
    model: Any = Study
    for name in sections:
        model = getattr(getattr(model, "model_fields", {}).get(name), "annotation", None)
    keys = []
    for name in getattr(model, "model_fields", ()):
        if name.startswith(start):
            key = ".".join([*sections, name])
            keys += _settings_starting(f"{key}.") or [f"{key}="]
    return keys


StudyFile = Annotated[str, typer.Argument(metavar="STUDY", help="The study file, on disk or in an object store.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings that replace the file's.", autocompletion=_complete),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout and nothing else.")]


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keep stdout for the result: Ray, its workers and native libraries all print there."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


def emit(result: dict[str, Any], as_json: bool, show: Callable[[], None]) -> None:
    """Print `result` for a program, or call `show` for a person."""
    if as_json:
        print(json.dumps(result, allow_nan=False, default=str))
    else:
        show()
