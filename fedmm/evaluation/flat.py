"""Statistics as a vector whose length and order the task fixes, so that sites can mask it and add it up."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import torch

from fedmm.data.rows import MODALITIES, Modality
from fedmm.evaluation.calibration import OCTAVES, PATTERNS, Losses
from fedmm.evaluation.levels import MOST_RANKED, CoarseLevels
from fedmm.evaluation.metrics import outcomes_of, reliability_of, right_and_all
from fedmm.evaluation.scenarios import titles_of_cases
from fedmm.evaluation.statistics import BINS, MOST_PAIRED, Counts, Details, Grouping, Request, Statistics
from fedmm.evaluation.tally import Tally

POOLED: tuple[Grouping, ...] = ("case", "validation")  # any other grouping would tell one site's scores
Block = tuple[str, str]  # a grouping, "details" or "losses"; and a case or a pattern
Shapes = dict[str, tuple[int, ...]]
Arrays = dict[str, Any]


@dataclass(frozen=True)
class FlatStatistics:
    """For what an evaluator tells "others". Above MOST_PAIRED classes, no pair of classes is counted."""

    classes: int
    is_multi_label: bool
    request: Request
    inputs: tuple[Modality, ...] = MODALITIES

    @property
    def size(self) -> int:
        return sum(prod(shape) for shapes in self._layout.values() for shape in shapes.values())

    def flatten(self, statistics: Statistics) -> torch.Tensor:
        """`[size]`, in float64."""
        vector = np.zeros(self.size)
        blocks = self._blocks(vector)
        try:
            for grouping in POOLED:
                for name, counts in statistics.groups.get(grouping, {}).items():
                    self._write_counts(counts, blocks[grouping, name])
            for name, details in statistics.details.get("case", {}).items():
                self._write_details(details, blocks["details", name])
            for pattern, losses in statistics.losses.items():
                _write_losses(losses, blocks["losses", pattern])
        except LookupError as error:
            raise ValueError(f"These are not statistics for others, of the form of {self}.") from error
        return torch.from_numpy(vector)

    def restore(self, vector: torch.Tensor) -> Statistics:
        """From one site's vector, or the sum of several. Groups with no rows are left out."""
        if vector.shape != (self.size,):
            raise ValueError(f"Expected {self.size} values, and got shape {list(vector.shape)}.")
        statistics = Statistics()
        blocks = self._blocks(vector.cpu().double().numpy())
        filled = {block: own for block, own in blocks.items() if any(each.any() for each in own.values())}
        for grouping in POOLED:
            for name in titles_of_cases(self.inputs):
                if own := filled.get((grouping, name)):
                    statistics.groups.setdefault(grouping, {})[name] = self._read_counts(own)
        for name in statistics.groups.get("case", {}):
            if own := blocks.get(("details", name)):
                statistics.details.setdefault("case", {})[name] = _read_details(own)
        for pattern in PATTERNS:
            if own := filled.get(("losses", pattern)):
                statistics.losses[pattern] = _read_losses(own)
        return statistics

    @cached_property
    def _layout(self) -> dict[Block, Shapes]:
        if self.request.wanted == "losses":
            losses: Shapes = {"sums": (len(OCTAVES),), "weight": (), "rows": ()}
            return {("losses", pattern): losses for pattern in PATTERNS}
        cases = titles_of_cases(self.inputs)
        layout = {("case", name): self._shapes_of_counts() for name in cases}
        if self.request.wanted == "scores":  # which has the validation rows only as a whole
            return layout | {("validation", ""): self._shapes_of_counts()}
        layout |= {("validation", name): self._shapes_of_counts() for name in cases}
        return layout | {("details", name): self._shapes_of_details() for name in cases}

    def _shapes_of_counts(self) -> Shapes:
        shapes: Shapes = {"rows": (), "bins": (BINS, 3)}
        if self.is_multi_label or self.classes > MOST_PAIRED:
            shapes |= {"outcomes": (self.classes, 3), "wrong_and_right": (2,)}
        else:
            shapes["confusion"] = (self.classes, self.classes)
        if self.is_multi_label or self.classes <= MOST_RANKED:
            shapes["ranks"] = (2 * self.classes, CoarseLevels(self.classes).count)
        return shapes

    def _shapes_of_details(self) -> Shapes:
        shapes: Shapes = {"rows_by_label": (self.classes,)}
        if self.is_multi_label and self.classes <= MOST_PAIRED:
            shapes["swaps"] = (self.classes, self.classes)
        return shapes

    def _blocks(self, vector: Any) -> dict[Block, Arrays]:
        """Views of `vector`."""
        blocks: dict[Block, Arrays] = {block: {} for block in self._layout}
        start = 0
        for block, shapes in self._layout.items():
            for name, shape in shapes.items():
                blocks[block][name] = vector[start : start + prod(shape)].reshape(shape)
                start += prod(shape)
        return blocks

    def _write_counts(self, counts: Counts, arrays: Arrays) -> None:
        arrays["rows"][...], arrays["bins"][...] = counts.rows, reliability_of(counts)
        if "confusion" in arrays:
            for label, said, weight in counts.cells():
                arrays["confusion"][label, said] = weight
        else:
            outcomes, (right, total) = outcomes_of(counts), right_and_all(counts)
            arrays["outcomes"][: len(outcomes)] = outcomes
            arrays["wrong_and_right"][...] = total - right, right
        if "ranks" in arrays:
            arrays["ranks"][...] = counts.ranks.cells().table(*arrays["ranks"].shape)

    def _read_counts(self, arrays: Arrays) -> Counts:
        counts = Counts(rows=round(arrays["rows"].item()), is_multi_label=self.is_multi_label)
        counts.bins = {place: sums for place, sums in enumerate(arrays["bins"].tolist()) if sums[0]}
        if "confusion" in arrays:
            lines = enumerate(arrays["confusion"])
            counts.confusion = {label: _entries(line) for label, line in lines if line.any()}
        else:
            counts.confusion = {1: _entries(arrays["wrong_and_right"])}
            counts.outcomes = arrays["outcomes"].copy()
        if "ranks" in arrays:
            counts.ranks = Tally.of_table(arrays["ranks"])
        if self.is_multi_label and counts.outcomes is not None:
            # Rounding must not leave a sliver of rows that lack a label which all have.
            is_everywhere = ~arrays["ranks"][::2].any(1) & arrays["ranks"][1::2].any(1)
            counts.outcomes[is_everywhere, 2] = right_and_all(counts)[1]
        return counts

    def _write_details(self, details: Details, arrays: Arrays) -> None:
        for label, rows in details.rows_by_label.items():
            arrays["rows_by_label"][label] = rows
        if "swaps" in arrays:
            arrays["swaps"][...] = details.swaps.cells().table(self.classes, self.classes)


def _read_details(arrays: Arrays) -> Details:
    rows_by_label = {label: round(rows) for label, rows in _entries(arrays["rows_by_label"]).items()}
    swaps = Tally.of_table(arrays["swaps"]) if "swaps" in arrays else Tally()
    return Details(rows_by_label=rows_by_label, swaps=swaps)


def _write_losses(losses: Losses, arrays: Arrays) -> None:
    arrays["sums"][...], arrays["weight"][...], arrays["rows"][...] = losses.sums, losses.weight, losses.rows


def _read_losses(arrays: Arrays) -> Losses:
    return Losses(arrays["sums"].tolist(), arrays["weight"].item(), round(arrays["rows"].item()))


def _entries(line: Any) -> dict[int, float]:
    return {place: value for place, value in enumerate(line.tolist()) if value}
