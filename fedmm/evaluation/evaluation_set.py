"""All about scoring that no model changes: the rows' batches, and the groups in which they are counted."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from fedmm.data.rows import Row
from fedmm.encoders.inputs import Batch
from fedmm.evaluation.inference import BATCH_SIZE, Inference
from fedmm.evaluation.scenarios import HeldOut, Query, Scenario
from fedmm.evaluation.statistics import Grouping
from fedmm.utils.batching import chunks

Name = tuple[Grouping, str]


class RowGroup(NamedTuple):
    places: Any  # of its rows, among the set's
    weights: Any

    def part(self, chosen: Any) -> "RowGroup":
        return RowGroup(self.places[chosen], self.weights[chosen])


@dataclass(frozen=True)
class Lists:
    """Held-out rows, known by the identity of their lists, since many clients may share those."""

    identity: tuple[int, int]
    held_out: HeldOut = field(compare=False)

    @classmethod
    def of(cls, held_out: HeldOut) -> "Lists":
        return cls((id(held_out.test), id(held_out.validation)), held_out)


class EvaluationSet:
    """Each row is predicted once. The rows of a batch have the same split and candidates."""

    def __init__(
        self, inference: Inference, scenario: Scenario, classes: int, lists: Iterable[Lists], wanted: str
    ) -> None:
        cases = partial(scenario.cases, modalities=inference.method.modalities, classes=classes)
        queries = {each: _grouped(each.held_out, cases, wanted) for each in lists}
        is_validation = {
            row: grouping == "validation"
            for groups in queries.values()
            for (grouping, _), own in groups.items()
            for row, _ in own
        }
        alike, candidates = defaultdict(list), cache(partial(scenario.candidates, classes=classes))
        for row, split in is_validation.items():
            alike[split, candidates(row.label)].append(row)
        self.batches = [batch for own in alike.values() for batch in chunks(own, BATCH_SIZE)]
        self.rows = [row for batch in self.batches for row in batch]
        self.targets = inference.feed.objective.targets(self.rows).numpy()
        self._feed = inference.feed
        self._makers: dict[int, Callable[[], Batch]] = {}

        places = {row: place for place, row in enumerate(self.rows)}
        self._groups = {
            each: {name: _placed(own, places) for name, own in groups.items()}
            for each, groups in queries.items()
        }

    def batch(self, number: int) -> Batch:
        if number not in self._makers:
            self._makers[number] = self._feed.fixed(self.batches[number])
        return self._makers[number]()

    def groups(self, held_out: HeldOut) -> dict[Name, RowGroup]:
        """A site that is a client is scored by its own model alone."""
        return {
            (grouping, name): RowGroup(places, weights * held_out.weight)
            for (grouping, name), (places, weights) in self._groups[Lists.of(held_out)].items()
            if grouping != "site" or name == held_out.site or name not in held_out.sites
        }


def _grouped(
    held_out: HeldOut, cases: Callable[[Sequence[Query]], dict[str, Sequence[Query]]], wanted: str
) -> dict[Name, Sequence[Query]]:
    groups: dict[Name, Sequence[Query]] = {}
    if wanted != "losses":
        groups |= {("case", prefix): own for prefix, own in cases(held_out.test).items()}
        groups |= _by_place(held_out.test)
    if held_out.validation:
        own_cases = {"": held_out.validation} if wanted == "scores" else cases(held_out.validation)
        groups |= {("validation", prefix): own for prefix, own in own_cases.items()}
    return groups


def _by_place(test: Sequence[Query]) -> dict[Name, list[Query]]:
    places: dict[Name, list[Query]] = defaultdict(list)
    for query in test:
        if query.row.domain is not None:
            places["domain", query.row.domain].append(query)
        if query.row.site is not None:
            places["site", query.row.site].append(query)
    return places


def _placed(queries: Sequence[Query], places: dict[Row, int]) -> RowGroup:
    return RowGroup(
        np.array([places[row] for row, _ in queries], int), np.array([weight for _, weight in queries], float)
    )
