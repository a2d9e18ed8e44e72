"""One copy of a file under several names, as hard links. Files are only replaced whole, so none changes another."""

import filecmp
import os
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from workloads.storage import UNFINISHED, Location


def link_or_copy(source: Location, target: Location) -> None:
    if source.is_local and target.is_local:
        with suppress(OSError), _link_beside(source, target) as link:  # refused between disks, and on some
            link.replace(target.path)
            return
    target.write_bytes(source.read_bytes())


def needless_copies(files: Iterable[Location]) -> Iterator[tuple[Location, Location]]:
    """Pairs of a file and a copy of it on the same disk."""
    originals: dict[tuple[int, int, bytes], list[Location]] = defaultdict(list)
    for file in (each for each in files if each.is_local):
        with suppress(FileNotFoundError), file.reading() as stream:
            status = os.fstat(stream.fileno())
            stream.seek(status.st_size // 2)
            alike = originals[status.st_dev, status.st_size, stream.read(4096)]
            if any(Path(each.path).samefile(file.path) for each in alike):
                continue
            if original := next((each for each in alike if filecmp.cmp(each.path, file.path, shallow=False)), None):
                yield original, file
            else:
                alike.append(file)


def merge(original: Location, copy: Location) -> bool:
    """Make `copy` another name for `original`, if they are still equal and the disk allows it."""
    with suppress(OSError), _link_beside(original, copy) as link:
        if filecmp.cmp(link, copy.path, shallow=False):
            link.replace(copy.path)
            return True
    return False


@contextmanager
def _link_beside(source: Location, target: Location) -> Iterator[Path]:
    link = Path(target.path).with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
    link.parent.mkdir(parents=True, exist_ok=True)
    try:
        link.hardlink_to(Path(source.path).resolve())
        yield link
    finally:
        link.unlink(missing_ok=True)
