"""Knowing that files are unchanged, without reading them."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

from fedmm.utils.cache import CacheFolder
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest
from fedmm.utils.storage import read_json

SETTLED_NS = 3 * 10**9  # a file system's clock may tick every two seconds, and hide a write within a tick


def state_of(path: str | Path) -> str | None:
    """What any write to the file would change, or None if that is not sure.

    No program can set a file's change time back, except on Windows, which keeps none.
    """
    status = os.stat(path)  # noqa: PTH116  # it is quicker
    if os.name != "posix" or time.time_ns() - status.st_ctime_ns < SETTLED_NS:
        return None
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {path}"


def folder_digest(folder: Path, cache_dir: Path | None = None) -> str:
    """Of its files' names and contents. With a `cache_dir`, it is remembered until any of them is touched."""
    paths: list[Path] = []
    for parent, subfolders, names in os.walk(folder, followlinks=True):  # a pipeline's parts may be links
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        paths += [Path(parent, name) for name in names if not name.startswith(".")]
    states = [state_of(path.absolute()) for path in sorted(paths)]
    if not cache_dir or None in states:
        return _digest_of(paths, folder)
    cache = CacheFolder(cache_dir, "folders")
    note = cache.path / f"{digest(str(folder.absolute()), states)}.json"
    with suppress(OSError, UserError):
        return read_json(note, "digest")["digest"]
    found = _digest_of(paths, folder)
    with suppress(OSError):  # the cache may be read-only
        cache.write_json(note, {"digest": found})
    return found


def _digest_of(paths: list[Path], folder: Path) -> str:
    contents = {}
    for path in paths:
        with path.open("rb") as file:
            contents[path.relative_to(folder).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return digest(contents)
