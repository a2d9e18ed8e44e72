"""Start, follow and stop jobs through a Ray cluster's Jobs API."""

import asyncio
import json
import logging
import os
import re
import secrets
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from orchestrator.cluster import runtime
from orchestrator.cluster.bundle import JobBundle
from orchestrator.cluster.requirements import INSTALL_SECONDS, LIST_PACKAGES, packages_to_install
from workloads.errors import CxrError, InputError

if TYPE_CHECKING:
    from ray.job_submission import JobDetails

log = logging.getLogger(__name__)

STOP_SECONDS = 30  # to save a checkpoint; by default Ray kills a job 3 s after asking it to stop
POLL_SECONDS = 0.5
INTERRUPTED = 130


class JobServer:
    def __init__(self, address: str) -> None:
        runtime.aim_at(address)
        from ray.job_submission import JobSubmissionClient

        for handler in logging.getLogger("ray").handlers:  # the client's loggers each set a level of their own
            handler.setLevel(logging.ERROR)
        self._address = address
        with self._talking():
            self._client = JobSubmissionClient(address)

    def start(self, bundle: JobBundle) -> str:
        """The driver runs on the head node, and takes its secrets from there."""
        environment: dict[str, Any] = {"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}}
        if packages := packages_to_install(self._installed(), bundle.text):
            log.info("The cluster lacks some packages. Each node installs them once, which takes minutes.")
            pip = {"packages": packages, "pip_install_options": ["--quiet", "--no-cache-dir"]}
            environment |= {"pip": pip, "config": {"setup_timeout_seconds": INSTALL_SECONDS}}
        with TemporaryDirectory() as folder, self._talking():
            bundle.write(Path(folder))
            return self._client.submit_job(
                entrypoint=shlex.join(("exec", "python", "-m", "orchestrator", *bundle.arguments)),
                submission_id=f"cxr-{bundle.arguments[0]}-{secrets.token_hex(4)}",
                runtime_env=environment | {"working_dir": folder},
            )

    def follow(self, job: str) -> int:
        """Copy the job's log to stderr, and what `--json` printed to stdout. Returns the job's exit status."""
        self._require_job(job)
        again = f"cxr submit --address {shlex.quote(self._address)}"
        log.info("Following %s.", job)
        try:
            with self._talking(f" The job may still be running: {again} --attach {job}"):
                asyncio.run(self._copy_log(job))
                ended = self._wait(job)
                if "--json" in shlex.split(ended.entrypoint):
                    print(_last_object(self._client.get_job_logs(job)), end="")
        except KeyboardInterrupt:
            log.warning("The job goes on.\nTo follow it: %s --attach %s\nTo stop it: %s --stop %s", *(again, job) * 2)
            raise
        return _exit_status(ended)

    def stop(self, job: str) -> str:
        self._require_job(job)
        with self._talking():
            self._client.stop_job(job)
            return self._wait(job).status.lower()

    def interrupt_drivers(self) -> None:
        """On the head: have every job save a checkpoint and fail. KubeRay would not retry one that Ray had stopped."""
        from ray.util import get_node_ip_address

        with self._talking():
            running = (job for job in self._client.list_jobs() if job.status == "RUNNING" and job.submission_id)
            drivers = {str(job.submission_id): job.driver_info for job in running if job.driver_info}
            here = {job: each for job, each in drivers.items() if each.node_ip_address == get_node_ip_address()}
            for driver in here.values():
                with suppress(ProcessLookupError):
                    os.kill(int(driver.pid), signal.SIGTERM)
            for job in here:
                self._wait(job)

    def _installed(self) -> dict[str, str]:
        """The versions of the head's Python and packages. Only a job can tell, and this one uploads nothing."""
        with self._talking():
            job = self._client.submit_job(entrypoint=shlex.join(("python", "-c", LIST_PACKAGES)))
            ended, printed = self._wait(job), self._client.get_job_logs(job)
            self._client.delete_job(job)
        if ended.status != "SUCCEEDED" or not (listed := _last_object(printed)):
            raise CxrError(f"The cluster at {self._address} cannot run `python` as a job: {ended.message}")
        return json.loads(listed)

    async def _copy_log(self, job: str) -> None:
        async for text in self._client.tail_job_logs(job):
            print(text, end="", file=sys.stderr, flush=True)

    def _wait(self, job: str) -> "JobDetails":
        while not (details := self._client.get_job_info(job)).status.is_terminal():
            time.sleep(POLL_SECONDS)
        return details

    def _require_job(self, job: str) -> None:
        with self._talking():
            try:
                self._client.get_job_info(job)
            except RuntimeError as error:
                if _http_status(error) != 404:
                    raise
                raise InputError(
                    f"The cluster at {self._address} has no job {job!r}. `ray job list` shows its jobs."
                ) from error

    @contextmanager
    def _talking(self, fix: str = "") -> Iterator[None]:
        from aiohttp import ClientError
        from ray.exceptions import AuthenticationError

        try:
            yield
        except AuthenticationError as error:
            raise InputError(
                f"The cluster at {self._address} wants its token. Put it in RAY_AUTH_TOKEN, "
                "or name a file that holds it in RAY_AUTH_TOKEN_PATH."
            ) from error
        except (ClientError, OSError, RuntimeError, ValueError) as error:
            if (status := _http_status(error)) >= 500:
                raise CxrError(
                    f"The job server at {self._address}, or a proxy before it, failed with HTTP {status} "
                    f"({str(error)[:300]}).{fix or ' Try again, and then look at the log of the head.'}"
                ) from error
            fix = fix or " Give the dashboard's address, such as http://127.0.0.1:8265 through a tunnel."
            raise CxrError(f"No Ray job server answers at {self._address} ({str(error)[:300]}).{fix}") from error


def _http_status(error: Exception) -> int:
    """0 if there was no answer. Ray's client gives it only in words, as do the two HTTP libraries under it."""
    found = re.match(r"(?:Request failed with status code )?(\d{3})\b", str(error))
    return int(found[1]) if found else 0


def _last_object(job_log: str) -> str:
    """Ray keeps one log for stdout and stderr. The result is its last line that is a JSON object."""
    return next((f"{line}\n" for line in reversed(job_log.split("\n")) if line.startswith('{"')), "")


def _exit_status(job: "JobDetails") -> int:
    if job.status == "STOPPED":
        log.warning("The job was stopped. The same command resumes it.")
        return INTERRUPTED
    if job.driver_exit_code is None:
        raise CxrError(f"The job ended without an exit status: {job.message}")
    if job.driver_exit_code < 0:
        log.warning("The job was killed by signal %d. The same command resumes it.", -job.driver_exit_code)
        return 128 - job.driver_exit_code  # as a shell would report it
    return job.driver_exit_code


if __name__ == "__main__":  # the chart's head runs this before its pod is deleted
    JobServer("http://127.0.0.1:8265").interrupt_drivers()
