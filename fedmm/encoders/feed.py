"""From rows to batches: which view and which caption a step sees."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from fedmm.batching import chunks
from fedmm.data.rows import Row
from fedmm.data.transforms import Augmentation, View
from fedmm.encoders.catalog import Views
from fedmm.encoders.inputs import Batch, Input
from fedmm.hashing import derive_seed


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

    def items(self, training: Sequence[Row], fixed: Sequence[Row]) -> dict[str, list[Any]]:
        """By modality, all that `epoch` can draw from the training rows, and `fixed_batch` from the rest."""
        return {
            "image": [view for row in training for view in self._cached_views(row)]
            + [View(row.picture) for row in fixed],
            "text": [text for row in training for text in row.texts] + [self._caption(row) for row in fixed],
        }

    def epoch(self, rows: Sequence[Row], batch_size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Shuffled batches, with a caption and a view drawn for each row. The short last one is kept."""
        order = rng.permutation(len(rows)).tolist()
        caption_draws, view_draws = rng.integers(1, 2**62, (2, len(rows))).tolist()
        for numbers in chunks(order, batch_size):
            yield self._batch(
                [rows[n] for n in numbers],
                [self._view(rows[n], view_draws[n]) for n in numbers],
                [_caption(rows[n], caption_draws[n]) for n in numbers],
            )

    def fixed_batch(self, rows: Sequence[Row]) -> Batch:
        """For scoring: no augmentation, each row's one caption of this run, and no labels."""
        return self._batch(
            [row.unlabelled() for row in rows],
            [View(row.picture) for row in rows],
            [self._caption(row) for row in rows],
        )

    def _cached_views(self, row: Row) -> list[View]:
        if not row.shows("image"):
            return [View(row.picture)]
        return (
            []
            if self.views == "live"
            else [View(row.picture, number, True, self.augmentation) for number in range(self.views)]
        )

    def _view(self, row: Row, draw: int) -> View:
        cached = self._cached_views(row)
        return cached[draw % len(cached)] if cached else View(row.picture, draw, False, self.augmentation)

    def _caption(self, row: Row) -> str:
        return _caption(row, derive_seed(self.seed, "caption", row.id))

    def _batch(self, rows: Sequence[Row], views: list[View], texts: list[str]) -> Batch:
        return Batch(
            {
                source: source.collate(views if source.modality == "image" else texts)
                for source in self.inputs
            },
            labels=torch.tensor([row.label for row in rows], device=self.device),
            has_image=torch.tensor([row.shows("image") for row in rows], device=self.device),
            has_text=torch.tensor([row.shows("text") for row in rows], device=self.device),
        )


def _caption(row: Row, draw: int) -> str:
    return row.texts[draw % len(row.texts)] if row.texts else ""  # a dataset may have no text at all
