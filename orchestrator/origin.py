"""What a run records of how it came about. All of it reaches MLflow, so it holds no folder of the user's."""

import json
import re
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import distribution
from pathlib import Path, PurePath

PACKAGE = "cxr-curriculum"
PRIVATE_SETTING = re.compile(r"((?:--\w+=)?\s*(?:centres|storage|tracking)\b[^=]*)=.*", re.DOTALL)
PATH = re.compile(r"""(?:\w+://|(?<![\w:.])/)[^\s'"]*/""")

_words: list[str] = []


def note_command(words: Sequence[str]) -> None:
    """What followed `cxr` on the command line."""
    _words[:] = [word for word in words if word not in ("--json", "--")]


def command() -> str:
    return shlex.join(["cxr", *map(_public, _words)]) if _words else ""


def _public(word: str) -> str:
    if setting := PRIVATE_SETTING.fullmatch(word):
        return f"{setting[1]}=..."
    if "/" not in word or word.startswith(("runs:/", "models:/")):
        return word
    key, equals, _ = word.partition("=")
    return f"{key}=..." if equals and "/" not in key else PurePath(word).name


def without_folders(message: str) -> str:
    """Each path or address in it is cut to its last part."""
    return PATH.sub(".../", message)


@cache
def commit() -> str:
    """Of this code, where it is a clone or was installed from one. Otherwise empty."""
    if ((root := Path(__file__).parents[1]) / ".git").exists():
        describe = ["git", "-C", str(root), "describe", "--always", "--abbrev=40", "--exclude=*", "--dirty=-modified"]
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.run(describe, capture_output=True, text=True, check=True, timeout=30).stdout.strip()
    source = json.loads(distribution(PACKAGE).read_text("direct_url.json") or "{}")
    return source.get("vcs_info", {}).get("commit_id", "")
