"""A client's round: a function of the broadcast tensors, its own rows and private tensors, and a context."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from math import isfinite
from typing import NamedTuple

import torch
from torch import Tensor

from fedmm.data.rows import Row
from fedmm.encoders.feed import Draw, Feed, shuffled
from fedmm.federation.optim import Optim, Stepper
from fedmm.federation.penalties import Penalty
from fedmm.method import LocalWork, Method, RoundContext, Tensors, read_from, write_to
from fedmm.utils.batching import chunks
from fedmm.utils.devices import Precision
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import rng_for, torch_seeded


class Assignment(NamedTuple):
    """A client's own part of its round's arguments."""

    private: Tensors
    rows: Sequence[Row]
    context: RoundContext


@dataclass(frozen=True)
class LocalResult:
    shared: Tensors
    private: Tensors
    losses: dict[str, float]  # each term's mean over the rows seen
    sums: Tensors = field(default_factory=dict)

    def is_finite(self) -> bool:
        # A sum is not finite if any of its terms is not, and takes one pass with no mask to allocate.
        sums = ([value.sum() for value in each.values()] for each in (self.shared, self.private, self.sums))
        return all(map(isfinite, self.losses.values())) and all(
            torch.stack(each).isfinite().all() for each in sums if each
        )


@dataclass(frozen=True)
class LocalTraining:
    """`method` is the process's one resident model, which serves its clients in turn."""

    method: Method
    feed: Feed
    optim: Optim
    epochs: int
    precision: Precision
    penalty: Penalty | None

    @cached_property
    def stepper(self) -> Stepper:
        return Stepper(self.method, self.optim, self.precision, self.feed.device)

    def steps(self, rows: Sequence[Row], seed: int) -> list[Sequence[Sequence[Draw]]]:
        """The batches of each step of a round."""
        size, rngs = self.optim.batch_size, (rng_for(seed, "batches", epoch) for epoch in range(self.epochs))
        return [step for rng in rngs for step in chunks(shuffled(rows, size, rng), self.optim.accumulation)]

    def run(
        self, broadcast: Tensors, private: Tensors, rows: Sequence[Row], context: RoundContext
    ) -> LocalResult:
        self._load(broadcast | private, context)
        losses: dict[str, float] = {}
        work = LocalWork(
            context,
            train=lambda: losses.update(self._descend(broadcast, rows, context)),
            batches=lambda: self.feed.epoch(rows, self.optim.batch_size, rng_for(context.seed, "pass")),
        )
        with torch_seeded(context.seed, "dropout"):
            sent = self.method.client_update(work)
        if not isinstance(sent, dict) or not all(isinstance(value, Tensor) for value in sent.values()):
            raise UserError("`client_update` must return a dict of the tensors to send.")
        shared: Tensors = {}
        sums: Tensors = {}
        kept = read_from(self.method, private.keys() - sent.keys())
        for name, value in sent.items():
            group = kept if name in private else shared if name in broadcast else sums
            group[name] = value.detach().to("cpu" if group is kept else self.feed.device, copy=True)
        return LocalResult(shared, kept, losses, sums)

    def adapt(self, tensors: Tensors, rows: Sequence[Row], context: RoundContext) -> Tensors:
        """The model after the method has fitted it to these rows."""
        self._load(tensors, context)
        with torch_seeded(context.seed, "dropout"):
            self.method.adapt(self.feed.epoch(rows, self.optim.batch_size, rng_for(context.seed, "batches")))
        return read_from(self.method, tensors)

    def _load(self, tensors: Tensors, context: RoundContext) -> None:
        write_to(self.method, tensors)
        self.method.train()
        self.method.enter_round(context)

    def _descend(self, broadcast: Tensors, rows: Sequence[Row], context: RoundContext) -> dict[str, float]:
        self.stepper.start(context.lr)
        penalty = partial(self.penalty, self.method.trained(), broadcast) if self.penalty else dict
        totals: Tensors = defaultdict(lambda: torch.zeros((), device=self.feed.device))
        seen: Counter[str] = Counter()
        steps = self.steps(rows, context.seed)
        batches = self.feed.batches(chain.from_iterable(steps))
        for step in steps:
            size = sum(map(len, step))
            for name, loss in self.stepper.step([next(batches) for _ in step], penalty).items():
                totals[name] += loss * size
                seen[name] += size
        self.method.zero_grad()
        return {name: total.item() / seen[name] for name, total in totals.items()}
