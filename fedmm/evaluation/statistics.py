"""What scoring gives: counts that add up across clients, and name no row."""

from dataclasses import dataclass, field
from typing import Literal, Self

Grouping = Literal["case", "validation", "client", "domain", "site"]
BINS = 15  # of confidence, equally wide


@dataclass
class Counts:
    confusion: dict[int, dict[int, float]] = field(default_factory=dict)  # weights, by label and prediction
    rows: int = 0  # different ones
    excess: dict[int, float] = field(default_factory=dict)  # by bin: the weighted confidence, less the hits

    def count(self, label: int, prediction: int, weight: float) -> None:
        line = self.confusion.setdefault(label, {})
        line[prediction] = line.get(prediction, 0) + weight

    def answer(self, label: int, prediction: int, confidence: float, weight: float) -> None:
        self.count(label, prediction, weight)
        place = min(int(confidence * BINS), BINS - 1)
        self.excess[place] = self.excess.get(place, 0) + weight * (confidence - (label == prediction))

    def cells(self) -> list[tuple[int, int, float]]:
        return [(label, *cell) for label, line in self.confusion.items() for cell in line.items()]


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
                own.rows += counts.rows
                for cell in counts.cells():
                    own.count(*cell)
                for place, excess in counts.excess.items():
                    own.excess[place] = own.excess.get(place, 0) + excess
        return self
