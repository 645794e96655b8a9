"""Which rows a simulation trained on. A run folder must not tell, so the cache does."""

from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError

from fedmm.data.splits import Splits
from fedmm.runs.marks import Marks
from fedmm.utils.cache import CacheFolder
from fedmm.utils.errors import UserError
from fedmm.utils.storage import read_tensors


def marks_of_trained(splits: Splits) -> Marks:
    """The validation rows count, as the model is calibrated on them."""
    seen = [*splits.train, *splits.validation]
    return Marks.of(seen, [*seen, *splits.test])


def remember_trained(cache_dir: Path, fingerprint: str, splits: Splits) -> None:
    cache = CacheFolder(cache_dir, "trained")
    if not (file := cache.path / f"{fingerprint}.safetensors").exists():
        with suppress(OSError):  # the cache may be read-only
            cache.write_tensors(file, marks_of_trained(splits).as_tensors(), {})


def remembered_trained(cache_dir: Path, fingerprint: str) -> Marks | None:
    """`fingerprint` is that of the run's split."""
    file = CacheFolder(cache_dir, "trained").path / f"{fingerprint}.safetensors"
    with suppress(OSError, SafetensorError, KeyError, UserError):
        return Marks.from_tensors(read_tensors(file)[0])
    return None
