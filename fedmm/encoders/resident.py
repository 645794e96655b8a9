"""Cached features on the device, so that a batch is one gather and only its indices travel."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import torch
from torch import Tensor

from fedmm.utils.devices import send


class Resident:
    def __init__(self, features: Mapping[str, Tensor], device: torch.device) -> None:
        lengths = [len(values) for values in features.values()]
        starts = accumulate(lengths, initial=1)  # row 0 is the padding
        self.places = dict(zip(features, zip(starts, lengths, strict=False), strict=True))
        self.table = torch.zeros(1 + sum(lengths), next(iter(features.values())).shape[1], device=device)
        for key, (start, length) in self.places.items():
            self.table[start : start + length] = features[key]

    def holds(self, keys: Sequence[str]) -> bool:
        return all(key in self.places for key in keys)

    def padded(self, keys: Sequence[str]) -> tuple[Tensor, Tensor]:
        """`[keys, longest, width]`, and a mask that is false on its padding."""
        starts, lengths = torch.tensor([self.places[key] for key in keys]).T[..., None]
        offsets = torch.arange(int(lengths.max()))
        rows = send((starts + offsets) * (offsets < lengths), self.table.device)
        return self.table[rows], rows > 0
