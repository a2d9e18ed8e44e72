"""Emulators of Google Cloud Storage and Azure Blob Storage on loopback. A test module imports the fixtures."""

import base64
import socket
import uuid

import pytest
import requests

from tests.servers import answers, free_ports, program, running
from workloads.storage import Location

ACCOUNT, KEY = "north", base64.b64encode(b"a key for tests").decode()


@pytest.fixture(scope="session")
def google(tmp_path_factory):
    (port,) = free_ports(1)
    command = program("gcp-storage-emulator"), "start", "--host=127.0.0.1", f"--port={port}", "--in-memory"
    with running(command, tmp_path_factory.mktemp("google"), lambda: answers(f"http://127.0.0.1:{port}")):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def google_bucket(google, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", google)
    requests.post(f"{google}/storage/v1/b", json={"name": (name := uuid.uuid4().hex)}).raise_for_status()
    return Location.of(f"gs://{name}")


@pytest.fixture(scope="session")
def azure(tmp_path_factory):
    def listens():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    (port,) = free_ports(1)
    options = f"--blobPort={port}", "--blobHost=127.0.0.1", "--disableTelemetry", "--skipApiVersionCheck"
    command = program("azurite-blob"), *options, "--inMemoryPersistence"
    with running(command, tmp_path_factory.mktemp("azure"), listens, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}):
        yield f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint=http://127.0.0.1:{port}/{ACCOUNT}"


@pytest.fixture
def azure_container(azure, monkeypatch):
    from azure.storage.blob import BlobServiceClient

    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azure)
    BlobServiceClient.from_connection_string(azure).create_container(name := uuid.uuid4().hex)
    return Location.of(f"abfss://{name}@{ACCOUNT}.dfs.core.windows.net")
