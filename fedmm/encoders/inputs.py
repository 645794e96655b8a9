"""What a method asks to read, and the batches in which it arrives."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from torch import Tensor

from fedmm.data.rows import Modality

Item = TypeVar("Item")  # a View of a picture, or a text
Collated = TypeVar("Collated")  # a tensor, or a named tuple of them, with a row each


class Input(ABC, Generic[Item, Collated]):
    """One way to turn a modality into tensors."""

    modality: ClassVar[Modality]

    def prepare(self, items: Iterable[Item]) -> None:
        """Work ahead for the items that will be asked for. Every process calls this, with the same items."""

    @abstractmethod
    def collate(self, items: Sequence[Item]) -> Collated:
        """The items as one batch, on the device."""


class Features(NamedTuple):
    summary: Tensor  # [B, D]
    tokens: Tensor  # [B, L, D]
    mask: Tensor  # [B, L], false on padding


@dataclass(frozen=True)
class Batch:
    inputs: dict[Input[Any, Any], Any]
    labels: Tensor  # [B]; NO_LABEL when scoring
    has_image: Tensor  # [B], false where a placeholder stands
    has_text: Tensor

    def __getitem__(self, source: Input[Any, Collated]) -> Collated:
        return self.inputs[source]

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, rows: Tensor | slice) -> "Batch":
        inputs = {source: select(value, rows) for source, value in self.inputs.items()}
        return Batch(inputs, self.labels[rows], self.has_image[rows], self.has_text[rows])


def select(collated: Any, rows: Tensor | slice) -> Any:
    if isinstance(collated, Tensor):
        return collated[rows]
    return type(collated)(*(part[rows] for part in collated))
