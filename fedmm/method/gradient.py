"""A method that is trained by gradient steps."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from fedmm.data.rows import Modality, Row
from fedmm.encoders.inputs import Batch
from fedmm.method.base import BaseMethod
from fedmm.method.work import LocalWork, Tensors

Losses = dict[str, Tensor]
TrainedBy = Mapping[Modality, Sequence[str]]


class Method(BaseMethod):
    """A model and its loss. List what it reads in `self.inputs`, and return logits from `forward`."""

    takes_steps = True
    follows_objective = True
    optim_defaults: ClassVar[dict[str, Any]] = {}  # its defaults for the `optim` section
    default_dropout: ClassVar[float] = 0  # its default for `missing.dropout`
    trained_by: ClassVar[TrainedBy] = {}  # how the names begin of the parameters that need each modality
    adapts = False  # whether `adapt` does anything
    vectorises = False  # whether several clients can train in one pass: see `max_vectorised`

    def loss(self, batch: Batch) -> Losses:
        """The named terms of `batch`'s loss, already weighted. Their sum is minimised, and each is logged."""
        return {"cross_entropy": batch.loss(self(batch))}

    def backward(self, losses: Losses) -> None:
        """Add the gradient of one batch's `losses` to `.grad`. They may arrive scaled, all alike."""
        if losses:  # a batch may hold no row that a method can use
            torch.stack(list(losses.values())).sum().backward()

    def client_update(self, work: LocalWork) -> Tensors:
        """Train on the client's rows, and send the parameters."""
        work.train()
        return dict(self.trained())

    def shares(self, rows: Sequence[Row]) -> dict[str, float]:
        """For each parameter that only some of `rows` train, the share that do. It scales its weight."""
        return {}

    def adapt(self, batches: Iterator[Batch]) -> None:
        """Fit the aggregate to one client's training `batches`, before a personalised score."""

    def share_in_average(self, number: int, rounds: int) -> float | None:
        """To be scored on a running mean of the aggregates: the share in it of round `number` of `rounds`."""
        return None

    def prompt_tokens(self, tensors: Tensors) -> Tensors:
        """The first layer's tokens, `[tokens, width]`, of each prompt among these trained `tensors`."""
        return {}

    def max_vectorised(self) -> int:
        """The most clients that it pays to vectorise: on a GPU, or on a CPU if the model is small.

        A class sets `vectorises` to promise that its loss runs under `torch.vmap`: it draws no random
        numbers, branches on no tensor, and averages over rows only by `batch.loss` or `batch.mean`, which
        skip padding. A subclass must promise anew. `backward` then gets the clients' summed losses, and
        parameters with a first dimension for them. The context names no client.
        """
        return 32


def modality_shares(
    method: Method, rows: Sequence[Row], trained_by: TrainedBy | None = None
) -> dict[str, float]:
    """For each parameter under `trained_by`, the share of these rows that have all that it needs."""
    patterns = Counter(frozenset(row.values) for row in rows)
    shares = {}
    for name in method.trained():
        needs = {
            each
            for each, starts in (trained_by or method.trained_by).items()
            if name.startswith(tuple(starts))
        }
        if needs:
            shares[name] = sum(count for present, count in patterns.items() if needs <= present) / len(rows)
    return shares
