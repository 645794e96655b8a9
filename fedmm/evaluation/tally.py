"""Weights by pair of whole numbers: a table that is mostly empty, and that adds up across clients."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

WIDTH = 2**32  # a cell's key is its line times this, plus its column


@dataclass(frozen=True, eq=False)
class Cells:
    """In the order of their keys, each once. Tallies share them, so the arrays are never written to."""

    keys: NDArray[Any]
    weights: NDArray[Any]

    @classmethod
    def of(cls, keys: Any, weights: Any) -> "Cells":
        """From sorted keys, which may repeat."""
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        if len(starts) == len(keys):
            return cls(keys, weights)
        return cls(keys[starts], np.add.reduceat(weights, starts))

    @classmethod
    def joined(cls, parts: Sequence["Cells"]) -> "Cells":
        keys = np.concatenate([each.keys for each in parts])
        order = keys.argsort(kind="stable")
        return cls.of(keys[order], np.concatenate([each.weights for each in parts])[order])

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def lines(self) -> Any:
        return self.keys // WIDTH

    @property
    def columns(self) -> Any:
        return self.keys % WIDTH

    def spans(self) -> dict[int, slice]:
        """Where each line that has cells lies."""
        lines = np.arange(self.keys[-1] // WIDTH + 2 if len(self) else 0)
        edges = self.keys.searchsorted(lines * WIDTH).tolist()
        return {line: slice(*edges[line : line + 2]) for line in np.flatnonzero(np.diff(edges)).tolist()}

    def heaviest(self, most: int) -> "Cells":
        """Of equal ones, the first."""
        if len(self) <= most:
            return self
        least = np.partition(self.weights, -most)[-most]
        is_kept = self.weights > least
        is_kept[np.flatnonzero(self.weights == least)[: most - is_kept.sum()]] = True
        return Cells(self.keys[is_kept], self.weights[is_kept])

    def table(self, lines: int, columns: int) -> Any:
        table = np.zeros((lines, columns))
        table[self.lines, self.columns] = self.weights
        return table


@dataclass(eq=False)
class Tally:
    parts: list[Cells] = field(default_factory=list)  # yet to be joined

    # A message that holds a tally in another form must not pass for an empty one.
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "arbitrary_types_allowed": True}

    @classmethod
    def of_table(cls, table: Any) -> "Tally":
        lines, columns = table.nonzero()
        return cls([Cells(lines * WIDTH + columns, table[lines, columns])] if len(lines) else [])

    def cells(self) -> Cells:
        if len(self.parts) > 1:
            self.parts = [Cells.joined(self.parts)]
        return self.parts[0] if self.parts else Cells(np.empty(0, np.int64), np.empty(0))

    def add(self, cells: Cells) -> None:
        """Only parts of like size are joined, or each of many clients would cost as much as all of them."""
        self.parts.append(cells)
        while len(self.parts) > 1 and len(self.parts[-2]) <= 2 * len(self.parts[-1]):
            self.parts[-2:] = [Cells.joined(self.parts[-2:])]

    def __iadd__(self, other: "Tally") -> Self:
        for cells in list(other.parts):
            self.add(cells)
        return self
