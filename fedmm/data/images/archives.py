"""Pictures at the paths that `datasets` records: a file, or `zip://member::archive`."""

import os
from functools import lru_cache
from pathlib import Path
from threading import Lock
from zipfile import ZipFile

IN_ARCHIVE = "zip://"
_ONE_READER = Lock()  # in some Python releases, threads that share an archive move each other's position


def file_behind(path: str) -> Path:
    return Path(path.partition("::")[2] if path.startswith(IN_ARCHIVE) else path)


def read_stored(path: str) -> bytes:
    if not path.startswith(IN_ARCHIVE):
        return Path(path).read_bytes()
    with _ONE_READER:
        return _archive(file_behind(path), os.getpid()).read(path.removeprefix(IN_ARCHIVE).partition("::")[0])


@lru_cache(maxsize=16)
def _archive(file: Path, process: int) -> ZipFile:
    """Kept open, as its index is slow to read; once a process, as forks would share a file position."""
    return ZipFile(file)
