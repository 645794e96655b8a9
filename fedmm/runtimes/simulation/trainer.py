"""Training a process's share of a round: one client after another, or vectorised.

Vectorising saves only the interpreter's time. `torch.compile` is not used: on a CPU it took 52 s to make a
PromptFL step 3% faster. Nor are CUDA graphs, whose benefit is unmeasured. On a GPU, a step is meant to wait
for the device only at BERT's check of its mask and at fp16's loss scale.
"""

from collections.abc import Iterable, Iterator, Sequence

import torch

from fedmm.encoders.clip.images import ClipFeatures
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.whole import Averaged, FieldFeatures
from fedmm.federation.client import Client
from fedmm.federation.messages import Update
from fedmm.federation.optim import Optim
from fedmm.federation.penalties import Penalty
from fedmm.federation.training import LocalTraining
from fedmm.method import BaseMethod, Method, RoundContext, Tensors
from fedmm.method.tensors import count_values
from fedmm.runtimes.simulation.vectorised import train_vectorised
from fedmm.utils.console import say
from fedmm.utils.devices import Precision

SMALL_STEP = 2**23  # trained values times rows


def promises_to_vectorise(method: BaseMethod) -> bool:
    """An inherited `vectorises` does not count, since a parent cannot vouch for another loss."""
    is_its_own = "vectorises" in vars(method) or "vectorises" in vars(type(method))
    return isinstance(method, Method) and method.vectorises and is_its_own


def obstacle_to_vectorising(
    method: BaseMethod, penalty: Penalty | None, optim: Optim, precision: Precision
) -> str | None:
    if not promises_to_vectorise(method):
        return f"{method.options.name} does not allow it, by setting `vectorises` in its own class"
    sends_sums_apart = method.surveys_first or method.has_closing_exchange
    if type(method).client_update is not Method.client_update and not sends_sums_apart:
        return f"{method.options.name} has its own `client_update`"
    if penalty and not penalty.vectorises:
        return "the aggregator's penalty on their loss does not allow it"
    if optim.accumulation > 1:
        return "optim.accumulation does not allow it"
    if precision == "fp16":
        return "fp16 gives each client its own loss scale"
    return None


def is_small(local: LocalTraining) -> bool:
    """Whether a step is so little arithmetic that a CPU spends most of it in the interpreter."""
    sources = [each.encoder if isinstance(each, Averaged) else each for each in local.feed.inputs]
    runs_a_tower = any(  # with CLIP's image features, its text tower runs at every step
        not isinstance(source, FrozenEncoder | FieldFeatures)
        or isinstance(source, ClipFeatures)
        or (source.modality == "image" and local.feed.views == "live")
        for source in sources
    )
    return not runs_a_tower and count_values(local.method.trained()) * local.optim.batch_size <= SMALL_STEP


class Trainer:
    def __init__(self, local: LocalTraining, at_once: int | None) -> None:
        self.local, self.at_once, self.has_made_room = local, at_once or 1, False
        obstacle = obstacle_to_vectorising(local.method, local.penalty, local.optim, local.precision)
        device = local.feed.device.type
        # Rounding depends on a client's group, so on a CPU those must not depend on the number of processes.
        self.placed_at_once = 1
        if at_once is None and not obstacle and device == "cuda":
            self.at_once = local.gradient_method.max_vectorised()
        elif at_once is None and not obstacle and device == "cpu" and is_small(local):
            self.at_once = self.placed_at_once = local.gradient_method.max_vectorised()

    def fit(self, clients: Sequence[Client], broadcast: Tensors, context: RoundContext) -> Iterator[Update]:
        """`clients` come largest first."""
        done, method = 0, self.local.method
        is_survey = (method.surveys_first and context.round == 1) or method.is_closing(context)
        while group := clients[done : done + (1 if is_survey else self.at_once)]:
            try:
                if len(group) == 1:
                    updates: Iterable[Update] = [group[0].fit(broadcast, context)]
                else:
                    assignments = [client.assignment(context) for client in group]
                    results = train_vectorised(self.local, broadcast, assignments, context)
                    updates = (
                        client.finish(result, broadcast, own.context)
                        for client, own, result in zip(group, assignments, results, strict=True)
                    )
            except torch.OutOfMemoryError:  # a round is a function, so it can simply be tried again
                if not self._economise(len(group)):
                    raise
            else:
                yield from updates
                done += len(group)

    def _economise(self, clients: int) -> bool:
        """Whether there was anything left to give up."""
        if clients > 1:
            self.at_once = clients // 2
            say(f"{clients} clients at once did not fit in memory. Going on with {self.at_once}.")
            return True
        if self.has_made_room:
            return False
        for source in self.local.feed.inputs:
            source.make_room()
        self.has_made_room = True
        say("A client did not fit in memory. Trying again, with no pictures or features kept on the device.")
        return True
