"""From rows to batches: which view and which caption a step sees."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from fedmm.data.images.transforms import Augmentation, View
from fedmm.data.objectives import PADDING, Objective
from fedmm.data.placeholders import DUMMY_SENTENCE, noise
from fedmm.data.rows import MODALITIES, Picture, Row
from fedmm.encoders.catalog import Views
from fedmm.encoders.inputs import Batch, Input, Variants
from fedmm.encoders.whole import WholeInput
from fedmm.utils.batching import chunks
from fedmm.utils.devices import send
from fedmm.utils.hashing import derive_seed

BATCHES_AHEAD = 2
VARIANT_ROWS = 512
Items = dict[str, list[Any]]  # by the input's name: views of images, or texts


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
    """By that chance, a row that has several inputs has one masked: any, as often as another."""
    dropped = []
    for row, draw in zip(rows, rng.random(len(rows)).tolist(), strict=True):
        if draw < chance and len(row.values) > 1:
            names = sorted(row.values, reverse=True)
            row = row.without(names[int(draw / chance * len(names))])
        dropped.append(row)
    return dropped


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
        self._kinds = {source.input_name: source.modality for source in inputs}
        self._whole = {source.input_name for source in inputs if isinstance(source, WholeInput)}

    def prepare(self, training: Sequence[Row] = (), fixed: Sequence[Row] = ()) -> None:
        items = self.items(training, fixed)
        for source in self.inputs:
            source.prepare(items[source.input_name])

    def items(self, training: Sequence[Row], fixed: Sequence[Row]) -> Items:
        """All that `batches` can draw from the training rows, and `fixed_batch` from the rest."""
        items: Items = {}
        for name, kind in self._kinds.items():
            if name in self._whole:
                items[name] = [own for row in training for own in self._cached_wholes(row, name)]
                items[name] += [_whole(row, name) for row in fixed]
            elif kind == "image":
                items[name] = [view for row in training for view in self._cached_views(row, name)]
                items[name] += [View(_picture(row, name)) for row in fixed]
            else:
                items[name] = [text for row in training for text in _texts(row, name)]
                items[name] += [self.caption(row, name) for row in fixed]
        return items

    def epoch(self, rows: Sequence[Row], batch_size: int, rng: np.random.Generator) -> Iterator[Batch]:
        return self.batches(shuffled(rows, batch_size, rng))

    def batches(self, plan: Iterable[Sequence[Draw]]) -> Iterator[Batch]:
        """The inputs hear of each batch a little before it is due."""
        waiting: deque[tuple[list[Row], Items]] = deque()
        for draws in plan:
            items = {name: [self._drawn(draw, name) for draw in draws] for name in self._kinds}
            for source in self.inputs:
                source.anticipate(items[source.input_name])
            waiting.append(([draw.row for draw in draws], items))
            if len(waiting) > BATCHES_AHEAD:
                yield self._batch(*waiting.popleft())
        while waiting:
            yield self._batch(*waiting.popleft())

    def in_order(self, rows: Sequence[Row], batch_size: int) -> Iterator[Batch]:
        """Training rows as `fixed_batch` would show them, whichever client holds them, with their labels."""
        return self.batches(chunks([Draw(row, self._caption_draw(row), 0) for row in rows], batch_size))

    def variants(self, rows: Sequence[Row], source: Input[Any, Any]) -> Iterator[Variants]:
        name = source.input_name
        for chunk in chunks([row for row in rows if row.is_available(name)], VARIANT_ROWS):
            own: list[Sequence[Any]]
            if name in self._whole:
                own = [self._cached_wholes(row, name) or [_whole(row, name)] for row in chunk]
            elif source.modality == "image":
                # Live views are never cached, so there the image without augmentation stands for them.
                own = [self._cached_views(row, name) or [self._view(row, name, 0)] for row in chunk]
            else:
                own = [_texts(row, name) for row in chunk]
            owners = torch.arange(len(chunk)).repeat_interleave(torch.tensor([*map(len, own)]))
            values = source.collate([item for items in own for item in items])
            yield Variants(values, owners, self.objective.targets(chunk))

    def fixed_batch(self, rows: Sequence[Row]) -> Batch:
        """For scoring: no augmentation, each row's one caption of this run, and no labels."""
        return self.fixed(rows)()

    def fixed(self, rows: Sequence[Row]) -> Callable[[], Batch]:
        """What makes that batch afresh at each call, with no more work for each row than a copy."""
        items, present = self.items((), rows), self._present(rows)
        collators = {source: source.collator(items[source.input_name]) for source in self.inputs}
        hidden = self.objective.targets([rows[0].unlabelled()] * len(rows))
        return lambda: Batch.from_host(
            {source: collate() for source, collate in collators.items()},
            send(hidden.clone(), self.device),
            {name: own.clone() for name, own in present.items()},
            self.objective,
        )

    def caption(self, row: Row, name: str = "text") -> str:
        """The one that is read when the row is scored."""
        return _caption(_texts(row, name), self._caption_draw(row))

    def _caption_draw(self, row: Row) -> int:
        has_choice = any(isinstance(value, tuple) and len(value) > 1 for value in row.values.values())
        return derive_seed(self.seed, "caption", row.id) if has_choice else 0

    def _cached_wholes(self, row: Row, name: str) -> list[tuple[Any, ...]]:
        if self._kinds[name] != "image":
            return [_whole(row, name)]
        return [] if self.views == "live" else [self._whole_view(row, name, n) for n in range(self.views)]

    def _whole_view(self, row: Row, name: str, draw: int) -> tuple[View, ...]:
        recurs, number = (False, draw) if self.views == "live" else (True, draw % self.views)
        views = _whole(row, name)
        return tuple(
            replace(view, number=number, recurs=recurs, augmentation=self.augmentation) for view in views
        )

    def _drawn(self, draw: Draw, name: str) -> View | str | tuple[Any, ...]:
        if name in self._whole:
            is_image = self._kinds[name] == "image"
            return self._whole_view(draw.row, name, draw.view) if is_image else _whole(draw.row, name)
        if self._kinds[name] == "image":
            return self._view(draw.row, name, draw.view)
        return _caption(_texts(draw.row, name), draw.caption)

    def _cached_views(self, row: Row, name: str) -> list[View]:
        views = (self._view(row, name, number) for number in range(1 if self.views == "live" else self.views))
        return [view for view in views if view.recurs]

    def _view(self, row: Row, name: str, draw: int) -> View:
        picture = _picture(row, name)
        if not row.is_available(name):
            return View(picture)
        if self.views == "live":
            return View(picture, draw, False, self.augmentation)
        return View(picture, draw % self.views, True, self.augmentation)

    def _batch(self, rows: Sequence[Row], items: Items) -> Batch:
        return Batch.from_host(
            {source: source.collate(items[source.input_name]) for source in self.inputs},
            send(self.objective.targets(rows), self.device),
            self._present(rows),
            self.objective,
        )

    def _present(self, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
        names = dict.fromkeys((*MODALITIES, *self._kinds))
        return {name: torch.tensor([name in row.values for row in rows]) for name in names}


def _whole(row: Row, name: str) -> tuple[Any, ...]:
    value = row.values.get(name, ())
    if isinstance(value, Picture):
        return tuple(View(picture, is_whole=True) for picture in value.each)
    return (value,) if isinstance(value, str) else value


def _picture(row: Row, name: str) -> Picture:
    """The row's, or the stand-in."""
    return cast(Picture, row.values.get(name) or noise())


def _texts(row: Row, name: str) -> tuple[str, ...]:
    """The row's, or the stand-in."""
    return cast(tuple[str, ...], row.values.get(name, (DUMMY_SENTENCE,)))


def _caption(texts: Sequence[str], draw: int) -> str:
    return texts[draw % len(texts)] if texts else ""  # a dataset may have no text at all
