"""What the engine hands to a method in a round."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from fedmm.encoders.inputs import Batch, Input, Variants

Tensors = dict[str, Tensor]
Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class RoundContext:
    """Where a run stands.

    Attributes:
        round: Counted from 1.
        rounds: How many the run has.
        lr: This round's learning rate.
        seed: The run's; or, with a `client`, that client's own for this round.
        client: Set when this one client is about to train.
        labels: The different labels that the client holds.
        exchange: Counted from 0, for a method with several `exchanges` in a round.
    """

    round: int
    rounds: int
    lr: float
    seed: int
    client: int | None = None
    labels: Sequence[int] = ()
    exchange: int = 0


@dataclass(frozen=True)
class LocalWork:
    """What a method can do with one client's rows.

    Attributes:
        context: The round, with this client in it.
        labels: Those of all its rows.
        rows: How many it has.
        train: Runs the local epochs of gradient steps.
        batches: Gives one pass over the rows as if they were scored, but with their labels.
        variants: Given one of the method's inputs, gives one pass over all the rows' views or captions.
        groups: Each row's, such as its patient, or None; in the order of `batches`.
        preview: For a method with a `preview_share`, to be called once. Given sums that one row or group
            moves by at most 1, it gives them back with noise, and with its variance.
        units: Like `groups`, but rows that share a picture or a text also have the same. It depends on the
            other rows, so it is not for a method with row privacy.
    """

    context: RoundContext
    labels: Sequence[int]
    rows: int
    train: Callable[[], None]
    batches: Callable[[], Iterator[Batch]]
    variants: Callable[[Input[Any, Any]], Iterator[Variants]]
    groups: Sequence[str | None] = ()
    preview: Callable[[Tensors], Tensors] = dict
    units: Sequence[str | None] = ()
