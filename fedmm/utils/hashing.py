"""Keys and seeds. Randomness derives from what it is for, never from the order of execution."""

import hashlib
import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import torch

_RANDOM_STATE = threading.RLock()


def digest_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def digest(*parts: object) -> str:
    """A key for JSON values. Stored fills and features are found by it, so it must never change."""
    return digest_bytes(json.dumps(parts, sort_keys=True).encode())


recurring_digest = lru_cache(2**16, typed=True)(digest)  # for the keys that every epoch asks for again


def derive_seed(*parts: object) -> int:
    return int(digest(*parts)[:15], 16)


def rng_for(*parts: object) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*parts))


@contextmanager
def own_random_state(devices: Sequence[int] = ()) -> Iterator[None]:
    """Sole use of torch's global random state, which is put back afterwards.

    A process has one such state, so threads take turns: whatever may draw from it runs inside this.
    """
    with _RANDOM_STATE, torch.random.fork_rng(devices):
        yield


@contextmanager
def torch_seeded(*parts: object) -> Iterator[None]:
    """Seed what only draws from torch's global state (initialisers, dropout), then restore that state."""
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    seed = derive_seed(*parts)
    with own_random_state(devices):
        # torch.manual_seed takes a millisecond to queue a seed for each kind of device that is absent.
        torch.default_generator.manual_seed(seed)
        if devices:
            torch.cuda.manual_seed(seed)
        elif torch.backends.mps.is_available():
            torch.mps.manual_seed(seed)
        yield
