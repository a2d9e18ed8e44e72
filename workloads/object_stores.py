"""What differs between S3, Google Cloud Storage and Azure Blob Storage. Their libraries are slow to import."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from workloads.errors import InputError

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

FORMS = "s3://bucket/path, gs://bucket/path or abfss://container@account.dfs.core.windows.net/path"
ROOT = re.compile(r"(?:s3|gs)://[\w.-]+|abfss://[\w$-]+@\w+\.(?:dfs|blob)\.core\.windows\.net")
OTHER_NAMES = {"gcs": "gs", "abfs": "abfss"}
AZURE_LOGIN = "AZURE_STORAGE_CONNECTION_STRING"
RETRY_SECONDS = 60  # by default a call to Google is tried again for 15 minutes


def checked_uri(text: str) -> str:
    """A user's URI, if it can be used. No error repeats it, since a part of it may be a key."""
    scheme, _, rest = text.partition("://")
    uri = f"{OTHER_NAMES.get(scheme.lower(), scheme.lower())}://{rest.rstrip('/')}"
    if re.match(r"[^/]*:[^/]*@", rest):
        raise InputError(f"The {scheme}:// address holds a password. Remove it, and put the keys in the environment.")
    if not uri.startswith(("s3://", "gs://", "abfss://")):
        raise InputError(f"{scheme}:// addresses are not supported. Use a folder, which may be a mount, or {FORMS}.")
    if option := re.search(r"\?(\w+)=", rest):
        raise InputError(
            f"The {scheme}:// address has the option ?{option[1]}=, and options are not supported. Remove them, and "
            f"use the environment: AWS_REGION, AWS_ENDPOINT_URL or {AZURE_LOGIN}."
        )
    if not ROOT.fullmatch(_root(uri)):
        raise InputError(f"The {scheme}:// address names no bucket or container. Write it as {FORMS}.")
    return uri


def path_in_store(uri: str) -> str:
    """The bucket or container, and then the key."""
    return urlsplit(root := _root(uri)).netloc.partition("@")[0] + uri.removeprefix(root)


def filesystem(uri: str) -> "FileSystem":
    return _filesystem(_root(uri))


def upload(uri: str, data: bytes) -> None:
    if uri.startswith("abfss://"):  # pyarrow would first empty the blob, and a crash would leave it so
        with _blob(uri) as blob:
            blob.upload_blob(data, overwrite=True)
        return
    with filesystem(uri).open_output_stream(path_in_store(uri), compression=None) as stream:
        stream.write(data)


def create(uri: str, data: bytes) -> bool | None:
    """Write unless it exists, which pyarrow cannot do. None where we have no such write either."""
    if uri.startswith("abfss://"):
        with _blob(uri) as blob:
            from azure.core.exceptions import ResourceExistsError

            try:
                blob.upload_blob(data, overwrite=False)
            except ResourceExistsError:
                return False
            return True
    return _create_in_s3(path_in_store(uri), data) if uri.startswith("s3://") else None


def _root(uri: str) -> str:
    return "/".join(uri.split("/")[:3])


@cache
def _filesystem(root: str) -> "FileSystem":
    from pyarrow import fs

    if root.startswith("gs://"):
        emulator = urlsplit(os.environ.get("STORAGE_EMULATOR_HOST", ""))  # as Google's own clients do
        where = {"anonymous": True, "scheme": emulator.scheme, "endpoint_override": emulator.netloc}
        return fs.GcsFileSystem(retry_time_limit=timedelta(seconds=RETRY_SECONDS), **where if emulator.netloc else {})
    if root.startswith("abfss://"):
        service = _azure_service(root)
        server = urlsplit(service.url)
        key = getattr(service.credential, "account_key", None)
        options = {"account_key": key} if key else {"sas_token": f"?{server.query}"} if server.query else {}
        if not server.netloc.endswith(".core.windows.net"):
            options |= {f"{api}_storage_authority": server.netloc for api in ("blob", "dfs")}
            options |= {f"{api}_storage_scheme": server.scheme for api in ("blob", "dfs")}
        return fs.AzureFileSystem(service.account_name, **options)
    return fs.FileSystem.from_uri(root)[0]


@cache
def _azure_service(root: str) -> Any:
    try:
        from azure.identity import DefaultAzureCredential
        from azure.storage.blob import BlobServiceClient
    except ImportError:
        raise InputError("Azure needs the `cloud` extra: pip install azure-storage-blob azure-identity") from None

    account = root.partition("@")[2].partition(".")[0]
    if given := os.environ.get(AZURE_LOGIN):
        try:
            service = BlobServiceClient.from_connection_string(given)
        except ValueError:
            raise InputError(f"{AZURE_LOGIN} is no connection string. Copy it again from Azure, or unset it.") from None
        if service.account_name == account:
            return service
    return BlobServiceClient(f"https://{account}.blob.core.windows.net", DefaultAzureCredential())


@contextmanager
def _blob(uri: str) -> Iterator[Any]:
    service = _azure_service(_root(uri))
    from azure.core.exceptions import AzureError

    try:
        yield service.get_blob_client(*path_in_store(uri).split("/", 1))
    except AzureError as error:
        raise OSError(f"Cannot write {uri}: {str(error).splitlines()[0]}") from error


def _create_in_s3(path: str, data: bytes) -> bool | None:
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, _, key = path.partition("/")
    try:
        _s3_client().put_object(Bucket=bucket, Key=key, Body=data, IfNoneMatch="*")
    except (BotoCoreError, ClientError) as error:
        status = getattr(error, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode")
        if status not in (409, 412, 501):
            raise OSError(f"Cannot write s3://{path}: {error}") from error
        return None if status == 501 else False
    return True


@cache
def _s3_client() -> Any:
    from boto3 import Session
    from botocore.config import Config

    return Session().client("s3", config=Config(request_checksum_calculation="when_required"))
