"""Gaussian noise that nobody can predict: the operating system's randomness, never the run's seed."""

import hashlib
import json
import os

import numpy as np
import torch
from torch import Tensor

KEY_BYTES = 32


class Noise:
    """The same key and purpose give the same draw, so a round that is done again releases nothing new."""

    def __init__(self, key: bytes | None = None) -> None:
        self._key = key or os.urandom(KEY_BYTES)

    def added_to(self, values: Tensor, deviation: float, *purpose: object) -> Tensor:
        """In float64, on the CPU."""
        stream = hashlib.shake_256(self._key + json.dumps(purpose).encode()).digest(8 * values.numel())
        uniform = ((np.frombuffer(stream, "<u8") >> 12) + 0.5) / 2**52
        draws = torch.special.ndtri(torch.from_numpy(uniform)).view(values.shape)
        return values.detach().cpu().double() + deviation * draws
