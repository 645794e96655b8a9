"""The digests of a dataset's files, each worked out once for as long as the file is untouched."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fedmm.utils.hashing import digest_bytes

SETTLED_NS = 3 * 10**9  # a file system's clock may tick every two seconds, and hide a write within a tick
_KNOWN: list[dict[str, str]] = []  # while a dataset loads: digests by their file's state


@contextmanager
def noted_in(known: dict[str, str]) -> Iterator[None]:
    _KNOWN.append(known)
    try:
        yield
    finally:
        _KNOWN.pop()


def file_digest(path: str, read: Callable[[], bytes]) -> str:
    """No program can set a file's change time back, except on Windows, which keeps none."""
    if not (books := _KNOWN[-1:]) or os.name != "posix":
        return digest_bytes(read())
    known, status = books[0], os.stat(path)  # noqa: PTH116  # it is quicker
    if time.time_ns() - status.st_ctime_ns < SETTLED_NS:
        return digest_bytes(read())
    state = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {path}"
    if state not in known:
        known[state] = digest_bytes(read())
    return known[state]
