"""Training a process's share of a round: one client after another, or stacks of them."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from fedmm.federation.aggregators.base import Aggregator
from fedmm.federation.client import Assignment, LocalResult, LocalTraining
from fedmm.federation.fedprox import FedProx
from fedmm.federation.optim import Optim, Precision
from fedmm.method import Method, Tensors
from fedmm.runtimes.simulation.vectorised import train_together
from fedmm.utils.console import say


def obstacle_to_stacking(method: Method, regularise: Any, optim: Optim, precision: Precision) -> str | None:
    if not method.stacks:
        return f"{method.options.name} does not allow it"
    if getattr(regularise, "__func__", None) not in (Aggregator.regularise, FedProx.regularise):
        return "the aggregator has its own `regularise`"  # which might need autograd, or a client's seed
    if optim.accumulation > 1:
        return "optim.accumulation does not allow it"
    if precision == "fp16":
        return "fp16 gives each client its own loss scale"
    return None


class Cohort:
    def __init__(self, local: LocalTraining, together: int | None) -> None:
        self.local, self.size, self.has_made_room = local, together or 1, False
        obstacle = obstacle_to_stacking(local.method, local.regularise, local.optim, local.precision)
        if together is None and not obstacle and local.feed.device.type == "cuda":
            self.size = local.method.stack_size()

    def train(self, broadcast: Tensors, clients: Sequence[Assignment], lr: float) -> Iterator[LocalResult]:
        """A result for each client, made as it is asked for. `clients` come largest first."""
        done = 0
        while stack := clients[done : done + self.size]:
            try:
                if len(stack) == 1:
                    yield self.local.run(broadcast, stack[0].private, stack[0].rows, lr, stack[0].seed)
                else:
                    yield from train_together(self.local, broadcast, stack, lr)
                done += len(stack)
            except torch.OutOfMemoryError:  # a round is a function, so it can simply be tried again
                if not self._economise(len(stack)):
                    raise

    def _economise(self, clients: int) -> bool:
        """Whether there was anything left to give up."""
        if clients > 1:
            self.size = clients // 2
            say(f"{clients} clients at once did not fit in memory. Going on with {self.size}.")
            return True
        if self.has_made_room:
            return False
        for source in self.local.feed.inputs:
            source.make_room()
        self.has_made_room = True
        say("A client did not fit in memory. Trying again, with no pictures or features kept on the device.")
        return True
