"""Cached features on the device, so that a batch is one gather and only its indices travel."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding

from fedmm.encoders.inputs import Features
from fedmm.utils.batching import chunks
from fedmm.utils.devices import send

COPIED_AT_ONCE = 256


class Resident:
    def __init__(self, features: Mapping[str, Tensor], device: torch.device) -> None:
        lengths = [len(values) for values in features.values()]
        starts = accumulate(lengths, initial=1)  # row 0 is the padding
        self.places = dict(zip(features, zip(starts, lengths, strict=False), strict=True))
        self.table = torch.zeros(1 + sum(lengths), next(iter(features.values())).shape[1], device=device)
        end = 1
        for some in chunks([*features.values()], COPIED_AT_ONCE):
            joined = torch.cat([*some])
            self.table[end : (end := end + len(joined))] = joined

    def rows_of(self, keys: Sequence[str]) -> Tensor | None:
        """`[keys, longest]`: where in the table they are, if all are there."""
        if not all(key in self.places for key in keys):
            return None
        starts, lengths = np.array([self.places[key] for key in keys]).T[..., None]
        offsets = np.arange(lengths.max())
        return torch.from_numpy((starts + offsets) * (offsets < lengths))

    def gather(self, rows: Tensor) -> Features:
        rows = send(rows, self.table.device)
        padded = embedding(rows, self.table)
        return Features(padded[:, 0], padded[:, 1:], rows[:, 1:] > 0)
