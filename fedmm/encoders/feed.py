"""From rows to batches: which view and which caption a step sees."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from fedmm.data.images.transforms import Augmentation, View
from fedmm.data.rows import MODALITIES, Modality, Row
from fedmm.encoders.catalog import Views
from fedmm.encoders.inputs import PADDING, Batch, Input
from fedmm.utils.batching import chunks
from fedmm.utils.devices import send
from fedmm.utils.hashing import derive_seed

BATCHES_AHEAD = 2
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


class Feed:
    def __init__(
        self,
        inputs: Sequence[Input[Any, Any]],
        views: Views,
        seed: int,
        device: torch.device,
        augmentation: Augmentation = "fedmvp",
    ) -> None:
        self.inputs, self.views, self.seed, self.device = inputs, views, seed, device
        self.augmentation = augmentation

    def prepare(self, training: Sequence[Row] = (), fixed: Sequence[Row] = ()) -> None:
        items = self.items(training, fixed)
        for source in self.inputs:
            source.prepare(items[source.modality])

    def items(self, training: Sequence[Row], fixed: Sequence[Row]) -> Items:
        """All that `batches` can draw from the training rows, and `fixed_batch` from the rest."""
        return {
            "image": [view for row in training for view in self._cached_views(row)]
            + [View(row.picture) for row in fixed],
            "text": [text for row in training for text in row.texts] + [self._caption(row) for row in fixed],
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

    def fixed_batch(self, rows: Sequence[Row]) -> Batch:
        """For scoring: no augmentation, each row's one caption of this run, and no labels."""
        return self._batch([row.unlabelled() for row in rows], self.items((), rows))

    def _cached_views(self, row: Row) -> list[View]:
        views = (self._view(row, number) for number in range(1 if self.views == "live" else self.views))
        return [view for view in views if view.recurs]

    def _view(self, row: Row, draw: int) -> View:
        if not row.shows("image"):
            return View(row.picture)
        if self.views == "live":
            return View(row.picture, draw, False, self.augmentation)
        return View(row.picture, draw % self.views, True, self.augmentation)

    def _caption(self, row: Row) -> str:
        return _caption(row, derive_seed(self.seed, "caption", row.id) if len(row.texts) > 1 else 0)

    def _batch(self, rows: Sequence[Row], items: Items) -> Batch:
        return Batch.from_host(
            {source: source.collate(items[source.modality]) for source in self.inputs},
            send(torch.tensor([row.label for row in rows]), self.device),
            {modality: torch.tensor([row.shows(modality) for row in rows]) for modality in MODALITIES},
        )


def _caption(row: Row, draw: int) -> str:
    return row.texts[draw % len(row.texts)] if row.texts else ""  # a dataset may have no text at all
