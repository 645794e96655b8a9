"""What a method asks to read, and the batches in which it arrives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from fedmm.data.objectives import Objective, is_real
from fedmm.data.rows import MODALITIES, Modality
from fedmm.utils.devices import send
from fedmm.utils.errors import UserError

Item = TypeVar("Item")  # a View of a picture, or a text
Collated = TypeVar("Collated")  # a tensor, or a named tuple of them, with a row each


class Input(ABC, Generic[Item, Collated]):
    """One way to turn a modality into tensors."""

    modality: ClassVar[Modality]

    def prepare(self, items: Iterable[Item]) -> None:
        """Work ahead for the items that will be asked for. Every process calls this, with the same items."""

    def anticipate(self, items: Sequence[Item]) -> None:
        """These will soon be collated. Work for them may start in the background."""

    def make_room(self) -> None:
        """Memory has run out: stop keeping anything on the device."""

    @abstractmethod
    def collate(self, items: Sequence[Item]) -> Collated:
        """The items as one batch, on the device."""

    def collator(self, items: Sequence[Item]) -> Callable[[], Collated]:
        """For items that will be collated together again and again."""
        return partial(self.collate, items)


class Features(NamedTuple):
    summary: Tensor  # [B, D]
    tokens: Tensor  # [B, L, D]
    mask: Tensor  # [B, L], false on padding


class Variants(NamedTuple):
    """Every cached view, or every caption, of some rows that have that modality."""

    values: Any  # as `batch[input]` would be
    owners: Tensor  # for each value, the number of its row
    labels: Tensor  # for each row


@dataclass(frozen=True)
class Batch:
    inputs: dict[Input[Any, Any], Any]
    labels: Tensor  # [B]; NO_LABEL when scoring, and PADDING where a row only fills a batch up
    has_image: Tensor  # [B], false where a placeholder stands
    has_text: Tensor
    objective: Objective = field(default_factory=Objective)  # if multi-label, `labels` is [B, classes]

    @classmethod
    def from_host(
        cls,
        inputs: dict[Input[Any, Any], Any],
        labels: Tensor,
        shows: Mapping[Modality, Tensor],
        objective: Objective,
    ) -> "Batch":
        has_image, has_text = (send(shows[modality], labels.device) for modality in MODALITIES)
        batch = cls(inputs, labels, has_image, has_text, objective)
        vars(batch)["shows"] = shows
        return batch

    @cached_property
    def shows(self) -> Mapping[Modality, Tensor]:
        """`has_image` and `has_text` on the CPU. To branch on these does not wait for a GPU."""
        return {"image": self.has_image.cpu(), "text": self.has_text.cpu()}

    def __getitem__(self, source: Input[Any, Collated]) -> Collated:
        if source not in self.inputs:
            raise UserError(f"The method reads {type(source).__name__} from a batch. List it in self.inputs.")
        return self.inputs[source]

    def __len__(self) -> int:
        return len(self.labels)

    def has(self, modality: Modality) -> Tensor:
        return self.has_image if modality == "image" else self.has_text

    @property
    def is_real(self) -> Tensor:
        return is_real(self.labels)

    def loss(self, logits: Tensor) -> Tensor:
        """The mean cross-entropy, for one label a row or several, under any class weights."""
        return self.objective.loss(logits, self.labels)

    def errors(self, logits: Tensor) -> Tensor:
        """`loss`, for each row."""
        return self.objective.errors(logits, self.labels)

    def mean(self, by_row: Tensor) -> Tensor:
        """Of `[B]` values, leaving out the padding."""
        return by_row.where(self.is_real, 0).sum() / self.is_real.sum()

    def select(self, rows: Tensor | slice) -> "Batch":
        chosen = rows if isinstance(rows, slice) else row_numbers(rows, self.labels.device)
        inputs = {source: select(value, chosen) for source, value in self.inputs.items()}
        on_host = rows if isinstance(rows, slice) else rows.cpu()
        shows = {modality: shown[on_host] for modality, shown in self.shows.items()}
        return Batch.from_host(inputs, self.labels[chosen], shows, self.objective)

    def masking(self, modality: Modality) -> "Batch":
        hidden = {modality: self.shows[modality] & False}
        return Batch.from_host(self.inputs, self.labels, {**self.shows, **hidden}, self.objective)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        inputs = {source: _map(value, change) for source, value in self.inputs.items()}
        return Batch(
            inputs, change(self.labels), change(self.has_image), change(self.has_text), self.objective
        )


def row_numbers(rows: Tensor, device: torch.device) -> Tensor:
    """Indexing by a mask makes the host wait to learn how many rows it keeps. Indexing by these does not."""
    return send(rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows, device)


def select(collated: Any, rows: Tensor | slice) -> Any:
    return _map(collated, lambda values: values[rows])


def _map(collated: Any, change: Callable[[Tensor], Tensor]) -> Any:
    return change(collated) if isinstance(collated, Tensor) else type(collated)(*map(change, collated))
