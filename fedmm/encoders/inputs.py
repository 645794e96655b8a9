"""What a method asks to read, and the batches in which it arrives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from fedmm.data.objectives import Objective, is_real
from fedmm.data.rows import InputKind
from fedmm.utils.devices import send
from fedmm.utils.errors import UserError

Item = TypeVar("Item")  # a View of a picture, or a text
Collated = TypeVar("Collated")  # a tensor, or a named tuple of them, with a row each


class Input(ABC, Generic[Item, Collated]):
    """One way to turn one of the rows' inputs into tensors."""

    modality: InputKind  # the kind of input that it reads

    @property
    def input_name(self) -> str:
        """Which of a row's values it reads."""
        return self.modality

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
    """Some rows as tensors. `batch[input]` gives the values of any input in the method's `inputs`.

    Attributes:
        labels: `[B]`, or `[B, classes]` of 0 and 1 with several labels a row. They are hidden in scoring.
        present: For each input's name, `[B]`: false where the row lacks it, and a stand-in is masked.
    """

    inputs: dict[Input[Any, Any], Any]
    labels: Tensor  # NO_LABEL when scoring, and PADDING where a row only fills a batch up
    present: Mapping[str, Tensor]
    objective: Objective = field(default_factory=Objective)
    _host_copy: Mapping[str, Tensor] | None = None

    @classmethod
    def from_host(
        cls,
        inputs: dict[Input[Any, Any], Any],
        labels: Tensor,
        present: Mapping[str, Tensor],
        objective: Objective,
    ) -> "Batch":
        """`present` is on the CPU, and the rest on the device."""
        sent = {name: send(rows, labels.device) for name, rows in present.items()}
        return cls(inputs, labels, sent, objective, present)

    @cached_property
    def present_on_host(self) -> Mapping[str, Tensor]:
        """`present` on the CPU. To branch on these does not wait for a GPU."""
        return self._host_copy or {name: rows.cpu() for name, rows in self.present.items()}

    @property
    def has_image(self) -> Tensor:
        """`[B]`, false where the image is missing."""
        return self.present["image"]

    @property
    def has_text(self) -> Tensor:
        """`[B]`, false where the text is missing."""
        return self.present["text"]

    def __getitem__(self, source: Input[Any, Collated]) -> Collated:
        if source not in self.inputs:
            raise UserError(f"The method reads {type(source).__name__} from a batch. List it in self.inputs.")
        return self.inputs[source]

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_real(self) -> Tensor:
        return is_real(self.labels)

    def loss(self, logits: Tensor) -> Tensor:
        """The mean cross-entropy of `[B, classes]` logits, for any labels and class weights."""
        return self.objective.loss(logits, self.labels)

    def errors(self, logits: Tensor) -> Tensor:
        """`[B]`: each row's cross-entropy, given `[B, classes]` logits."""
        return self.objective.errors(logits, self.labels)

    def mean(self, by_row: Tensor) -> Tensor:
        """Of `[B]` values, leaving out the padding."""
        return by_row.where(self.is_real, 0).sum() / self.is_real.sum()

    def select(self, rows: Tensor | slice) -> "Batch":
        chosen = rows if isinstance(rows, slice) else row_numbers(rows, self.labels.device)
        inputs = {source: select(value, chosen) for source, value in self.inputs.items()}
        on_host = rows if isinstance(rows, slice) else rows.cpu()
        present = {name: own[on_host] for name, own in self.present_on_host.items()}
        return Batch.from_host(inputs, self.labels[chosen], present, self.objective)

    def masking(self, name: str) -> "Batch":
        """The same rows, all of them without this input."""
        present = {**self.present_on_host, name: torch.zeros_like(self.present_on_host[name])}
        return Batch.from_host(self.inputs, self.labels, present, self.objective)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        inputs = {source: _map(value, change) for source, value in self.inputs.items()}
        present = {name: change(rows) for name, rows in self.present.items()}
        return Batch(inputs, change(self.labels), present, self.objective)


def row_numbers(rows: Tensor, device: torch.device) -> Tensor:
    """Indexing by a mask makes the host wait to learn how many rows it keeps. Indexing by these does not."""
    return send(rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows, device)


def select(collated: Any, rows: Tensor | slice) -> Any:
    return _map(collated, lambda values: values[rows])


def _map(collated: Any, change: Callable[[Tensor], Tensor]) -> Any:
    return change(collated) if isinstance(collated, Tensor) else type(collated)(*map(change, collated))
