"""What scoring is asked for, and what it gives: counts that add up across clients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from fedmm.evaluation.calibration import Losses

Grouping = Literal["case", "validation", "client", "domain", "site"]
BINS = 15  # of confidence, equally wide
MOST_MISTAKES = 8
Tally = dict[float, float]  # the weight of the rows that were given each probability
Confusion = dict[int, dict[int, float]]  # weights, by label and prediction


@dataclass(frozen=True)
class Request:
    wanted: Literal["scores", "details", "losses"] = "scores"  # the losses are for calibration
    scales: Mapping[str, float] = field(default_factory=dict)
    metric: str = "accuracy"  # whose intervals the details are for
    adapts: bool = True  # not if the clients have already made this model their own


@dataclass
class Counts:
    """With several labels a row, the confusion's one label is 1, and a row that is exactly right says so."""

    confusion: Confusion = field(default_factory=dict)
    rows: int = 0  # different ones
    bins: dict[int, list[float]] = field(default_factory=dict)  # the weight, and its confidence and hits
    ranks: dict[int, tuple[Tally, Tally]] = field(default_factory=dict)  # by class: other rows', and its own
    is_multi_label: bool = False

    def count(self, labels: Any, predictions: Any, weights: Any) -> None:
        """Here and below, each argument is an array with an entry for each row."""
        width = int(predictions.max()) + 1
        for cell, weight in _tally(labels * width + predictions, weights).items():
            self._add_to_cell(cell // width, cell % width, weight)

    def answer(self, labels: Any, predictions: Any, confidence: Any, weights: Any) -> None:
        self.count(labels, predictions, weights)
        places = np.minimum((confidence * BINS).astype(int), BINS - 1)
        sums = [
            np.bincount(places, weights * each).tolist() for each in (1, confidence, labels == predictions)
        ]
        for place in np.bincount(places).nonzero()[0].tolist():
            self._add_to_bin(place, *(each[place] for each in sums))

    def rank(self, holds: Any, chances: Any, weights: Any) -> None:
        """`holds` and `chances` have a column for each class."""
        for label, (is_held, own) in enumerate(zip(holds.T, chances.T, strict=True)):
            for tally, side in zip(self.ranks.setdefault(label, ({}, {})), (~is_held, is_held), strict=True):
                _add(tally, _tally(own[side], weights[side]))

    def _add_to_cell(self, label: int, prediction: int, weight: float) -> None:
        line = self.confusion.setdefault(label, {})
        line[prediction] = line.get(prediction, 0) + weight

    def _add_to_bin(self, place: int, weight: float, confidence: float, hits: float) -> None:
        own = self.bins.get(place, (0, 0, 0))
        self.bins[place] = [own[0] + weight, own[1] + confidence, own[2] + hits]

    def cells(self) -> list[tuple[int, int, float]]:
        return [(label, *cell) for label, line in self.confusion.items() for cell in line.items()]

    def __iadd__(self, other: "Counts") -> Self:
        self.rows += other.rows
        self.is_multi_label |= other.is_multi_label
        for cell in other.cells():
            self._add_to_cell(*cell)
        for place, sums in other.bins.items():
            self._add_to_bin(place, *sums)
        for label, tallies in other.ranks.items():
            for own, more in zip(self.ranks.setdefault(label, ({}, {})), tallies, strict=True):
                _add(own, more)
        return self


@dataclass(frozen=True)
class Mistake:
    id: str
    image: str | None  # the name of the picture that the model was shown
    text: str | None
    label: tuple[int, ...]
    prediction: tuple[int, ...]
    probability: float


@dataclass
class Details:
    """What only the last round is asked for."""

    folds: dict[int, Counts] = field(default_factory=dict)  # the rows in random parts, for an interval
    rows_by_label: dict[int, int] = field(default_factory=dict)
    swaps: Confusion = field(default_factory=dict)  # a label that was missed, and one given wrongly
    mistakes: list[Mistake] = field(default_factory=list)  # they name rows, so a real site sends none

    def keep(self, mistakes: Sequence[Mistake]) -> None:
        """The most confident, each row once."""
        by_id: dict[str, Mistake] = {}
        for mistake in sorted([*self.mistakes, *mistakes], key=lambda each: (-each.probability, each.id)):
            by_id.setdefault(mistake.id, mistake)
        self.mistakes = list(by_id.values())[:MOST_MISTAKES]

    def __iadd__(self, other: "Details") -> Self:
        _merge(self.folds, other.folds)
        _add(self.rows_by_label, other.rows_by_label)
        for label, line in other.swaps.items():
            _add(self.swaps.setdefault(label, {}), line)
        self.keep(other.mistakes)
        return self


@dataclass
class Statistics:
    groups: dict[Grouping, dict[str, Counts]] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)  # the training rows of each client that is scored
    details: dict[Grouping, dict[str, Details]] = field(default_factory=dict)
    losses: dict[str, Losses] = field(default_factory=dict)  # by pattern

    def group(self, grouping: Grouping, name: str) -> Counts:
        return self.groups.setdefault(grouping, {}).setdefault(name, Counts())

    def __iadd__(self, other: "Statistics") -> Self:
        self.sizes |= other.sizes
        for grouping, groups in other.groups.items():
            _merge(self.groups.setdefault(grouping, {}), groups)
        for grouping, details in other.details.items():
            _merge(self.details.setdefault(grouping, {}), details)
        _merge(self.losses, other.losses)
        return self


def _tally(values: Any, weights: Any) -> dict[Any, float]:
    """The weight of each different value."""
    different, which = np.unique(values, return_inverse=True)
    return dict(zip(different.tolist(), np.bincount(which, weights).tolist(), strict=True))


def _add(total: dict[Any, Any], more: Mapping[Any, float]) -> None:
    sums = {key: total[key] + more[key] for key in total.keys() & more.keys()}
    total.update(more)
    total.update(sums)


def _merge(total: dict[Any, Any], more: Mapping[Any, Any]) -> None:
    for key, each in more.items():
        own = total.setdefault(key, type(each)())
        own += each
