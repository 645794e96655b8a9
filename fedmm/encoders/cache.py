"""Features on disk: immutable, memory-mapped shards that any number of runs may read and add to."""

import os
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import torch
from filelock import Timeout
from safetensors import SafetensorError
from torch import Tensor

from fedmm.encoders.shard_index import shards_with
from fedmm.utils.cache import CacheFolder
from fedmm.utils.console import say
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest
from fedmm.utils.storage import read_tensors


class FeatureCache:
    """A `[length, width]` tensor for each key. `recipe` is all that determines it besides the key."""

    def __init__(self, cache_dir: Path, recipe: Mapping[str, object]) -> None:
        self._cache = CacheFolder(cache_dir, "features")
        self.folder = self._cache.path / digest(recipe)
        self._places: dict[str, tuple[Tensor, int, int]] = {}

    def find(self, keys: Collection[str]) -> list[str]:
        """Map the shards that hold any of `keys`, and return the keys that none holds."""
        wanted = {key for key in keys if key not in self._places}
        names = os.listdir(self.folder) if wanted and self.folder.is_dir() else ()  # noqa: PTH208  # it is quicker
        present = {name for name in names if name.endswith(".safetensors")}
        if not present:
            return sorted(wanted)
        for name in shards_with(wanted, self.folder, self._cache.file_mode, present, self._keys_in):
            shard = self._read(name, check=True) if wanted else None
            if not shard:
                continue
            tensors, record = shard
            start = 0
            for key, length in zip(record["keys"], record["lengths"], strict=True):
                if key in wanted:
                    self._places[key] = (tensors["values"], start, length)
                    wanted.remove(key)
                start += length
        return sorted(wanted)

    def _keys_in(self, name: str) -> list[str] | None:
        shard = self._read(name, check=False)
        return shard[1]["keys"] if shard else None

    def _read(self, name: str, check: bool) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        shard = self.folder / name
        with suppress(SafetensorError, FileNotFoundError, KeyError, UserError):
            tensors, record = read_tensors(shard, check)
            if digest({key: record[key] for key in ("keys", "lengths")}) == shard.stem:
                return tensors, record
        shard.unlink(missing_ok=True)  # damaged: what it held is encoded again
        return None

    def close(self) -> None:
        """Unmap the shards, until they are asked for again."""
        self._places.clear()

    def lock(self) -> AbstractContextManager[object]:
        lock = self._cache.lock(self.folder / ".lock")
        try:
            return lock.acquire(blocking=False)
        except Timeout:
            say(f"Waiting for another run, which is filling {self.folder}.")
            return lock.acquire()

    def add(self, features: Mapping[str, Tensor]) -> None:
        record = {"keys": list(features), "lengths": [len(values) for values in features.values()]}
        shard = self.folder / f"{digest(record)}.safetensors"
        self._cache.write_tensors(shard, {"values": torch.cat(list(features.values()))}, record)

    def bytes_of(self, key: str) -> int:
        values, _, length = self._places[key]
        return length * values.shape[1] * values.itemsize

    def __getitem__(self, key: str) -> Tensor:
        values, start, length = self._places[key]
        return values[start : start + length]
