"""The errors that reach a user as a message and not as a traceback."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches


class CxrError(Exception):
    """The job failed. The message gives the cause and the fix."""

    exit_code = 1


class InputError(CxrError):
    """A file, row or setting is wrong. The message names it, the cause and the fix."""

    exit_code = 2


class Damaged(CxrError, ValueError):
    """A stored file is not as it was written."""


class Diverged(CxrError):
    """The loss stopped being a number. The same settings would do it again, so it is never retried."""


class HardwareError(CxrError):
    """The device cannot do the work. It would fail in the same way again, so it is never retried."""


class Stopped(CxrError):
    """Training was asked to stop, and did so at a checkpoint."""


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def describe_os_error(error: OSError) -> str:
    if is_disk_full(error):
        return f"Cannot write {error.filename}: the disk is full. Free some space, and the same command goes on."
    return str(error)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or lists them all when none is near."""
    by_folded = {name.casefold(): name for name in known}
    if nearest := get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from: {', '.join(by_folded.values())}."


def require_format(found: int, newest: int, place: object) -> None:
    """Refuse what a later release stored, rather than misread it."""
    if found > newest:
        raise InputError(f"{place} has format {found}, from a newer cxr-curriculum. Upgrade to use it.")
