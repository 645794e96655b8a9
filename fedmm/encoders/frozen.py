"""A frozen encoder as an input: it runs once for each item, ever, and is loaded only if it has to run.

Features are stored as float32 under either precision. A summary that is copied from the cached features with
tokens differs by about 1e-7 from one that is encoded alone. On a GPU, fp32 convolutions and live views are
computed in TF32.
"""

import weakref
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fedmm.data.images.transforms import View
from fedmm.data.placeholders import DUMMY_SENTENCE, noise
from fedmm.encoders.cache import FeatureCache
from fedmm.encoders.inputs import Features, Input, Item
from fedmm.encoders.pretrained import Pretrained, unload
from fedmm.encoders.resident import Resident
from fedmm.utils.batching import chunks
from fedmm.utils.console import progress
from fedmm.utils.devices import Precision, autocast, is_accelerator, memory_budget, send, tensor_cores
from fedmm.utils.hashing import recurring_digest
from fedmm.utils.processes import Processes

SMALL_ITEM = 2**14  # bytes; finding one takes longer than copying it


class FrozenEncoder(Input[Item, Features]):
    """Any model gives `Features` of one `width`, through its own preprocessing.

    With no `cache_dir` it serves requests: it stays loaded, and holds features only until `forget`.
    """

    width: int
    batch_size: ClassVar[int]
    precision: Precision = "fp32"
    in_windows = False  # whether it reads all of a long text, and gives the mean of its windows' summaries
    BATCHES_PER_SHARD = 4
    LIVE_BATCH_ON_GPU = 128

    def __init__(self, source: Pretrained, cache_dir: Path | None, processes: Processes) -> None:
        self.source, self.cache_dir, self.processes = source, cache_dir, processes
        self.needed: set[str] = set()
        self.encoded = 0
        self.fuller: FrozenEncoder[Item] | None = None  # with tokens too; its cache may have our summaries
        self._at_hand: Collection[str] = ()
        self._in_memory: dict[str, Tensor] = {}

    @abstractmethod
    def recipe(self) -> Mapping[str, object]:
        """What determines an item's features, besides the item and the model's revision."""

    @abstractmethod
    def encode(self, items: Sequence[Item]) -> list[Tensor]:
        """For each item, `[1 + tokens, width]`: its summary, then its tokens."""

    @abstractmethod
    def mean_bytes(self, items: Sequence[Item]) -> float:
        """What one of these takes in the cache."""

    def read_ahead(self, items: Sequence[Item]) -> None:
        """These will soon be encoded."""

    def missing(self, items: Iterable[Item]) -> tuple[list[Item], int]:
        """The different items that the cache lacks, and how many it has."""
        by_key = {_key(item): item for item in items}
        absent = [by_key[key] for key in self.cache.find(by_key)]
        return absent, len(by_key) - len(absent)

    @property
    def config(self) -> Any:
        return self.source.config

    @cached_property
    def cache(self) -> FeatureCache:
        assert self.cache_dir
        rounding = {} if self.precision == "fp32" else {"precision": self.precision}
        windows = {"windows": True} if self.in_windows else {}
        recipe = {"revision": self.source.revision, **self.recipe(), **rounding, **windows}
        return FeatureCache(self.cache_dir, recipe)

    def prepare(self, items: Iterable[Item]) -> None:
        by_key = {_key(item): item for item in items if _recurs(item)}
        if not self.cache_dir:
            return self._encode_in_memory(by_key)
        self._keep_at_hand(by_key)
        self.needed.update(by_key)
        # Of several runs that share the cache, one encodes while the others wait to find its work done.
        is_lacking = self.processes.is_main and self.cache.find(by_key)
        with self.cache.lock() if is_lacking else nullcontext():
            self._encode_missing(by_key)
        self.release()
        self.processes.require_shared(self.cache.folder, seen=not self.cache.find(by_key))

    def summaries_now(self, items: Sequence[Item]) -> Tensor:
        """`[items, width]`. Unlike `prepare`, one process may call this without the others."""
        by_key = {_key(item): item for item in items}
        if not self.cache_dir:
            self._encode_in_memory(by_key)
        elif self.cache.find(by_key):
            with self.cache.lock():
                for keys in chunks(self.cache.find(by_key), self.batch_size):
                    features = self._encode([by_key[key] for key in keys])
                    self.cache.add({key: own.cpu() for key, own in zip(keys, features, strict=True)})
            self.cache.find(by_key)
        return torch.stack([self.lookup(item)[0] for item in items])

    def _encode_in_memory(self, by_key: Mapping[str, Item]) -> None:
        missing = [key for key in by_key if key not in self._in_memory]
        for keys in chunks(sorted(missing, key=lambda key: _padded_length(by_key[key])), self.batch_size):
            self._in_memory.update(zip(keys, self._encode([by_key[key] for key in keys]), strict=True))

    def _encode_missing(self, by_key: Mapping[str, Item]) -> None:
        # One process decides what is missing, so batches (and so their rounding) are the same however
        # many processes share them.
        missing = self.processes.from_main(self._find_or_copy(by_key) if self.processes.is_main else [])
        missing.sort(key=lambda key: _padded_length(by_key[key]))
        shards = chunks(missing, self.batch_size * self.BATCHES_PER_SHARD)
        with progress(f"Encoding {self.modality}s", len(missing), self.modality) as bar:
            for shard in self.processes.share_of(shards):
                features: dict[str, Tensor] = {}
                self.read_ahead([by_key[key] for key in shard])
                for keys in chunks(shard, self.batch_size):
                    features.update(zip(keys, self._encode([by_key[key] for key in keys]), strict=True))
                    bar.update(min(len(keys) * self.processes.count, len(missing) - bar.n))
                self.cache.add({key: values.cpu() for key, values in features.items()})
            self.processes.wait()
            bar.update(len(missing) - bar.n)
        self.encoded += len(missing)

    def _find_or_copy(self, keys: Collection[str]) -> list[str]:
        missing = self.cache.find(keys)
        if not missing or not self.fuller:
            return missing
        absent = self.fuller.cache.find(missing)
        if held := sorted(set(missing) - set(absent)):
            self.cache.add({key: self.fuller.cache[key][:1] for key in held})
        return absent

    def lookup(self, item: Item) -> Tensor:
        return (self.cache if self.cache_dir else self._in_memory)[_key(item)]

    def anticipate(self, items: Sequence[Item]) -> None:
        self.read_ahead([item for item in items if not _recurs(item)])

    def collator(self, items: Sequence[Item]) -> Callable[[], Features]:
        if (rows := self._resident_rows(items)) is None:
            return super().collator(items)
        resident = weakref.ref(self._resident)  # `make_room` must be able to free it
        return lambda: held.gather(rows) if (held := resident()) else self.collate(items)

    def _resident_rows(self, items: Sequence[Item]) -> Tensor | None:
        if not self._resident or not all(map(_recurs, items)):
            return None
        return self._resident.rows_of([*map(_key, items)])

    def collate(self, items: Sequence[Item]) -> Features:
        if self._resident and (rows := self._resident_rows(items)) is not None:
            return self._resident.gather(rows)
        live = list(dict.fromkeys(item for item in items if not _recurs(item)))  # padding repeats a row
        device = self.processes.device
        batches = chunks(live, self.LIVE_BATCH_ON_GPU if is_accelerator(device) else self.batch_size)
        with tensor_cores(device):  # an augmented view is noise enough, and is never stored
            fresh = dict(zip(live, (each for batch in batches for each in self._encode(batch)), strict=True))
        found = [self.lookup(item) if _recurs(item) else fresh[item] for item in items]
        if live:  # otherwise they are joined first, to make one transfer
            found = [send(values, device) for values in found]
        lengths = [values.shape[0] for values in found]
        padded = torch.stack(found) if len(set(lengths)) == 1 else pad_sequence(found, batch_first=True)
        mask = torch.arange(1, padded.shape[1]) < torch.tensor(lengths)[:, None]
        padded = send(padded, device)
        return Features(padded[:, 0], padded[:, 1:], send(mask, device))

    def forget(self) -> None:
        """Let go of all that was prepared, but the placeholder that any request may need."""
        self.make_room()
        self.needed.clear()
        if self.cache_dir:
            for each in filter(None, (self, self.fuller)):
                each.cache.close()
        lasting = {_key(View(noise())), _key(DUMMY_SENTENCE)} & self._in_memory.keys()
        self._in_memory = {key: self._in_memory[key].clone() for key in lasting}

    def make_room(self) -> None:
        self._keep_at_hand(())

    def _keep_at_hand(self, keys: Collection[str]) -> None:
        self._at_hand = list(keys)
        vars(self).pop("_resident", None)

    @cached_property
    def _resident(self) -> Resident | None:
        """The features last prepared, if there is room. The CPU reads large ones from the files' pages."""
        device, size = self.processes.device, sum(self.cache.bytes_of(key) for key in self._at_hand)
        is_useful = is_accelerator(device) or size <= SMALL_ITEM * len(self._at_hand)
        if not is_useful or not 0 < size <= memory_budget(device):
            return None
        return Resident({key: self.cache[key] for key in self._at_hand}, device)

    def release(self) -> None:
        """Free the model, which subclasses keep in a cached property of that name."""
        unload(self, "model")

    @torch.no_grad()
    def _encode(self, items: Sequence[Item]) -> list[Tensor]:
        with autocast(self.precision, self.processes.device):
            return [values.float() for values in self.encode(items)]


def _key(item: object) -> str:
    return item.key if isinstance(item, View) else recurring_digest(item)


def _recurs(item: object) -> bool:
    return not isinstance(item, View) or item.recurs


def _padded_length(item: object) -> int:
    """Texts of like length share a batch, so little is spent on padding."""
    return len(item) if isinstance(item, str) else 0
