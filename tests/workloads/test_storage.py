import errno
import io
import os
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.command import TINY, cxr
from tests.emulators import ACCOUNT, KEY, azure, azure_container, google, google_bucket  # noqa: F401
from tests.hospital import Site
from tests.s3 import bucket  # noqa: F401
from workloads.errors import InputError
from workloads.phantom import write_phantom
from workloads.storage import Location, file_name


@pytest.fixture(params=["disk", "bucket", "google_bucket", "azure_container"])
def folder(request, tmp_path):
    return (Location.of(tmp_path) if request.param == "disk" else request.getfixturevalue(request.param)) / "top"


def test_files_are_written_listed_read_and_deleted(folder):
    names = ["a b/흉부 #1+50%.dcm", "a b/deep/x.gz", "empty", "z?.json"]
    for name in names:
        (folder / name).write_bytes(b"" if name == "empty" else name.encode())
    (folder.parent / "topmost" / "other").write_bytes(b"not below the folder")

    assert [(entry.path, entry.size) for entry in folder.files()] == [
        (name, 0 if name == "empty" else len(name.encode())) for name in sorted(names)
    ]
    assert [(folder / name).read_bytes() for name in names] == [*map(str.encode, names[:2]), b"", b"z?.json"]
    (folder / "a b").delete()
    (folder / "empty").delete()
    assert [entry.path for entry in folder.files()] == ["z?.json"]


def test_what_is_missing_lists_nothing_and_deletes_quietly(folder):
    assert folder.files() == []
    assert not folder.exists()
    folder.delete()
    with pytest.raises(FileNotFoundError):
        (folder / "nothing").read_bytes()


@pytest.mark.parametrize("replacement", [[1], list(range(100))])
def test_json_that_is_replaced_while_it_is_read_arrives_whole(bucket, monkeypatch, replacement):  # noqa: F811
    (file := bucket / "progress.json").write_json(list(range(10)))
    opened = file.filesystem.open_input_file(file.path)
    file.write_json(replacement)
    reads = iter([opened.read(), file.read_bytes()])
    monkeypatch.setattr(Location, "read_bytes", lambda _: next(reads))
    assert file.read_json() == replacement


def test_a_file_has_no_files_below_it(folder):
    (folder / "file").write_bytes(b"x")
    assert (folder / "file").files() == []


def test_a_file_is_created_once_and_then_replaced_whole(folder):
    file = folder / "deep/claim"
    (file.parent / "other").write_bytes(b"")
    assert [file.create(b"first"), file.create(b"second")] == [True, False]
    assert file.read_bytes() == b"first"
    assert [file.exists(), file.parent.exists(), (folder / "dee").exists()] == [True, True, False]
    file.write_bytes(large := os.urandom(6 * 2**20))
    assert file.read_bytes() == large
    assert abs(folder.files()[0].modified_ns / 1e9 - time.time()) < 600


def test_azure_also_takes_a_shared_access_signature(azure, azure_container, monkeypatch):  # noqa: F811
    from azure.storage.blob import generate_container_sas

    signature = generate_container_sas(ACCOUNT, azure_container.path, KEY, permission="rwl", expiry="2099-01-01")
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"{azure.split(';')[-1]};SharedAccessSignature={signature}")
    (file := azure_container / "file").write_bytes(b"signed")
    assert file.read_bytes() == b"signed"
    assert [entry.path for entry in azure_container.files()] == ["file"]


def test_a_study_names_the_key_of_a_uri_that_is_refused(tmp_path):
    with pytest.raises(InputError, match="storage: hdfs:// addresses are not supported"):
        Site(tmp_path).study("storage=hdfs://namenode/runs")


@pytest.mark.slow
@pytest.mark.parametrize("store", ["google_bucket", "azure_container"])
def test_a_study_runs_from_and_to_another_cloud(request, tmp_path, store):
    cloud, study = request.getfixturevalue(store), write_phantom(tmp_path / "phantom", images=121, rows=96)
    for file in (here := Location.of(study.parent)).files():
        (cloud / "data" / file.path).write_bytes((here / file.path).read_bytes())
    settings = f"storage={cloud}/runs", f"tracking.uri=sqlite:///{tmp_path}/mlflow.db", *TINY
    result = cxr("run", cloud / "data/study.yaml", *settings, env=os.environ | {"CXR_CACHE": str(tmp_path)})
    assert result["model"].startswith(f"{cloud}/runs/")
    assert b"<html" in Location(result["report"]).read_bytes()
    assert cxr("run", cloud / "data/study.yaml", *settings)["run_id"] == result["run_id"]


@pytest.mark.parametrize(
    ("uri", "path"),
    [
        ("S3://bucket/a b/what?.dcm", "bucket/a b/what?.dcm"),
        ("gcs://bucket/a#b/", "bucket/a#b"),
        ("abfs://scans@north.dfs.core.windows.net/a@b/c", "scans/a@b/c"),
        ("abfss://scans@north.blob.core.windows.net", "scans"),
    ],
)
def test_a_uri_gives_the_path_that_its_store_wants(uri, path):
    assert Location.of(uri).path == path


@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("hdfs://namenode:8020/scans", "hdfs:// addresses are not supported"),
        ("https://north.blob.core.windows.net/scans?sig=QQKEY", "https:// addresses are not supported"),
        ("s3://bucket/scans?region=eu-west-2", r"\?region=.*AWS_REGION"),
        ("abfss://scans@north.dfs.core.windows.net/?sv=1&sig=QQKEY", "AZURE_STORAGE_CONNECTION_STRING"),
        ("s3://me:QQKEY@bucket/scans", "holds a password"),
        ("s3://me:QQ/KEY@bucket/scans", "names no bucket"),
        ("abfss://scans/north", "container@account"),
        ("s3:///scans", "names no bucket"),
    ],
)
def test_a_uri_that_would_give_a_wrong_path_is_refused_by_name(uri, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        Location.of(uri)
    assert "QQ" not in str(refusal.value)


@pytest.mark.parametrize("look", [Location.exists, Location.read_bytes, lambda file: file.parent.files()])
def test_a_file_is_found_although_nfs_remembers_that_it_was_not(tmp_path, monkeypatch, look):
    """A model of Linux's client: a name that was missing stays so until its folder is opened."""
    (file := Location.of(tmp_path / "stages/whole/weights")).write_bytes(b"x")
    remembered = {tmp_path / "stages", tmp_path / "stages/whole", Path(file.path)}

    def through_nfs(call, opens):
        def stale(path, *arguments, **options):
            if remembered & {Path(path), *Path(path).parents}:
                raise FileNotFoundError(errno.ENOENT, "No such file", path)
            remembered.difference_update([each for each in remembered if opens and each.parent == Path(path)])
            return call(path, *arguments, **options)

        return stale

    with monkeypatch.context() as patched:
        for module, name in (os, "stat"), (os, "open"), (os, "scandir"), (io, "open"):
            patched.setattr(module, name, through_nfs(getattr(module, name), opens=name != "stat"))
        hidden, found = not Path(file.path).exists(), look(file)
    assert hidden
    assert found


def test_a_failed_write_leaves_the_old_content(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    file = Location.of(tmp_path / "file")
    file.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        file.write_bytes(b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_listing_follows_links_but_not_round_in_circles(tmp_path):
    top, elsewhere = tmp_path / "top", tmp_path / "elsewhere"
    for each in top, elsewhere:
        each.mkdir()
        (each / "file").write_bytes(b"x")
    (top / "linked").symlink_to(elsewhere)
    (top / "loop").symlink_to(top)
    (top / "broken").symlink_to(tmp_path / "gone")
    os.mkfifo(top / "pipe")
    assert [entry.path for entry in Location.of(top).files()] == ["broken", "file", "linked/file"]


def test_paths_are_relative_to_the_given_folder():
    assert Location.of("../b", Path("/a/c")) == Location("/a/b")
    assert Location.of("s3://bucket/key/", Path("/a")) == Location("s3://bucket/key")


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1, max_size=100), st.text(min_size=1, max_size=100))
def test_any_text_gets_a_safe_name_of_its_own(one, other):
    assert not set(file_name(one)) & set("/\\.\0 ")
    assert len(file_name(one).encode()) < 240
    assert (file_name(one) == file_name(other)) == (one == other)
