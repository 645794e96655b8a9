"""What scoring gives: counts that add up across clients, and name no row."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

Grouping = Literal["case", "validation", "client", "domain", "site"]
BINS = 15  # of confidence, equally wide
Tally = dict[float, float]  # the weight of the rows that were given each probability


@dataclass
class Counts:
    """With several labels a row, the confusion's one label is 1, and a row that is exactly right says so."""

    confusion: dict[int, dict[int, float]] = field(default_factory=dict)  # weights, by label and prediction
    rows: int = 0  # different ones
    excess: dict[int, float] = field(default_factory=dict)  # by bin: the weighted confidence, less the hits
    ranks: dict[int, tuple[Tally, Tally]] = field(default_factory=dict)  # by class: other rows', and its own
    is_multi_label: bool = False

    def count(self, label: int, prediction: int, weight: float) -> None:
        line = self.confusion.setdefault(label, {})
        line[prediction] = line.get(prediction, 0) + weight

    def answer(self, label: int, prediction: int, confidence: float, weight: float) -> None:
        self.count(label, prediction, weight)
        place = min(int(confidence * BINS), BINS - 1)
        self.excess[place] = self.excess.get(place, 0) + weight * (confidence - (label == prediction))

    def rank(self, labels: Container[int], chances: Sequence[float], weight: float) -> None:
        for label, chance in enumerate(chances):
            tally = self.ranks.setdefault(label, ({}, {}))[label in labels]
            tally[chance] = tally.get(chance, 0) + weight

    def cells(self) -> list[tuple[int, int, float]]:
        return [(label, *cell) for label, line in self.confusion.items() for cell in line.items()]

    def __iadd__(self, other: "Counts") -> Self:
        self.rows += other.rows
        self.is_multi_label |= other.is_multi_label
        for cell in other.cells():
            self.count(*cell)
        _add(self.excess, other.excess)
        for label, tallies in other.ranks.items():
            for own, more in zip(self.ranks.setdefault(label, ({}, {})), tallies, strict=True):
                _add(own, more)
        return self


def _add(total: dict[Any, float], more: dict[Any, float]) -> None:
    for key, weight in more.items():
        total[key] = total.get(key, 0) + weight


@dataclass
class Statistics:
    groups: dict[Grouping, dict[str, Counts]] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)  # the training rows of each client that is scored

    def group(self, grouping: Grouping, name: str) -> Counts:
        return self.groups.setdefault(grouping, {}).setdefault(name, Counts())

    def __iadd__(self, other: "Statistics") -> Self:
        self.sizes |= other.sizes
        for grouping, groups in other.groups.items():
            for name, counts in groups.items():
                own = self.group(grouping, name)
                own += counts
        return self
