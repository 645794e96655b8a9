"""A text that is longer than a model reads is read in windows."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import normalize

Token = TypeVar("Token")


def split_evenly(ids: Sequence[Token], most: int) -> list[list[Token]]:
    """Into the fewest windows that fit, so that the last is no scrap."""
    count = max(1, -(-len(ids) // most))
    return [
        list(ids[len(ids) * number // count : len(ids) * (number + 1) // count]) for number in range(count)
    ]


def averaged(summaries: Sequence[Tensor], counts: Sequence[int]) -> list[Tensor]:
    """Each text's `[1, width]`, from batches of its windows' summaries and how many windows each text has."""
    return [
        own.mean(0, keepdim=True)
        for own in normalize(torch.cat([*summaries]).float(), dim=-1).split([*counts])
    ]
