"""A client's optimiser and arithmetic."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, PositiveInt, SerializeAsAny, model_validator
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from fedmm.encoders.inputs import Batch
from fedmm.method import Losses, Method
from fedmm.options import Choice, Section, one_of
from fedmm.utils.devices import Precision, autocast


class Optim(Section):
    optimizer: Literal["adamw", "sgd"] = Field(
        "adamw", description="A client starts it afresh in every round."
    )
    lr: float = Field(1e-3, gt=0, description="The peak rate.")
    batch_size: PositiveInt = Field(64, description="A short last batch is kept.")
    accumulation: PositiveInt = Field(1, description="Batches whose gradients make one step.")
    weight_decay: float = Field(0.0, ge=0, description="Decoupled under adamw.")
    momentum: float = Field(0.0, ge=0, lt=1, description="For sgd.")
    class_weights: Literal["balanced"] | None = Field(None, description="So that rare classes count as much.")
    schedule: Annotated[SerializeAsAny[Choice], one_of("schedule", "constant")] = Choice(name="constant")

    @model_validator(mode="after")
    def _momentum_needs_sgd(self) -> Self:
        if self.momentum and self.optimizer != "sgd":
            raise ValueError(f"momentum has no effect on {self.optimizer}. Set optimizer=sgd or momentum=0.")
        return self


class Optimizer:
    """torch's fused SGD or AdamW, called as functions: its classes spend a second importing its compiler."""

    def __init__(self, parameters: Sequence[Tensor], optim: Optim, lr: float) -> None:
        self.parameters, self.optim, self.lr = parameters, optim, lr
        self.state: dict[Tensor, list[Tensor]] = {}

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """A parameter with no gradient is passed over."""
        values = [value for value in self.parameters if value.grad is not None]
        if not values:
            return
        gradients: list[Any] = [value.grad for value in values]
        state: list[Any] = [list(each) for each in zip(*map(self._state_of, values), strict=True)]
        settings: Any = {"lr": self.lr, "weight_decay": self.optim.weight_decay, "maximize": False}
        if self.optim.optimizer == "adamw":
            means, squares, steps = state
            settings |= {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
            adamw(values, gradients, means, squares, [], steps, fused=True, **settings)
        else:
            settings |= {"momentum": self.optim.momentum, "dampening": 0.0, "nesterov": False}
            sgd(values, gradients, state[0] if state else [], fused=True, **settings)

    def _state_of(self, value: Tensor) -> list[Tensor]:
        if value not in self.state:
            if self.optim.optimizer == "adamw":
                steps = value.new_zeros((), dtype=torch.float32)
                self.state[value] = [torch.zeros_like(value), torch.zeros_like(value), steps]
            else:
                self.state[value] = [torch.zeros_like(value)] if self.optim.momentum else []
        return self.state[value]


class Stepper:
    """One optimiser serves all of a process's clients, since allocating its state costs as much as a step."""

    def __init__(self, method: Method, optim: Optim, precision: Precision, device: torch.device) -> None:
        self.method, self.precision, self.device = method, precision, device
        self.parameters = list(method.trained().values())
        self.optimizer = Optimizer(self.parameters, optim, optim.lr)

    def start(self, lr: float) -> None:
        """Become as new, so that no momentum or loss scale passes from one client or round to the next."""
        self.optimizer.lr = lr
        for statistics in self.optimizer.state.values():
            for statistic in statistics:
                statistic.zero_()
        self.loss_scale = 2.0**14 if self.precision == "fp16" else 1.0

    def step(self, batches: Sequence[Batch], penalty: Callable[[], Losses] = dict) -> Losses:
        """One step on the mean loss of the batches' rows."""
        losses = self._differentiate(batches)
        # GradScaler would skip an overflowing step, but that may be a client's only one: take it again.
        while self.loss_scale > 1 and not self._unscale():
            self.loss_scale /= 2
            losses = self._differentiate(batches)
        losses |= penalty()
        self.optimizer.step()
        return losses

    def _differentiate(self, batches: Sequence[Batch]) -> Losses:
        self.optimizer.zero_grad()
        means: Losses = {}
        for batch in batches:
            share = len(batch) / sum(map(len, batches))
            with autocast(self.precision, self.device):
                losses = {name: loss.float() * share for name, loss in self.method.loss(batch).items()}
            self.method.backward({name: loss * self.loss_scale for name, loss in losses.items()})
            means |= {name: means.get(name, 0) + loss.detach() for name, loss in losses.items()}
        return means

    def _unscale(self) -> bool:
        """Bring the gradients back to their true size, and say whether they are finite."""
        gradients = [value.grad.div_(self.loss_scale) for value in self.parameters if value.grad is not None]
        return not gradients or bool(torch.stack([gradient.isfinite().all() for gradient in gradients]).all())
