"""Training a process's share of a round: one client after another, or stacks of them."""

from collections.abc import Iterator, Sequence

import torch

from fedmm.console import say
from fedmm.federation.client import Assignment, LocalResult, LocalTraining
from fedmm.federation.optim import Optim, Precision
from fedmm.federation.together import train_together
from fedmm.method import Method, Tensors


def obstacle_to_stacking(method: Method, optim: Optim, precision: Precision) -> str | None:
    if not method.stacks:
        return f"{method.options.name} does not allow it"
    if optim.accumulation > 1:
        return "optim.accumulation does not allow it"
    if precision == "fp16":
        return "fp16 gives each client its own loss scale"
    return None


class Cohort:
    def __init__(self, local: LocalTraining, together: int | None) -> None:
        self.local, self.size = local, together or 1
        may_stack = not obstacle_to_stacking(local.method, local.optim, local.precision)
        if together is None and may_stack and local.feed.device.type == "cuda":
            self.size = local.method.stack_size()

    def train(self, broadcast: Tensors, clients: Sequence[Assignment], lr: float) -> Iterator[LocalResult]:
        """A result for each client, made as it is asked for. `clients` come largest first."""
        done = 0
        while stack := clients[done : done + self.size]:
            if len(stack) == 1:
                yield self.local.run(broadcast, stack[0].private, stack[0].rows, lr, stack[0].seed)
            else:
                try:
                    yield from train_together(self.local, broadcast, stack, lr)
                except torch.OutOfMemoryError:  # a round is a function, so it can simply be tried again
                    self.size = len(stack) // 2
                    say(f"{len(stack)} clients at once did not fit in memory. Going on with {self.size}.")
                    continue
            done += len(stack)
