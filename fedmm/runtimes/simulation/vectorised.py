"""Vectorised clients: several rounds at once, to fill a GPU. Each gets the result that it would alone.

Their parameters are stacked, and `torch.vmap` runs the method's own loss over the stack. Short batches are
padded with rows that no loss counts. A client that has taken its last step leaves the stack.
"""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from fedmm.encoders.feed import Draw
from fedmm.encoders.inputs import Batch
from fedmm.federation.optim import Optimizer
from fedmm.federation.training import Assignment, LocalResult, LocalTraining
from fedmm.method import Losses, Method, RoundContext, Tensors
from fedmm.method.tensors import write_to
from fedmm.utils.devices import autocast


def train_vectorised(
    local: LocalTraining, broadcast: Tensors, clients: Sequence[Assignment], context: RoundContext
) -> list[LocalResult]:
    """`clients` come largest first, so those with steps left are always the first few."""
    method, device = local.gradient_method, local.feed.device
    stack = {
        name: torch.stack([(broadcast | client.private)[name].to(device) for client in clients])
        for name in method.trained()
    }
    # Views of the stack. The optimiser keeps a state for each, and passes over one that has no gradient.
    own = [{name: values[number] for name, values in stack.items()} for number in range(len(clients))]
    optimizer = Optimizer([value for tensors in own for value in tensors.values()], local.optim, context.lr)
    plans = [[draws for (draws,) in local.steps(client.rows, client.context.seed)] for client in clients]
    steps = [[draws for draws in step if draws] for step in zip_longest(*plans)]

    write_to(method, broadcast | clients[0].private)
    method.train().enter_round(context)
    totals: Losses = {}
    for step, batch in zip(steps, local.feed.batches([_padded(step) for step in steps]), strict=True):
        at_work = {name: values[: len(step)].detach().requires_grad_() for name, values in stack.items()}
        with autocast(local.precision, device):
            losses = _losses(method, at_work, batch, len(step))
        _with(method, at_work, method.backward, {name: each.sum() for name, each in losses.items()})

        optimizer.zero_grad()
        for name, values in at_work.items():
            for tensors, gradient in zip(own, () if values.grad is None else values.grad, strict=False):
                tensors[name].grad = gradient
        pulls = [local.penalty(tensors, broadcast) if local.penalty else {} for tensors in own[: len(step)]]
        losses |= {name: torch.stack([pull[name] for pull in pulls]) for name in pulls[0]}
        optimizer.step()

        sizes = batch.is_real.view(len(step), -1).sum(1)
        for name, each in losses.items():
            totals.setdefault(name, each.new_zeros(len(clients)))[: len(step)] += each.detach() * sizes

    sums = {name: total.tolist() for name, total in totals.items()}
    return [
        LocalResult(
            {name: own[number][name].detach() for name in broadcast},
            {name: own[number][name].detach().to("cpu", copy=True) for name in client.private},
            {name: each[number] / (local.epochs * len(client.rows)) for name, each in sums.items()},
        )
        for number, client in enumerate(clients)
    ]


def _padded(step: Sequence[Sequence[Draw]]) -> list[Draw]:
    size = max(map(len, step))
    return [draw for draws in step for draw in (*draws, *[draws[0].as_padding()] * (size - len(draws)))]


def _losses(method: Method, stack: Tensors, batch: Batch, clients: int) -> Losses:
    """Each term for each client. `batch` holds the clients' rows one after another."""

    def of_one(tensors: Tensors, inputs: Any, labels: Tensor, present: Any) -> Losses:
        losses = _with(method, tensors, method.loss, Batch(inputs, labels, present, batch.objective))
        return {name: loss.float() for name, loss in losses.items()}

    split = batch.map(lambda values: values.unflatten(0, (clients, -1)))
    return torch.vmap(of_one)(stack, split.inputs, split.labels, split.present)


class _Caller(nn.Module):
    """`functional_call` runs nothing but a module's `forward`."""

    def __init__(self, method: Method) -> None:
        super().__init__()
        self.method = method

    def forward(self, hook: Callable[[Any], Any], argument: Any) -> Any:
        return hook(argument)


def _with(method: Method, tensors: dict[str, Tensor], hook: Callable[[Any], Any], argument: Any) -> Any:
    """Call one of the method's hooks with these in place of its parameters."""
    renamed = {f"method.{name}": value for name, value in tensors.items()}
    return functional_call(_Caller(method), renamed, (hook, argument))
