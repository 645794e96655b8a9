"""The cost of the features that the cache lacks. None is stored: its rounding would depend on its batch."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fedmm.data.images.transforms import View
from fedmm.encoders.feed import Items
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.inputs import Input
from fedmm.encoders.whole import Averaged, parts_of
from fedmm.estimating.costs import Cost, Memory
from fedmm.estimating.meter import Meter
from fedmm.utils.batching import chunks
from fedmm.utils.devices import autocast, is_accelerator

Wanted = Mapping[Any, Sequence[Any]]  # by an encoder or another input: the views or texts that it reads


def items_by_reader(inputs: Iterable[Input[Any, Any]], items: Items) -> dict[Any, list[Any]]:
    wanted = defaultdict[Any, list[Any]](list)  # columns of one kind share their encoders
    for source in inputs:
        if isinstance(source, Averaged):
            wanted[source.encoder] += parts_of(items[source.input_name])
        elif source.modality != "field":
            wanted[source] += items[source.input_name]
    return wanted


def key_of(item: View | str) -> str:
    return item.key if isinstance(item, View) else item


class EncodingCosts:
    """It remembers what it has counted, so features that several runs share are counted once."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self._counted = defaultdict[Path, set[str]](set)  # by the folder in the cache
        self._timed: dict[Path, tuple[float, Memory]] = {}

    def of(self, encoder: FrozenEncoder[Any], items: Sequence[Any], cache_dir: Path) -> Cost:
        real = _reading(encoder, cache_dir)
        lacking, folder = self._lacking(real, items), real.cache.folder
        # Summaries are copied from cached features that have tokens too, which takes room but no time.
        to_encode = self._lacking(_reading(encoder.fuller, cache_dir), lacking) if encoder.fuller else lacking
        self._counted[folder].update(map(key_of, lacking))
        disk = round(len(lacking) * encoder.mean_bytes(lacking)) if lacking else 0
        unit = f"{encoder.modality}s by {Path(encoder.source.location).name}"
        if not to_encode:
            return Cost("Encoding", 0, unit, 0, disk)
        if folder not in self._timed:
            self._timed[folder] = self._time(encoder, to_encode)
        seconds, memory = self._timed[folder]
        return Cost("Encoding", len(to_encode), unit, seconds * len(to_encode), disk, memory)

    def _lacking(self, encoder: FrozenEncoder[Any], items: Sequence[Any]) -> list[Any]:
        counted = self._counted[encoder.cache.folder]
        return encoder.missing(item for item in items if key_of(item) not in counted)[0]

    def _time(self, encoder: FrozenEncoder[Any], items: Sequence[Any]) -> tuple[float, Memory]:
        """The seconds for one item, and the peak."""
        # Beside a GPU, the images of a whole shard are decoded while its first batches are encoded.
        batches = encoder.BATCHES_PER_SHARD if is_accelerator(self.meter.device) else 1
        sample = _typical(items, batches * encoder.batch_size)
        self.meter.reset_peak()
        try:
            _encode(encoder, sample[:2])  # loads the model
            return self.meter.typical(partial(_encode, encoder, sample)) / len(sample), self.meter.peak()
        finally:
            encoder.release()


def _reading(encoder: FrozenEncoder[Any], cache_dir: Path) -> FrozenEncoder[Any]:
    """A trial's encoder has a scratch cache. This copy looks into the real one."""
    other = copy(encoder)
    other.cache_dir = cache_dir
    vars(other).pop("cache", None)
    return other


def _typical(items: Sequence[Any], count: int) -> Sequence[Any]:
    """Texts are encoded beside others of their length, so those of about the mean length stand for all."""
    if isinstance(items[0], str):
        mean = sum(map(len, items)) / len(items)
        return sorted(items, key=lambda text: abs(len(text) - mean))[:count]
    return items[:count]


def _encode(encoder: FrozenEncoder[Any], items: Sequence[Any]) -> None:
    encoder.read_ahead(items)
    with torch.no_grad(), autocast(encoder.precision, encoder.processes.device):
        for batch in chunks(items, encoder.batch_size):
            torch.cat(encoder.encode(batch)).float().cpu()
