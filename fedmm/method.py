"""The contract that a method fulfils. The engine never asks which method it runs."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fedmm.compat.methods import ReleasedHooks
from fedmm.config.options import Choice
from fedmm.data.objectives import Objective
from fedmm.data.rows import MODALITIES, Modality, Row
from fedmm.data.sources.base import template_sets
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.inputs import Batch, Input, Variants
from fedmm.utils.errors import UserError

Tensors = dict[str, Tensor]
Losses = dict[str, Tensor]
Shapes = dict[str, tuple[int, ...]]
NOISE_VARIANCE = "noise_variance"  # among the sums under row privacy: that of each of their values
TrainedBy = Mapping[Modality, Sequence[str]]


@dataclass(frozen=True)
class Task:
    """All that a method may know before training. It holds no rows."""

    class_names: Sequence[str]
    encoders: Encoders
    templates: Mapping[str, str] = field(default_factory=template_sets)  # the dataset's hand-written prompts
    personalised: bool = False  # whether each client's own model will be scored
    modalities: tuple[Modality, ...] = MODALITIES  # those of the method's that the training rows have
    objective: Objective = field(default_factory=Objective)
    row_privacy: bool = False  # whether its sums will get noise, so that it must bound each row's part


@dataclass(frozen=True)
class RoundContext:
    round: int  # from 1
    rounds: int
    lr: float
    seed: int  # the run's; or with a client, its own for this round
    client: int | None = None  # set when this one client is about to train
    labels: Sequence[int] = ()  # the different ones that it holds
    exchange: int = 0  # see Method.exchanges


@dataclass(frozen=True)
class LocalWork:
    """What a method can do with one client's rows."""

    context: RoundContext
    labels: Sequence[int]  # of all its rows
    rows: int
    train: Callable[[], None]  # the local epochs of gradient steps
    batches: Callable[[], Iterator[Batch]]  # one pass over the rows as if scored, but with their labels
    variants: Callable[[Input[Any, Any]], Iterator[Variants]]  # one pass over all their views, or captions


class Method(ReleasedHooks, nn.Module, ABC):
    """A model and its loss. Parameters that require a gradient are trained, sent and saved; nothing else is.

    One instance serves every client of a process in turn, so it must keep nothing else between them.
    """

    class Options(Choice):
        pass

    modalities: ClassVar[tuple[Modality, ...]] = MODALITIES  # only these are filled
    needs_all_modalities: ClassVar[bool] = True  # if not, it reads those in `Task.modalities`
    takes_steps: ClassVar[bool] = True  # if not, it has no use for `live` views or for dropout
    follows_objective = True  # it reads labels only by `batch.loss`, `batch.errors` or the objective
    takes_multi_label: ClassVar[bool] = True  # provided that it follows the objective
    trained_by: ClassVar[TrainedBy] = {}  # how the parameters that need a row with a modality begin
    optim_defaults: ClassVar[dict[str, Any]] = {}  # the paper's values for the `optim` section
    inputs: Sequence[Input[Any, Any]] = ()  # what batches hold
    exchanges = 1  # how often in a round the clients reply and the server steps
    bounds_rows = False  # whether one row moves all that `client_update` sends by a length of at most 1
    sums_sent: ClassVar[str] = ""  # what it sends besides parameters, in words for a site
    sums_by_class: ClassVar[bool] = False  # whether those could give away a class's only row
    in_one_exchange: ClassVar[dict[str, Any]] = {}  # options with which it needs no second one
    adapts = False  # whether `adapt` does anything
    vectorises = False  # whether several clients can train in one pass: see `max_vectorised`

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.vectorises = vars(cls).get("vectorises", False)  # a parent cannot vouch for another loss
        deciding = {"loss", "client_update", "follows_objective"}
        nearest = next(vars(each) for each in cls.__mro__ if vars(each).keys() & deciding)
        cls.follows_objective = nearest.get("follows_objective", False)

    def __init__(self, options: Any, task: Task) -> None:
        super().__init__()
        self.options = options

    @classmethod
    def for_task(cls, task: Task) -> type["Method"]:
        """The class to build, if some tasks need another."""
        return cls

    @classmethod
    def short_run_defaults(cls, options: Any) -> dict[str, Any]:
        """Under `short_run`, settings of any section with which it learns in a hundred steps."""
        return {}

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor:
        """Logits, `[B, classes]`."""

    def loss(self, batch: Batch) -> Losses:
        """Named terms, already weighted. Their sum is minimised, and each is logged."""
        return {"cross_entropy": batch.loss(self(batch))}

    def backward(self, losses: Losses) -> None:
        """Add the batch's gradient to `.grad`. The losses may arrive scaled, all alike."""
        if losses:  # a batch may hold no row that a method can use
            torch.stack(list(losses.values())).sum().backward()

    def enter_round(self, context: RoundContext) -> None:
        """Called before the model is trained or scored in a round, with its tensors in place."""
        self._call_released_hooks(context)

    def client_update(self, work: LocalWork) -> Tensors:
        """A client's round, and what it sends.

        Shared parameters are averaged, and private ones stay behind. Tensors of any other name are added up
        over the clients, for `server_update`.
        """
        work.train()
        return dict(self.trained())

    def server_update(self, model: Tensors, sums: Tensors, context: RoundContext) -> Tensors:
        """New values for any of the aggregated `model`'s tensors. It must not read the method's own."""
        return {}

    def sum_shapes(self, model: Tensors, context: RoundContext) -> Shapes:
        """What a real site may send besides parameters. Those named `a/...` come all or none."""
        return {}

    def plan_rounds(self, wanted: int) -> int:
        """How many rounds to run, when the settings ask for these."""
        return wanted if self.trained() else 1

    def values_returned(self, received: int) -> int:
        """The most that a client sends in a round, for `fedmm inspect`. A run counts what is really sent."""
        return received

    def max_vectorised(self) -> int:
        """The most clients that it pays to vectorise: on a GPU, or on a CPU if the model is small.

        A method that `vectorises` has a loss that runs under `torch.vmap`: it draws no random numbers,
        branches on no tensor, and averages over rows only by `batch.loss` or `batch.mean`, which skip
        padding. Its `backward` then gets the clients' summed losses, and parameters with a first dimension
        for them. Its context names no client.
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


def modality_shares(method: Method, rows: Sequence[Row]) -> dict[str, float]:
    """For each parameter under `trained_by`, the share of these rows that have all that it needs."""
    patterns = Counter(frozenset(filter(row.is_available, MODALITIES)) for row in rows)
    shares = {}
    for name in method.trained():
        if needs := {each for each, starts in method.trained_by.items() if name.startswith(tuple(starts))}:
            shares[name] = sum(count for shown, count in patterns.items() if needs <= shown) / len(rows)
    return shares


def read_from(method: Method, names: Iterable[str], device: torch.device | str = "cpu") -> Tensors:
    """Copies of trained tensors. Those that are kept for every client would not fit on a GPU."""
    trained = method.trained()
    return {name: trained[name].detach().to(device, copy=True) for name in names}


@torch.no_grad()
def write_to(method: Method, tensors: Tensors) -> None:
    for name, value in method.trained().items():
        value.copy_(tensors[name])


def count_values(tensors: Mapping[str, Tensor]) -> int:
    return sum(value.numel() for value in tensors.values())
