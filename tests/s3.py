"""A real S3 server on loopback. A test module imports the fixture `bucket`.

Install the server with: micromamba create -y -p ./.tools -c conda-forge seaweedfs
"""

import atexit
import json
import os
import subprocess
import time
import uuid
from functools import cache
from pathlib import Path

import pytest
from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem

from tests.servers import free_ports, program
from workloads.storage import Location

KEY, SECRET, REGION = "test-key", "test-secret", "us-east-1"
SERVICES = ("master", "volume", "filer", "s3")


def client(endpoint):
    return S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region=REGION,
        endpoint_override=endpoint,
        allow_bucket_creation=True,
        retry_strategy=AwsStandardS3RetryStrategy(max_attempts=1),
    )


@cache
def serve(folder, host="127.0.0.1"):
    """One server for the whole run, since a new one takes no data for its first 15 seconds."""
    folder.mkdir(exist_ok=True)
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    options = [f"{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
    ports = dict(zip(options, free_ports(len(options)), strict=True))
    command = [
        *(program("weed"), "server", "-s3", "-dir=.", "-s3.config=s3.json", f"-ip={host}", f"-ip.bind={host}"),
        *("-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=500", "-volume.minFreeSpace=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{option}={port}" for option, port in ports.items()),
    ]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    atexit.register(stop, server, ports.values())
    endpoint = f"http://{host}:{ports['s3.port']}"
    wait_until_writable(server, endpoint, folder / "log")
    return endpoint


def stop(server, ports):
    server.kill()
    server.wait()
    for port in ports:
        for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
            leftover.unlink()


def wait_until_writable(server, endpoint, log):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        try:
            client(endpoint).create_dir("ready")
            with client(endpoint).open_output_stream("ready/probe") as stream:
                stream.write(b"ready")
            return
        except OSError:
            time.sleep(0.2)
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")


@pytest.fixture
def bucket(tmp_path_factory, monkeypatch):
    """An empty bucket, for this process and those that the test starts. A Ray already running lacks the keys."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "REGION": REGION, "DEFAULT_REGION": REGION}
    for name, value in (settings | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    endpoint = serve(tmp_path_factory.getbasetemp() / "seaweedfs")
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setenv("CXR_CACHE", str(tmp_path_factory.mktemp("cache")))
    name = f"test-{uuid.uuid4().hex[:12]}"
    client(endpoint).create_dir(name)
    return Location(f"s3://{name}")
