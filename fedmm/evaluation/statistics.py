"""What scoring is asked for, and what it gives: counts that add up across clients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from fedmm.evaluation.calibration import Losses
from fedmm.evaluation.tally import WIDTH, Cells, Tally

Grouping = Literal["case", "validation", "client", "domain", "site"]
BINS = 15  # of confidence, equally wide
MOST_MISTAKES = 8
MOST_PAIRED = 128  # classes, of which others may be told every pair
Confusion = dict[int, dict[int, float]]  # weights, by label and prediction
RowsWanted = Literal["labels", "probabilities"] | None


@dataclass(frozen=True)
class Request:
    wanted: Literal["scores", "details", "losses"] = "scores"  # the losses are for calibration
    scales: Mapping[str, float] = field(default_factory=dict)
    metric: str = "accuracy"  # whose intervals the details are for
    adapts: bool = True  # not if the clients have already made this model their own
    rows: RowsWanted = None  # each row's answer, for the library's metrics. A real site never gives them


@dataclass
class RowAnswers:
    """An entry for each row. They tell of single rows, so they are never stored."""

    labels: list[Any] = field(default_factory=list)  # its label; or, with several, a 0 or 1 for each class
    said: list[Any] = field(default_factory=list)  # likewise
    chances: list[list[float]] = field(default_factory=list)  # of every class, if they are wanted
    weights: list[float] = field(default_factory=list)

    def __iadd__(self, other: "RowAnswers") -> Self:
        self.labels += other.labels
        self.said += other.said
        self.chances += other.chances
        self.weights += other.weights
        return self


@dataclass
class Counts:
    """Of one group of rows.

    Attributes:
        confusion: Beside `outcomes`, its one label is 1, and a row that is exactly right says so.
        rows: Different ones.
        bins: The weight, and its confidence and hits. Of several labels, every probability counts.
        ranks: A column for each level of probability. Line `2 * label + 1` has the rows of that class, and
            the line before it the other rows.
        is_multi_label: Whether each label is a yes-or-no question of its own.
        outcomes: `[classes, 3]`, where no confusion of classes gives them: the weight of the rows that were
            rightly given each, that were given it, and that have it.
        answered: The rows themselves, if the request wants them.
    """

    confusion: Confusion = field(default_factory=dict)
    rows: int = 0
    bins: dict[int, list[float]] = field(default_factory=dict)
    ranks: Tally = field(default_factory=Tally)
    is_multi_label: bool = False
    outcomes: NDArray[Any] | None = None
    answered: RowAnswers | None = None

    def count(self, labels: Any, predictions: Any, weights: Any) -> None:
        """Here and below, each argument is an array with an entry for each row."""
        width = int(predictions.max()) + 1
        for cell, weight in _tally(labels * width + predictions, weights).items():
            self._add_to_cell(cell // width, cell % width, weight)

    def answer(self, labels: Any, predictions: Any, confidence: Any, weights: Any) -> None:
        self.count(labels, predictions, weights)
        self.bin(labels == predictions, confidence, weights)

    def answer_several(self, holds: Any, said: Any, weights: Any) -> None:
        """Here and below, all but `weights` may have a column for each class."""
        self.count(np.ones(len(holds), int), (holds == said).all(1).astype(int), weights)
        sums = [np.einsum("r,rc->c", weights, each) for each in (holds & said, said, holds)]
        self._add_outcomes(np.stack(sums, 1))

    def bin(self, is_so: Any, chances: Any, weights: Any) -> None:
        weights = weights.repeat(chances.size // len(weights))
        is_so, chances = is_so.ravel(), chances.ravel().astype(float)
        places = np.minimum((chances * BINS).astype(int), BINS - 1)
        sums = [np.bincount(places, each).tolist() for each in (weights, weights * chances, weights * is_so)]
        for place in np.bincount(places).nonzero()[0].tolist():
            self._add_to_bin(place, *(each[place] for each in sums))

    def rank(self, holds: Any, levels: Any, weights: Any) -> None:
        lines = 2 * np.arange(holds.shape[1], dtype=np.int64) + holds
        keys = np.ascontiguousarray((lines * WIDTH + levels).T)
        order = keys.argsort(1)  # class by class, which is quicker than all at once
        self.ranks.add(Cells.of(np.take_along_axis(keys, order, 1).ravel(), weights[order].ravel()))

    def _add_outcomes(self, outcomes: Any) -> None:
        self.outcomes = outcomes if self.outcomes is None else self.outcomes + outcomes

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
        self.ranks += other.ranks
        if other.outcomes is not None:
            self._add_outcomes(other.outcomes)
        if other.answered is not None:
            self.answered = self.answered or RowAnswers()
            self.answered += other.answered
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
    swaps: Tally = field(default_factory=Tally)  # by a label that was missed, and one given wrongly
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
        self.swaps += other.swaps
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
        if key not in total:
            total[key] = type(each)()
        total[key] += each
