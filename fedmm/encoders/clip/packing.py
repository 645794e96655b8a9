"""Laying texts out in rows, so that a causal tower spends nothing on padding or on what they share.

A row is the texts' common beginning, once, and then the rest of many texts. Each token keeps its true
position, and sees the beginning and its own text's earlier tokens: just what it would see alone. A row is cut
into short blocks that no text crosses, so attention need only cover one block and the beginning.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import ceil

import torch
from torch import Tensor

from fedmm.encoders.clip.backbone import TextTower

ROW_LENGTH = 512  # a row is the least that is computed at once, and each repeats the beginning
BLOCK_LENGTH = 24  # shorter ones are no quicker, and leave more gaps
LENGTHS_TRIED = 16
SHARED, PADDING = -1, -2

Plan = list[list[list[int]]]  # for each row and each of its blocks, the numbers of the texts in it


@dataclass(frozen=True)
class Rows:
    """R rows of N blocks of L tokens."""

    symbols: Tensor  # [R, N, L]: a token id, or ~slot for a learned token
    positions: Tensor  # [R, N, L]
    shared: int  # so many of a row's first tokens precede each block's own as keys
    mask: Tensor | None  # [R, N, L, shared + L], true where a token may see a key
    reads: Tensor  # [R, N, Q]: where the block's texts are read, padded with 0
    order: Tensor  # each text's place in the flattened `reads`


def lay_out(texts: Sequence[list[int]], tower: TextTower) -> Rows:
    """Each text ends in the end token, and fits the tower."""
    return _packed(texts, tower.pad) if tower.causal else _one_to_a_row(texts, tower)


def _one_to_a_row(texts: Sequence[list[int]], tower: TextTower) -> Rows:
    length = len(tower.positions)
    symbols = torch.tensor([[text + [tower.pad] * (length - len(text))] for text in texts])
    last = torch.full((len(texts), 1, 1), length - 1)
    return Rows(symbols, torch.arange(length).expand_as(symbols), 0, None, last, torch.arange(len(texts)))


def _packed(texts: Sequence[list[int]], pad: int) -> Rows:
    columns = zip(*(text[:-1] for text in texts), strict=False)  # every text keeps its own end token
    beginning = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
    shared = len(beginning)
    plan, length = _tightest([len(text) - shared for text in texts], shared)

    most = max(len(block) for row in plan for block in row)
    tokens: list[list[tuple[int, int, int]]] = []  # (symbol, position, owner)
    reads: list[int] = []
    order = [0] * len(texts)
    for row in plan:
        for number, block in enumerate(row):
            own = [] if number else [(symbol, position, SHARED) for position, symbol in enumerate(beginning)]
            for owner in block:
                own += [(symbol, position, owner) for position, symbol in enumerate(texts[owner])][shared:]
                order[owner] = len(reads)
                reads.append(len(own) - 1)
            tokens.append(own + [(pad, 0, PADDING)] * (length - len(own)))
            reads += [0] * (most - len(block))

    shape = len(plan), len(plan[0])
    symbols, positions, owners = torch.tensor(tokens).unflatten(0, shape).unbind(-1)
    within = ((owners[..., None] == owners[..., None, :]) | (owners[..., None, :] == SHARED)).tril()
    shared *= shape[1] > 1  # a row's first block holds the beginning itself
    is_later = (torch.arange(shape[1]) > 0)[:, None, None].expand(*symbols.shape, shared)
    mask = torch.cat([is_later, within], dim=-1)
    return Rows(symbols, positions, shared, mask, torch.tensor(reads).view(*shape, -1), torch.tensor(order))


def _tightest(sizes: Sequence[int], shared: int) -> tuple[Plan, int]:
    """Of some plans, the one with the fewest tokens, and the length of its blocks."""
    row_length = shared + ceil(sum(sizes) / ceil(sum(sizes) / max(ROW_LENGTH - shared, shared)))
    shortest = max(shared + max(sizes), min(BLOCK_LENGTH, row_length))  # any text fits any block
    plans = (
        (_fill(sizes, shared, ceil(row_length / length) + spare, length), length)
        for length in range(shortest, shortest + LENGTHS_TRIED)
        for spare in (0, 1)
    )
    return min(plans, key=lambda each: len(each[0]) * len(each[0][0]) * each[1])


def _fill(sizes: Sequence[int], shared: int, blocks: int, length: int) -> Plan:
    """First fit decreasing: each block in turn takes the longest texts that it still has room for."""
    waiting: dict[int, list[int]] = {size: [] for size in sorted(set(sizes), reverse=True)}
    for number, size in enumerate(sizes):
        waiting[size].append(number)

    def block_of(room: int) -> list[int]:
        taken = []
        for size, numbers in waiting.items():
            while numbers and size <= room:
                taken.append(numbers.pop())
                room -= size
        return taken

    plan = []
    while any(waiting.values()):
        plan.append([block_of(length if number else length - shared) for number in range(blocks)])
    return plan
