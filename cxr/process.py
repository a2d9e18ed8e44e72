"""A command in a process of its own, followed from this one.

Guarantee: the caller's environment, signals, Ray and MLflow are as they were, and its script is not run again. Ray and
MLflow read their settings from the environment once, as they are imported, so one process cannot serve both.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from workloads.errors import CxrError, InputError

ERROR = "Error: "


def call(words: Sequence[str], environment: Mapping[str, str] = {}, despite_errors: bool = False) -> dict[str, Any]:
    """What `cxr WORDS --json` prints. Its log and progress are shown as they come."""
    root = Path(__file__).parents[1]
    paths = [str(root)] * (root.name != "site-packages") + [os.environ.get("PYTHONPATH", "")]
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), "PYTHONIOENCODING": "utf-8"}
    for name in "MPLBACKEND", "FORCE_COLOR":  # Jupyter sets these for its own kernel
        variables.pop(name, None)
    with TemporaryFile() as output:
        # In a session of its own, so that Ctrl-C reaches the command once, and Ray's workers can still save.
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", "from cxr.process import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.PIPE,
            env=variables | dict(environment),
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        assert child.stdin and child.stderr
        with child:
            try:
                print(json.dumps([words[0], "--json", *words[1:]]), file=child.stdin, flush=True)
                message = _relay(child.stderr)
            except BaseException:
                child.stdin.close()
                _relay(child.stderr)
                raise
            status = child.wait()
        output.seek(0)
        if (printed := output.read()) and (despite_errors or not status):
            return json.loads(printed)
    if status == InputError.exit_code:
        raise InputError(message)
    raise CxrError(message or f"`cxr {words[0]}` ended with status {status}. The same call resumes it.")


def _relay(log: IO[str]) -> str:
    """Show the log until it ends, and return the error that it ends with."""
    with own_environment():
        from orchestrator.console import EVENT, progress, stderr

    error: list[str] = []
    with ExitStack() as bars:
        advance = None
        for line in log:
            if line.startswith(EVENT):
                advance = advance or bars.enter_context(progress())
                advance(*json.loads(line.removeprefix(EVENT)))
            elif error or line.startswith(ERROR):
                error.append(line)
            elif stderr.is_jupyter:
                print(line, end="", flush=True)  # Jupyter shows stderr as it does errors
            elif not line.startswith(("Usage: cxr", "Try 'cxr")):
                stderr.print(line, end="", soft_wrap=True)
    return "".join(error).removeprefix(ERROR).strip()


@contextmanager
def own_environment() -> Iterator[None]:
    """For using `orchestrator` in the caller's process, where what it sets for Ray and MLflow must not stay."""
    before = dict(os.environ)
    try:
        from orchestrator.cluster.runtime import ON_ANY_CLUSTER

        os.environ.update(ON_ANY_CLUSTER | before)
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def serve() -> None:
    """The other end. Its words come on stdin, and it stops at a checkpoint when that closes."""
    sys.argv = ["cxr", *json.loads(sys.stdin.readline())]
    caller = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def stop_with_caller() -> None:
        with suppress(OSError):
            os.read(caller, 1)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    threading.Thread(target=stop_with_caller, daemon=True).start()

    from orchestrator import console
    from orchestrator.cli.main import main

    console.send_events()
    main()
