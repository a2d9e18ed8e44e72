"""Files on a local disk or in an object store, behind one small type."""

import json
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from workloads import object_stores
from workloads.errors import Damaged
from workloads.fingerprint import fingerprint

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

UNFINISHED = ".unfinished"
REREADS = 5


@dataclass(frozen=True, slots=True)
class Entry:
    """A file found under a folder."""

    path: str  # relative to the folder, with forward slashes
    size: int
    modified_ns: int


@dataclass(frozen=True)
class Location:
    """A file or folder: an absolute local path, or a URI such as s3://bucket/key."""

    uri: str

    @staticmethod
    def of(place: str | Path, relative_to: Path | None = None) -> "Location":
        """What a user's path means, when read from `relative_to` (by default the working folder)."""
        text = str(place).removeprefix("file://")
        if "://" in text:
            return Location(object_stores.checked_uri(text))
        return Location(os.path.abspath((relative_to or Path.cwd()) / Path(text).expanduser()))  # noqa: PTH100

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.uri

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.uri.rpartition("/")[0] or "/")

    @property
    def path(self) -> str:
        """The path as `filesystem` wants it."""
        return self.uri if self.is_local else object_stores.path_in_store(self.uri)

    @property
    def filesystem(self) -> "FileSystem":
        return object_stores.filesystem("/" if self.is_local else self.uri)

    def exists(self) -> bool:
        if self.is_local:
            return _exists_now(Path(self.uri))
        return bool(self.filesystem.get_file_info(self.path).type)  # FileType.NotFound is 0

    def reading(self) -> BinaryIO:
        if not self.is_local:
            return self.filesystem.open_input_file(self.path)
        with suppress(FileNotFoundError):
            return Path(self.uri).open("rb")
        _exists_now(Path(self.uri))
        return Path(self.uri).open("rb")

    def read_bytes(self) -> bytes:
        with self.reading() as stream:
            return stream.read()

    def write_bytes(self, data: bytes) -> None:
        with self.writing() as file:
            file.write(data)

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        """Replace the file whole: a reader, or a crash, sees the old content or the new, never a part."""
        if not self.is_local:
            yield (buffer := BytesIO())
            # pyarrow completes an abandoned upload, so keep it off the thread that Ctrl-C interrupts.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(object_stores.upload, self.uri, buffer.getvalue()).result()
            return
        target = Path(self.uri)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
        try:
            with self._named_in_errors(), draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def create(self, data: bytes) -> bool:
        """Write a small file unless it exists. Of several processes one succeeds, unless the store cannot tell."""
        if self.is_local:
            with suppress(FileExistsError), self._named_in_errors(), Path(self.uri).open("xb") as file:
                file.write(data)
                return True
            return False
        if (created := object_stores.create(self.uri, data)) is not None:
            return created
        if absent := not self.exists():
            self.write_bytes(data)
        return absent

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            error.filename = self.uri  # a failed write names no file
            raise

    def read_json(self) -> Any:
        # pyarrow asks for an object's size and then for its bytes, so one replaced in between arrives cut or padded.
        for _ in range(1 if self.is_local else REREADS):
            with suppress(ValueError):
                return json.loads(self.read_bytes())
        raise Damaged(f"{self} is damaged. Restore it from a backup, or delete it and run the same command.")

    def write_json(self, value: object) -> None:
        self.write_bytes(json.dumps(value, indent=1, ensure_ascii=False).encode())

    def files(self) -> list[Entry]:
        """Every file below this folder, sorted by path. A missing folder has none."""
        if self.is_local:
            with suppress(OSError):  # the listing says what is wrong
                _exists_now(Path(self.uri))
            return sorted(_walk(self.uri), key=lambda entry: entry.path)
        from pyarrow.fs import FileSelector

        found = self.filesystem.get_file_info(FileSelector(self.path, allow_not_found=True, recursive=True))
        start = len(self.path.rstrip("/")) + 1
        entries = (Entry(info.path[start:], info.size, info.mtime_ns) for info in found if info.is_file)
        return sorted(entries, key=lambda entry: entry.path)

    def delete(self) -> None:
        """Remove the file, or the folder with all that it holds. A missing one is no error."""
        with suppress(FileNotFoundError):
            if self.filesystem.get_file_info(self.path).is_file:
                self.filesystem.delete_file(self.path)
            elif self.is_local:
                shutil.rmtree(self.uri)
            elif self.exists():
                self.filesystem.delete_dir(self.path)


def file_name(text: str) -> str:
    """A name for one file or folder, safe in any storage. Different texts get different names."""
    plain = re.sub(r"[^\w-]+", "_", text)[:50]
    return plain if plain == text else f"{plain}-{fingerprint(text)[:6]}"


def _exists_now(path: Path) -> bool:
    """NFS remembers "not found" for up to a minute, but forgets it when the changed folder is opened."""
    if path.exists():
        return True
    if path.parent == path or not _exists_now(path.parent):
        return False
    with suppress(OSError):
        os.close(os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY))
    return path.exists()


def _walk(folder: str, prefix: str = "", above: tuple[str, ...] = ()) -> Iterator[Entry]:
    """Unlike pyarrow's listing, this survives looping links and names that are not UTF-8."""
    is_plain = above and not os.path.islink(folder)  # noqa: PTH114
    if (real := f"{above[-1]}/{folder.rpartition('/')[2]}" if is_plain else os.path.realpath(folder)) in above:
        return
    try:
        items = list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError:
        if not prefix:
            raise
        # Its reader will say what is wrong. An error would print its name, which may be a patient's.
        yield Entry(prefix.rstrip("/"), 0, 0)
        return
    for item in items:
        try:
            status = item.stat()
        except OSError as error:
            if item.is_symlink() or not isinstance(error, FileNotFoundError):
                yield Entry(prefix + item.name, 0, 0)  # still there, so its reader should say what is wrong
            continue
        if stat.S_ISDIR(status.st_mode):
            yield from _walk(item.path, f"{prefix}{item.name}/", (*above, real))
        elif stat.S_ISREG(status.st_mode):
            # unzip and `cp -p` set the modification time back, but cannot do so to the change time.
            yield Entry(prefix + item.name, status.st_size, status.st_ctime_ns)
