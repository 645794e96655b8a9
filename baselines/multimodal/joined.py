"""One modality as all of its encoders see it: their unit-length summaries, side by side."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.inputs import Batch, Variants
from fedmm.method import LocalWork


class JoinedFeatures:
    def __init__(self, encoders: Sequence[FrozenEncoder[Any]]) -> None:
        self.encoders = encoders
        edges = [0, *accumulate(encoder.width for encoder in encoders)]
        self.blocks = [slice(*pair) for pair in pairwise(edges)]  # each encoder's columns
        self.width = edges[-1]

    def of(self, batch: Batch) -> Tensor:
        """`[B, width]`."""
        return torch.cat([normalize(batch[each].summary, dim=-1) for each in self.encoders], -1)

    def exactly(self, batch: Batch) -> Tensor:
        """The same in float64 on the CPU. Whatever an encoder gives, no block is longer than 1."""
        summaries = (batch[each].summary.cpu().double().nan_to_num(0, 0, 0) for each in self.encoders)
        return torch.cat([normalize(each, dim=-1) for each in summaries], -1)

    def variants(self, work: LocalWork) -> Iterator[Variants]:
        """Every view or caption of a client's rows, in float64 on the CPU."""
        for parts in zip(*map(work.variants, self.encoders), strict=True):
            values = torch.cat([normalize(part.values.summary.cpu().double()) for part in parts], 1)
            yield parts[0]._replace(values=values)
