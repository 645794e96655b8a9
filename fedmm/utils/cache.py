"""A folder of the cache. It holds features, imputed values or names of rows, so it is its owner's alone."""

import stat
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock
from torch import Tensor

from fedmm.utils import storage
from fedmm.utils.permissions import OWNER_ONLY, make_folder, make_private_folder

# Apart from the format of runs, since a change here makes everyone encode and generate again.
CACHE_VERSION = 1
DEFAULT_CACHE = Path("~/.cache/fedmm")


class CacheFolder:
    """What it writes is as open as `cache_dir`, which is closed unless the user made it."""

    def __init__(self, cache_dir: Path, kind: str) -> None:
        self.cache_dir, self.path = cache_dir, cache_dir / kind / f"v{CACHE_VERSION}"

    @cached_property
    def file_mode(self) -> int:
        make_private_folder(self.cache_dir)
        is_default = self.cache_dir == DEFAULT_CACHE.expanduser().resolve()
        # Nobody chose this mode: it is what fedmm 0.1 left its own folder with.
        if is_default and stat.S_IMODE(self.cache_dir.stat().st_mode) in (0o755, 0o775):
            with suppress(OSError):  # it may be read-only
                self.cache_dir.chmod(0o700)
        return OWNER_ONLY | self.cache_dir.stat().st_mode & 0o066

    def replacing(self, path: Path) -> AbstractContextManager[Path]:
        return storage.replacing(path, self.file_mode)

    def write_json(self, path: Path, record: Mapping[str, Any]) -> None:
        storage.write_json(path, record, self.file_mode, CACHE_VERSION)

    def write_tensors(self, path: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
        storage.write_tensors(path, tensors, record, self.file_mode, CACHE_VERSION)

    def lock(self, path: Path) -> BaseFileLock:
        make_folder(path.parent, self.file_mode)
        if not path.exists():
            path.touch(self.file_mode)
        return FileLock(path)
