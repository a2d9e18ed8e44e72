"""The entry point: gathers the commands, and turns errors into messages and exit codes."""

import gc
import signal
import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from orchestrator.cli import compare, data, inspect, predict, review, run, storage, submit, tune
from workloads.errors import CxrError, describe_os_error

app = typer.Typer(
    help="Train a chest X-ray classifier on hospitals' own images, and judge it at each hospital.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in run, data, inspect, tune, compare, review, predict, storage, submit:
    app.add_typer(commands.app)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        from orchestrator.origin import PACKAGE, commit

        print(f"cxr {version(PACKAGE)}" + (f" (commit {commit()})" if commit() else ""))
        raise typer.Exit


@app.callback()
def prepare(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    from orchestrator.console import start_logging
    from orchestrator.origin import note_command

    note_command(sys.argv[1:])
    start_logging()
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show must not end a job
    # A scheduler's SIGTERM unwinds like Ctrl-C, so that Ray is shut down and leases are given up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def main() -> None:
    try:
        app(prog_name="cxr")
    except (CxrError, OSError) as error:
        print(f"Error: {describe_os_error(error) if isinstance(error, OSError) else error}", file=sys.stderr)
        sys.last_value = error  # as for an uncaught one, so that the gauges do not count this as a good end
        sys.exit(getattr(error, "exit_code", 1))
    finally:
        gc.freeze()  # or Python would spend a second collecting what is about to go anyway
