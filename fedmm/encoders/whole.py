"""One input of a row as one vector, with nothing left unread: all its images or texts, or a field's value."""

from collections.abc import Callable, Iterable, Sequence
from math import pi
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.data.fields import FieldValues, Range
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.inputs import Features, Input
from fedmm.utils.devices import send

# A number's features are waves along its range. The first is all but a line, and the others let it bend.
TURNS, AMPLITUDES = torch.tensor([0.25, 0.5, 1]), normalize(torch.tensor([1, 0.4, 0.2]), dim=0)


class WholeInput(Input[tuple[Any, ...], Features]):
    """An item is all that a row has of the input, and is empty if the row lacks it."""

    width: int

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def input_name(self) -> str:
        return self._name


class Averaged(WholeInput):
    """The mean of the unit-length summaries of a row's images, or of its texts."""

    def __init__(self, name: str, encoder: FrozenEncoder[Any]) -> None:
        super().__init__(name)
        self.encoder, self.width, self.modality = encoder, encoder.width, encoder.modality

    def prepare(self, items: Iterable[tuple[Any, ...]]) -> None:
        self.encoder.prepare(parts_of(items))

    def anticipate(self, items: Sequence[tuple[Any, ...]]) -> None:
        self.encoder.anticipate(parts_of(items))

    def make_room(self) -> None:
        self.encoder.make_room()

    def collate(self, items: Sequence[tuple[Any, ...]]) -> Features:
        return self.collator(items)()

    def collator(self, items: Sequence[tuple[Any, ...]]) -> Callable[[], Features]:
        parts, device = parts_of(items), self.encoder.processes.device
        collate = self.encoder.collator(parts) if parts else None
        owners = send(torch.arange(len(items)).repeat_interleave(torch.tensor([*map(len, items)])), device)

        def summed() -> Features:
            total = torch.zeros(len(items), self.width, device=device)
            if collate:
                total.index_add_(0, owners, normalize(collate().summary, dim=-1))
            return _as_features(total)

        return summed


class FieldFeatures(WholeInput):
    """Of unit length: a category's place among the others, or where a number lies in its range."""

    modality = "field"

    def __init__(self, name: str, values: FieldValues, device: torch.device) -> None:
        super().__init__(name)
        self.values, self.device = values, device
        self.width = 2 * len(TURNS) if isinstance(values, Range) else max(len(values), 1)

    def collate(self, items: Sequence[tuple[Any, ...]]) -> Features:
        rows, cells = [place for place, own in enumerate(items) if own], parts_of(items)
        features, values = torch.zeros(len(items), self.width), self.values
        if isinstance(values, Range):
            shares = torch.tensor([(float(cell) - values.min) / (values.max - values.min) for cell in cells])
            angles = 2 * pi * TURNS * shares.clamp(0, 1)[:, None]
            features[rows] = torch.cat([AMPLITUDES * angles.cos(), AMPLITUDES * angles.sin()], 1)
        else:
            places = {category: place for place, category in enumerate(values)}
            features[rows, [places[cell] for cell in cells]] = 1
        return _as_features(send(features, self.device))


def parts_of(items: Iterable[tuple[Any, ...]]) -> list[Any]:
    return [part for own in items for part in own]


def _as_features(summaries: Tensor) -> Features:
    no_tokens = summaries[:, None][:, :0]
    return Features(summaries, no_tokens, no_tokens[..., 0] > 0)
