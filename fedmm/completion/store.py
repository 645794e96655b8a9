"""Fills on disk, found by the digest of their recipe. Any number of runs may share them."""

from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, Timeout

from fedmm.completion.generator import Fill
from fedmm.data.rows import Picture
from fedmm.utils.cache import CacheFolder
from fedmm.utils.errors import Damaged
from fedmm.utils.storage import read_json


@dataclass(frozen=True)
class StoredFill:
    fill: Fill
    attempts: int

    def is_final(self, retries: int) -> bool:
        return self.fill.flaw is None or self.attempts > retries

    def within(self, retries: int) -> Fill:
        """The fill as a run with this limit would have found it, whatever other runs have stored."""
        if self.fill.flaw is None and self.attempts > retries + 1:
            return Fill(source=self.fill.source, cut=self.fill.cut, flaw="it needs more retries")
        return self.fill


class FillStore:
    def __init__(self, cache_dir: Path) -> None:
        self._cache = CacheFolder(cache_dir, "fills")
        self.folder = self._cache.path

    def get(self, key: str) -> StoredFill | None:
        """None if the entry is absent, or damaged and so to be made again."""
        try:
            record = read_json(self._path("entries", key, ".json"))
            picture = record["picture"] and Picture.from_file(self._path("pictures", record["picture"]))
            picture = picture and picture.stretched(picture.digest == record["picture"])  # as it was stored
            if picture and picture.digest != record["picture"]:
                return None
            fill = Fill(picture, tuple(record["texts"]), record["source"], record["cut"], record["flaw"])
            return StoredFill(fill, record["attempts"])
        except (FileNotFoundError, Damaged, KeyError, TypeError):
            return None

    def put(self, key: str, entry: StoredFill) -> None:
        fill = entry.fill
        if fill.picture:  # first, so that no entry names a picture that is not there
            with self._cache.replacing(self._path("pictures", fill.picture.digest)) as draft:
                draft.write_bytes(fill.picture.read())
        record = {
            "picture": fill.picture and fill.picture.digest,
            "texts": fill.texts,
            "source": fill.source,
            "cut": fill.cut,
            "flaw": fill.flaw,
            "attempts": entry.attempts,
        }
        self._cache.write_json(self._path("entries", key, ".json"), record)

    def claim(self, key: str) -> BaseFileLock | None:
        """The sole right to make this entry, unless another process has it. A kill gives it up."""
        lock = self._cache.lock(self.folder / "locks" / key)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return None
        return lock

    def _path(self, kind: str, name: str, suffix: str = "") -> Path:
        return self.folder / kind / name[:2] / f"{name}{suffix}"
