"""Laying texts out in rows, so that a causal tower spends nothing on padding or on what they share.

A row is the texts' common beginning, once, and then the rest of as many texts as fit. Each token keeps its
true position, and sees the beginning and its own text's earlier tokens: just what it would see alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import ceil

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fedmm.encoders.clip.backbone import TextTower

# Attention grows with the square of a row's length, and repeating the beginning with the number of rows.
ROW_LENGTH = 192
SHARED, PADDING = -1, -2


@dataclass(frozen=True)
class Rows:
    symbols: Tensor  # [R, T]: a token id, or ~slot for a learned token
    positions: Tensor  # [R, T]
    mask: Tensor | None  # [R, T, T], true where a token may see another
    reads: Tensor  # [R, Q]: where the row's texts are read, padded with 0
    is_text: Tensor  # [R, Q], false on that padding. Row after row, the texts come in their given order.


def lay_out(texts: Sequence[list[int]], tower: TextTower) -> Rows:
    """Each text ends in the end token, and fits the tower."""
    return _packed(texts, tower.pad) if tower.causal else _one_to_a_row(texts, tower)


def _one_to_a_row(texts: Sequence[list[int]], tower: TextTower) -> Rows:
    length = len(tower.positions)
    symbols = torch.tensor([text + [tower.pad] * (length - len(text)) for text in texts])
    last = torch.full((len(texts), 1), length - 1)
    return Rows(symbols, torch.arange(length).expand_as(symbols), None, last, torch.ones_like(last).bool())


def _packed(texts: Sequence[list[int]], pad: int) -> Rows:
    columns = zip(*(text[:-1] for text in texts), strict=False)  # every text keeps its own end token
    beginning = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
    shared = len(beginning)
    rest = sum(len(text) - shared for text in texts)
    per_row = rest / ceil(rest / max(ROW_LENGTH - shared, shared))

    rows: list[list[tuple[int, int, int]]] = []  # (symbol, position, owner)
    reads: list[list[int]] = []
    placed = 0
    for owner, text in enumerate(texts):
        if placed >= per_row * len(rows):
            rows.append([(symbol, position, SHARED) for position, symbol in enumerate(beginning)])
            reads.append([])
        rows[-1] += [(text[position], position, owner) for position in range(shared, len(text))]
        reads[-1].append(len(rows[-1]) - 1)
        placed += len(text) - shared

    length = max(map(len, rows))
    symbols, positions, owners = torch.tensor(
        [row + [(pad, 0, PADDING)] * (length - len(row)) for row in rows]
    ).unbind(-1)
    related = (owners[:, :, None] == owners[:, None, :]) | (owners[:, None, :] == SHARED)
    padded = pad_sequence([torch.tensor(row) for row in reads], batch_first=True, padding_value=-1)
    return Rows(symbols, positions, related.tril(), padded.clamp(min=0), padded >= 0)
