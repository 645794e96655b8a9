"""What every kind of method is: a model, and the client's and the server's side of a round."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from fedmm.data.rows import MODALITIES, Modality
from fedmm.encoders.inputs import Batch, Input
from fedmm.method.work import LocalWork, RoundContext, Shapes, Tensors
from fedmm.options import Choice
from fedmm.task import Task
from fedmm.utils.errors import UserError


@dataclass(frozen=True)
class SentSums:
    """What a site is told of the tensors that a method sends besides its parameters."""

    description: str = ""
    by_class: bool = False  # whether they could give away a class's only row
    add_up: bool = True  # if not, the server needs each client's own


class FixedHead(NamedTuple):
    """A prompt method with its class features worked out, so that it needs no text tower."""

    features: Callable[[Tensor], Tensor]  # from the pixels of `encoders.clip` to `[B, width]`
    logits: Callable[[Tensor], Tensor]  # from any multiple of those


class BaseMethod(nn.Module, ABC):
    """Parameters that require a gradient are trained, sent and saved; nothing else is.

    One instance serves every client of a process in turn, so it must keep nothing else between them.
    """

    class Options(Choice):
        pass

    # The model.
    inputs: Sequence[Input[Any, Any]] = ()  # what batches hold
    modalities: tuple[Modality, ...] = MODALITIES  # only these are imputed
    needs_all_modalities: ClassVar[bool] = True  # if not, it reads those of `Task.modalities`
    reads_records: ClassVar[bool] = False  # whether those may be any columns, and a cell several images
    counts_copies_once: ClassVar[bool] = False  # whether it is given only one of a client's equal rows
    takes_multi_label: ClassVar[bool] = True
    follows_objective: ClassVar[bool] = False  # see `takes_any_objective`
    stands_in_for: Sequence[Modality] = ()  # from these, it can predict a class that has no rows of them

    # The round.
    takes_steps: ClassVar[bool]  # if not, it has no use for live views, dropout or a sample of the clients
    exchanges = 1  # how often in a round the clients reply and the server steps
    has_closing_exchange = False  # whether the last round has one more, for sums about the finished model
    in_one_exchange: ClassVar[dict[str, Any]] = {}  # options with which it needs no second exchange
    bounds_rows = False  # whether one row moves all that `client_update` sends by a length of at most 1
    preview_share = 0.0  # of the privacy budget, which it spends on `LocalWork.preview`
    sums_by_class: ClassVar[tuple[str, ...]] = ()  # how the names end of those with a line for each class
    surveys_first = False  # whether all clients take part in round 1, and only then send sums
    sent_sums: ClassVar[SentSums] = SentSums()
    sums_for_stand_ins: ClassVar[SentSums | None] = None  # what it sends instead under `completion.stand_ins`

    def __init__(self, options: Any, task: Task) -> None:
        """Build the untrained model.

        Args:
            options: The `method` section, as an instance of the class's `Options`.
            task: The classes, the encoders and the objective.
        """
        super().__init__()
        self.options = options
        if not self.needs_all_modalities:
            self.modalities = task.modalities

    @classmethod
    def for_task(cls, task: Task) -> type["BaseMethod"]:
        """The class to build for `task`, if some tasks need another."""
        return cls

    @classmethod
    def takes_any_objective(cls) -> bool:
        """Whether it reads labels only through the objective, as several labels and class weights require.

        `follows_objective` is a promise about the code beside it. So it is looked for in the last class that
        changes how labels are read, or a later one.
        """
        for each in cls.__mro__:
            if "follows_objective" in vars(each):
                return cls.follows_objective
            if "loss" in vars(each) or "client_update" in vars(each):
                break
        return False

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor:
        """The logits of `batch`, `[B, classes]`."""

    def representation(self, batch: Batch) -> Tensor:
        """The `[B, width]` features of `batch` by which clients' models are compared."""
        return self(batch)

    def thresholds(self) -> Tensor | None:
        """With several labels a row, the `[classes]` probabilities over which each is given; None for 0.5.

        Read them from the loaded model's parameters. They apply to the probabilities before calibration.
        `[1 + inputs, classes]` adds a line for the rows that have only one input, for each of `modalities`.
        """
        return None

    def use_classes(self, names: Sequence[str]) -> None:
        """Choose among the classes so named from now on, though they may not have been trained on."""
        raise UserError(
            f"{self.options.name} knows only the classes that it trains on. Choose a prompt method, "
            "or another scenario."
        )

    def fixed_head(self) -> FixedHead | None:
        """The loaded model in that form, for `fedmm export`, if it has one."""
        return None

    def trained(self) -> dict[str, nn.Parameter]:
        """The parameters that require a gradient, by name."""
        return {name: value for name, value in self.named_parameters() if value.requires_grad}

    def is_private(self, name: str) -> bool:
        """Whether the trained parameter of this `name` stays on its client, from round to round."""
        return False

    def lacking_classes(self, model: Tensors) -> dict[Modality, list[int]]:
        """For each modality, the classes that had no rows of it, if the trained `model` tells."""
        return {}

    def plan_rounds(self, wanted: int) -> int:
        """How many rounds to run, when the settings ask for `wanted`."""
        return wanted if self.trained() else 1

    def exchanges_in(self, context: RoundContext) -> int:
        """How many that round has."""
        return self.exchanges + (self.has_closing_exchange and context.round == context.rounds)

    def is_closing(self, context: RoundContext) -> bool:
        """Whether this is the closing exchange, in which nothing is trained."""
        return context.exchange >= self.exchanges

    def enter_round(self, context: RoundContext) -> None:
        """Called before the model is trained or scored in `context`'s round, with its tensors in place."""

    @abstractmethod
    def client_update(self, work: LocalWork) -> Tensors:
        """Do a client's `work`, and return what it sends.

        Shared parameters are averaged, and private ones stay behind. Tensors of any other name are added up
        over the clients, for `server_update`.
        """

    def server_update(self, model: Tensors, sums: Tensors, context: RoundContext) -> Tensors:
        """New values for any of the model's tensors. It must not read the method's own.

        Args:
            model: The aggregated parameters.
            sums: The clients' other tensors, added up in float64.
            context: The round and the exchange.
        """
        return {}

    def sum_shapes(self, model: Tensors, context: RoundContext) -> Shapes:
        """The names and shapes of what a client sends besides parameters, given the broadcast `model`.

        Any that a client leaves out is sent as zeros. A real site may send no others.
        """
        return {}

    def migrated_sums(self, sums: Tensors) -> Tensors:
        """Stored sums as `sum_shapes` now has them, if they were made in format 1."""
        return sums

    def values_returned(self, received: int) -> int:
        """The most values that a client sends in a round, having `received` so many, for `fedmm inspect`."""
        return received
