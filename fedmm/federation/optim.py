"""A client's optimiser and arithmetic."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, PositiveInt, SerializeAsAny, model_validator
from torch import Tensor

from fedmm.config.options import Choice, Section, one_of
from fedmm.encoders.inputs import Batch
from fedmm.method import Losses, Method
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


def make_optimizer(parameters: Sequence[Tensor], optim: Optim, lr: float) -> torch.optim.Optimizer:
    if optim.optimizer == "adamw":
        return torch.optim.AdamW(parameters, lr, weight_decay=optim.weight_decay, fused=True)
    sgd = torch.optim.SGD(parameters, lr, optim.momentum, weight_decay=optim.weight_decay, fused=True)
    # The fused kernel fails if only some tensors have had a step. Zeros give the same first step.
    for parameter in parameters if optim.momentum else ():
        sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd


class Stepper:
    """One optimiser serves all of a process's clients, since allocating its state costs as much as a step."""

    def __init__(self, method: Method, optim: Optim, precision: Precision, device: torch.device) -> None:
        self.method, self.precision, self.device = method, precision, device
        self.parameters = list(method.trained().values())
        self.optimizer = make_optimizer(self.parameters, optim, optim.lr)

    def start(self, lr: float) -> None:
        """Become as new, so that no momentum or loss scale passes from one client or round to the next."""
        self.optimizer.param_groups[0]["lr"] = lr
        for statistics in self.optimizer.state.values():
            for statistic in statistics.values():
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
