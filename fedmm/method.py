"""The contract that a method fulfils. The engine never asks which method it runs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fedmm.config.options import Choice
from fedmm.data.rows import MODALITIES, Modality, Row
from fedmm.data.sources.base import template_sets
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.inputs import Batch, Input
from fedmm.utils.errors import UserError

Tensors = dict[str, Tensor]
Losses = dict[str, Tensor]


@dataclass(frozen=True)
class Task:
    """All that a method may know before training. It holds no rows."""

    class_names: Sequence[str]
    encoders: Encoders
    templates: Mapping[str, str] = field(default_factory=template_sets)  # the dataset's hand-written prompts
    personalised: bool = False  # whether each client's own model will be scored


class Method(nn.Module, ABC):
    """A model and its loss. Parameters that require a gradient are trained, sent and saved; nothing else is.

    One instance serves every client of a process in turn, so it must keep nothing else between them.
    """

    class Options(Choice):
        pass

    modalities: ClassVar[tuple[Modality, ...]] = MODALITIES  # only these are filled
    optim_defaults: ClassVar[dict[str, Any]] = {}  # the paper's values for the `optim` section
    inputs: Sequence[Input[Any, Any]] = ()  # what batches hold
    adapts = False  # whether `adapt` does anything
    stacks = False  # whether clients can train together: see `stack_size`

    def __init_subclass__(cls) -> None:
        cls.stacks = vars(cls).get("stacks", False)  # a parent cannot vouch for another loss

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
        if losses:  # a batch may hold no row that a method can use
            torch.stack(list(losses.values())).sum().backward()

    def stack_size(self) -> int:
        """The most clients that it pays to train together on a GPU.

        A method that `stacks` has a loss that runs under `torch.vmap`: it draws no random numbers, branches
        on no tensor, and averages over rows only by `cross_entropy` or `batch.mean`, which skip padding.
        Its `backward` then gets the clients' summed losses, and parameters with a first dimension for them.
        A stack gets neither `begin_client` nor `meet_client`.
        """
        return 32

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

    def begin_client(self) -> None:
        """Called before a client's round, to forget whatever the last one's steps left."""

    def meet_client(self, labels: Sequence[int]) -> None:
        """Called next, with the different labels that the client holds."""

    def share_in_average(self, number: int, rounds: int) -> float | None:
        """To be scored on a running mean of the aggregates: the share in it of this round's."""
        return None

    def use_classes(self, names: Sequence[str]) -> None:
        """Choose among these from now on, though they may not have been trained on."""
        raise UserError(
            f"{self.options.name} knows only the classes that it trains on. Choose a prompt method, "
            "or another scenario."
        )

    def prompt_tokens(self, tensors: Tensors) -> Tensors:
        """The first layer's tokens, `[tokens, width]`, of each prompt among these trained tensors."""
        return {}

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: value for name, value in self.named_parameters() if value.requires_grad}
