"""From rows to batches: which view and which caption a step sees."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from fedmm.data.images.transforms import Augmentation, View
from fedmm.data.objectives import PADDING, Objective
from fedmm.data.placeholders import with_placeholder
from fedmm.data.rows import MODALITIES, Modality, Row
from fedmm.encoders.catalog import Views
from fedmm.encoders.inputs import Batch, Input, Variants
from fedmm.utils.batching import chunks
from fedmm.utils.devices import send
from fedmm.utils.hashing import derive_seed

BATCHES_AHEAD = 2
VARIANT_ROWS = 512
Items = dict[Modality, list[Any]]


class Draw(NamedTuple):
    """A training row, and the random numbers that pick its caption and its view."""

    row: Row
    caption: int
    view: int

    def as_padding(self) -> "Draw":
        return self._replace(row=replace(self.row, label=PADDING))


def shuffled(rows: Sequence[Row], batch_size: int, rng: np.random.Generator) -> list[Sequence[Draw]]:
    """An epoch's batches. The short last one is kept."""
    order = rng.permutation(len(rows)).tolist()
    captions, views = rng.integers(1, 2**62, (2, len(rows))).tolist()
    return chunks([Draw(rows[n], captions[n], views[n]) for n in order], batch_size)


def with_dropout(rows: Sequence[Row], chance: float, rng: np.random.Generator) -> list[Row]:
    """By that chance, a row that shows both modalities has one masked: either, as often as the other."""
    return [
        with_placeholder(row, MODALITIES[draw < chance / 2]) if draw < chance and not row.masked else row
        for row, draw in zip(rows, rng.random(len(rows)).tolist(), strict=True)
    ]


class Feed:
    def __init__(
        self,
        inputs: Sequence[Input[Any, Any]],
        views: Views,
        seed: int,
        device: torch.device,
        augmentation: Augmentation = "fedmvp",
        objective: Objective | None = None,
    ) -> None:
        self.inputs, self.views, self.seed, self.device = inputs, views, seed, device
        self.augmentation, self.objective = augmentation, objective or Objective()

    def prepare(self, training: Sequence[Row] = (), fixed: Sequence[Row] = ()) -> None:
        items = self.items(training, fixed)
        for source in self.inputs:
            source.prepare(items[source.modality])

    def items(self, training: Sequence[Row], fixed: Sequence[Row]) -> Items:
        """All that `batches` can draw from the training rows, and `fixed_batch` from the rest."""
        return {
            "image": [view for row in training for view in self._cached_views(row)]
            + [View(row.picture) for row in fixed],
            "text": [text for row in training for text in row.texts] + [self.caption(row) for row in fixed],
        }

    def epoch(self, rows: Sequence[Row], batch_size: int, rng: np.random.Generator) -> Iterator[Batch]:
        return self.batches(shuffled(rows, batch_size, rng))

    def batches(self, plan: Iterable[Sequence[Draw]]) -> Iterator[Batch]:
        """The inputs hear of each batch a little before it is due."""
        waiting: deque[tuple[list[Row], Items]] = deque()
        for draws in plan:
            items: Items = {
                "image": [self._view(draw.row, draw.view) for draw in draws],
                "text": [_caption(draw.row, draw.caption) for draw in draws],
            }
            for source in self.inputs:
                source.anticipate(items[source.modality])
            waiting.append(([draw.row for draw in draws], items))
            if len(waiting) > BATCHES_AHEAD:
                yield self._batch(*waiting.popleft())
        while waiting:
            yield self._batch(*waiting.popleft())

    def in_order(self, rows: Sequence[Row], batch_size: int) -> Iterator[Batch]:
        """Training rows as `fixed_batch` would show them, whichever client holds them, with their labels."""
        return self.batches(chunks([Draw(row, self._caption_draw(row), 0) for row in rows], batch_size))

    def variants(self, rows: Sequence[Row], source: Input[Any, Any]) -> Iterator[Variants]:
        for chunk in chunks([row for row in rows if row.shows(source.modality)], VARIANT_ROWS):
            own = [self._cached_views(row) if source.modality == "image" else row.texts for row in chunk]
            owners = torch.arange(len(chunk)).repeat_interleave(torch.tensor([*map(len, own)]))
            values = source.collate([item for items in own for item in items])
            yield Variants(values, owners, self.objective.targets(chunk))

    def fixed_batch(self, rows: Sequence[Row]) -> Batch:
        """For scoring: no augmentation, each row's one caption of this run, and no labels."""
        return self.fixed(rows)()

    def fixed(self, rows: Sequence[Row]) -> Callable[[], Batch]:
        """What makes that batch afresh at each call, with no more work for each row than a copy."""
        items, shows = self.items((), rows), _shows(rows)
        collators = {source: source.collator(items[source.modality]) for source in self.inputs}
        hidden = self.objective.targets([rows[0].unlabelled()] * len(rows))
        return lambda: Batch.from_host(
            {source: collate() for source, collate in collators.items()},
            send(hidden.clone(), self.device),
            {modality: shown.clone() for modality, shown in shows.items()},
            self.objective,
        )

    def _cached_views(self, row: Row) -> list[View]:
        views = (self._view(row, number) for number in range(1 if self.views == "live" else self.views))
        return [view for view in views if view.recurs]

    def _view(self, row: Row, draw: int) -> View:
        if not row.shows("image"):
            return View(row.picture)
        if self.views == "live":
            return View(row.picture, draw, False, self.augmentation)
        return View(row.picture, draw % self.views, True, self.augmentation)

    def caption(self, row: Row) -> str:
        """The one that is read when the row is scored."""
        return _caption(row, self._caption_draw(row))

    def _caption_draw(self, row: Row) -> int:
        return derive_seed(self.seed, "caption", row.id) if len(row.texts) > 1 else 0

    def _batch(self, rows: Sequence[Row], items: Items) -> Batch:
        return Batch.from_host(
            {source: source.collate(items[source.modality]) for source in self.inputs},
            send(self.objective.targets(rows), self.device),
            _shows(rows),
            self.objective,
        )


def _shows(rows: Sequence[Row]) -> dict[Modality, torch.Tensor]:
    return {modality: torch.tensor([row.shows(modality) for row in rows]) for modality in MODALITIES}


def _caption(row: Row, draw: int) -> str:
    return row.texts[draw % len(row.texts)] if row.texts else ""  # a dataset may have no text at all
