"""`cxr submit`."""

from typing import Annotated

import typer

from orchestrator.cli.options import AsJson, emit
from workloads.errors import InputError

app = typer.Typer()


@app.command(context_settings={"allow_interspersed_args": False})
def submit(
    context: typer.Context,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[COMMAND]...", help="What would follow `cxr`: run study.yaml")
    ] = None,
    address: Annotated[
        str | None, typer.Option(envvar="RAY_ADDRESS", metavar="URL", help="The cluster's dashboard, or RAY_ADDRESS.")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the job's id and return.")] = False,
    attach: Annotated[str | None, typer.Option(metavar="JOB", help="Follow a job that was submitted before.")] = None,
    stop: Annotated[str | None, typer.Option(metavar="JOB", help="Stop a job at a checkpoint.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a command as a job on a Ray cluster, follow its log, and exit as it does. Ctrl-C leaves it running."""
    if sum(map(bool, (command, attach, stop))) != 1:
        raise InputError("Give one of: a command such as `run study.yaml`, --attach JOB, or --stop JOB.")
    if not address:
        raise InputError("Name the cluster with --address or RAY_ADDRESS, such as http://127.0.0.1:8265.")

    from orchestrator.cluster.bundle import pack
    from orchestrator.cluster.submit import JobServer

    bundle = pack(context.find_root(), [*command, *["--json"] * as_json]) if command else None
    server = JobServer(address)
    job = server.start(bundle) if bundle else str(attach or stop)
    if stop:
        emit({"job": job, "status": (status := server.stop(job))}, as_json, lambda: print(f"{job} has {status}."))
    elif detach:
        emit({"job": job}, as_json or "--json" in (command or ()), lambda: print(job))
    else:
        raise typer.Exit(server.follow(job))
