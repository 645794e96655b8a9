"""The contract that a method fulfils. The engine never asks which method it runs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fedmm.data.rows import MODALITIES, Modality, Row
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.inputs import Batch, Input
from fedmm.options import Choice

Tensors = dict[str, Tensor]
Losses = dict[str, Tensor]


@dataclass(frozen=True)
class Task:
    """All that a method may know before training. It holds no rows."""

    class_names: Sequence[str]
    encoders: Encoders


class Method(nn.Module, ABC):
    """A model and its loss. Parameters that require a gradient are trained, sent and saved; nothing else is.

    One instance serves every client of a process in turn, so it must keep nothing else from step to step.
    """

    class Options(Choice):
        pass

    modalities: ClassVar[tuple[Modality, ...]] = MODALITIES  # only these are filled
    optim_defaults: ClassVar[dict[str, Any]] = {}  # the paper's values for the `optim` section
    inputs: Sequence[Input[Any, Any]] = ()  # what batches hold
    adapts = False  # whether `adapt` does anything

    def __init__(self, options: Any, task: Task) -> None:
        super().__init__()
        self.options = options

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor:
        """Logits, `[B, classes]`."""

    def loss(self, batch: Batch) -> Losses:
        """Named terms, already weighted. Their sum is minimised, and each is logged."""
        return {"cross_entropy": cross_entropy(self(batch), batch.labels)}

    def backward(self, losses: Losses) -> None:
        """Add the batch's gradient to `.grad`. The losses may arrive scaled, all alike."""
        total = torch.stack(list(losses.values())).sum()
        if total.requires_grad:  # a batch may hold no row that the loss can use
            total.backward()

    def representation(self, batch: Batch) -> Tensor:
        """The `[B, width]` features by which clients' models are compared."""
        return self(batch)

    def is_private(self, name: str) -> bool:
        """Whether this trained parameter stays on its client, from round to round."""
        return False

    def shares(self, rows: Sequence[Row]) -> dict[str, float]:
        """For parameters that only some rows train, the share of these that do: it scales their weight."""
        return {}

    def adapt(self, batches: Iterator[Batch]) -> None:
        """Fit the aggregate to one client's training batches, before a personalised score."""

    def begin_round(self, number: int, rounds: int) -> None:
        """Called before round `number` (from 1), for methods that train in stages."""

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: value for name, value in self.named_parameters() if value.requires_grad}
