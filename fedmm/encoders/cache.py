"""Features on disk: immutable, memory-mapped shards that any number of runs may read and add to."""

from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from filelock import BaseFileLock, FileLock
from safetensors import SafetensorError
from torch import Tensor

from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest
from fedmm.utils.storage import FORMAT, read_tensors, write_tensors


class FeatureCache:
    """A `[length, width]` tensor for each key. `recipe` is all that determines it besides the key."""

    def __init__(self, cache_dir: Path, recipe: Mapping[str, object]) -> None:
        self.folder = cache_dir / "features" / f"v{FORMAT}" / digest(recipe)
        self._places: dict[str, tuple[Tensor, int, int]] = {}

    def find(self, keys: Collection[str]) -> list[str]:
        """Map the shards that hold any of `keys`, and return the keys that none holds."""
        wanted = {key for key in keys if key not in self._places}
        for shard in sorted(self.folder.glob("*.safetensors")):
            if not wanted:
                break
            try:
                _, record = read_tensors(shard, check=False)
                if wanted.isdisjoint(record["keys"]):
                    continue
                tensors, _ = read_tensors(shard)
                if digest({name: record[name] for name in ("keys", "lengths")}) != shard.stem:
                    raise SafetensorError("its index does not match its name")
            except (SafetensorError, FileNotFoundError, KeyError, UserError):
                shard.unlink(missing_ok=True)  # damaged: what it held is encoded again
                continue
            start = 0
            for key, length in zip(record["keys"], record["lengths"], strict=True):
                if key in wanted:
                    self._places[key] = (tensors["values"], start, length)
                    wanted.remove(key)
                start += length
        return sorted(wanted)

    def lock(self) -> BaseFileLock:
        return FileLock(self.folder / ".lock")

    def add(self, features: Mapping[str, Tensor]) -> None:
        record = {"keys": list(features), "lengths": [len(values) for values in features.values()]}
        shard = self.folder / f"{digest(record)}.safetensors"
        write_tensors(shard, {"values": torch.cat(list(features.values()))}, record)

    def __getitem__(self, key: str) -> Tensor:
        values, start, length = self._places[key]
        return values[start : start + length]
