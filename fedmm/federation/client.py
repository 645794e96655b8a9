"""A client's round: a function of the broadcast tensors, its own rows and private tensors, and a seed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from math import isfinite

import torch
from torch import Tensor

from fedmm.data.rows import Row
from fedmm.encoders.feed import Draw, Feed, shuffled
from fedmm.federation.optim import Optim, Precision, Stepper
from fedmm.federation.state import read_from, write_to
from fedmm.method import Losses, Method, Tensors
from fedmm.utils.batching import chunks
from fedmm.utils.hashing import rng_for, torch_seeded


@dataclass(frozen=True)
class Assignment:
    """A client's own part of its round's arguments."""

    private: Tensors
    rows: Sequence[Row]
    seed: int


@dataclass(frozen=True)
class LocalResult:
    shared: Tensors
    private: Tensors
    losses: dict[str, float]  # each term's mean over the rows seen

    def is_finite(self) -> bool:
        # A sum is not finite if any of its terms is not, and takes one pass with no mask to allocate.
        sums = ([value.sum() for value in tensors.values()] for tensors in (self.shared, self.private))
        return all(map(isfinite, self.losses.values())) and all(
            torch.stack(each).isfinite().all() for each in sums if each
        )


@dataclass(frozen=True)
class LocalTraining:
    """What all clients have in common. `method` is the process's one resident model."""

    method: Method
    feed: Feed
    optim: Optim
    epochs: int
    precision: Precision
    regularise: Callable[[Mapping[str, Tensor], Tensors], Losses]  # the aggregator's

    @cached_property
    def stepper(self) -> Stepper:
        return Stepper(self.method, self.optim, self.precision, self.feed.device)

    def steps(self, rows: Sequence[Row], seed: int) -> list[Sequence[Sequence[Draw]]]:
        """The batches of each step of a round."""
        size, rngs = self.optim.batch_size, (rng_for(seed, "batches", epoch) for epoch in range(self.epochs))
        return [step for rng in rngs for step in chunks(shuffled(rows, size, rng), self.optim.accumulation)]

    def run(
        self, broadcast: Tensors, private: Tensors, rows: Sequence[Row], lr: float, seed: int
    ) -> LocalResult:
        write_to(self.method, broadcast | private)
        self.method.train()
        self.method.begin_client()
        self.method.meet_client(sorted({row.label for row in rows}))
        self.stepper.start(lr)
        regularise = partial(self.regularise, self.method.trained(), broadcast)
        totals: Tensors = defaultdict(lambda: torch.zeros((), device=self.feed.device))
        seen: Counter[str] = Counter()
        steps = self.steps(rows, seed)
        batches = self.feed.batches(chain.from_iterable(steps))
        with torch_seeded(seed, "dropout"):
            for step in steps:
                size = sum(map(len, step))
                for name, loss in self.stepper.step([next(batches) for _ in step], regularise).items():
                    totals[name] += loss * size
                    seen[name] += size
        self.method.zero_grad()
        losses = {name: total.item() / seen[name] for name, total in totals.items()}
        shared = read_from(self.method, broadcast, self.feed.device)
        return LocalResult(shared, read_from(self.method, private), losses)

    def adapt(self, tensors: Tensors, rows: Sequence[Row], seed: int) -> Tensors:
        """The model after the method has fitted it to these rows."""
        write_to(self.method, tensors)
        self.method.train()
        with torch_seeded(seed, "dropout"):
            self.method.adapt(self.feed.epoch(rows, self.optim.batch_size, rng_for(seed, "batches")))
        return read_from(self.method, tensors)
