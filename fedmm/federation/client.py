"""A client's round: a function of the broadcast tensors, its own rows and private tensors, and a seed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from fedmm.data.rows import Row
from fedmm.encoders.feed import Feed
from fedmm.federation.optim import Optim, Precision, Stepper
from fedmm.federation.state import read_from, write_to
from fedmm.hashing import rng_for, torch_seeded
from fedmm.method import Method, Tensors


@dataclass(frozen=True)
class LocalResult:
    shared: Tensors
    private: Tensors
    losses: dict[str, float]  # each term's mean over the rows seen

    def is_finite(self) -> bool:
        # A sum is not finite if any of its terms is not, and takes one pass with no mask to allocate.
        sums = [value.sum().cpu() for value in (self.shared | self.private).values()]
        return bool(torch.tensor([*sums, *self.losses.values()]).isfinite().all())


@dataclass(frozen=True)
class LocalTraining:
    """What all clients have in common. `method` is the process's one resident model."""

    method: Method
    feed: Feed
    optim: Optim
    epochs: int
    precision: Precision

    def run(
        self, broadcast: Tensors, private: Tensors, rows: Sequence[Row], lr: float, seed: int
    ) -> LocalResult:
        write_to(self.method, broadcast | private)
        self.method.train()
        stepper = Stepper(self.method, self.optim, lr, self.precision, self.feed.device)
        totals: Tensors = defaultdict(lambda: torch.zeros((), device=self.feed.device))
        with torch_seeded(seed, "dropout"):
            for epoch in range(self.epochs):
                for batch in self.feed.epoch(rows, self.optim.batch_size, rng_for(seed, "batches", epoch)):
                    for name, loss in stepper.step(batch).items():
                        totals[name] += loss * len(batch.labels)
        losses = {name: total.item() / (len(rows) * self.epochs) for name, total in totals.items()}
        return LocalResult(*read_from(self.method), losses)
