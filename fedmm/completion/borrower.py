"""Generators that choose among existing values. Nearly all their work is to encode what they compare."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fedmm.completion.generator import Fill, Gap, Generator


class Borrowing(NamedTuple):
    compared: Mapping[Any, Sequence[Any]]  # by an encoder: the views or texts that it reads
    fills: list[Fill]  # for each gap, one that it might be given


class Borrower(Generator):
    @abstractmethod
    def foresee(self, gaps: Sequence[Gap]) -> Borrowing:
        """For an estimate, which cannot time a fill: the first may take hours of encoding."""
