"""Dealing the training rows out to clients."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from fedmm.errors import UserError
from fedmm.hashing import rng_for
from fedmm.options import Part

Indices = NDArray[np.int64]

MAX_DRAWS = 100
# Bounds draws x classes x clients, so that a hopeless request is refused within seconds at any size.
MAX_WORK = 10_000_000


class Partition(Part, ABC):
    def split(self, labels: Indices, clients: int, seed: int) -> list[Indices]:
        """Each client's row numbers: disjoint, none empty, and together all of them."""
        if clients > len(labels):
            raise UserError(
                f"{len(labels)} training rows cannot be shared among {clients} clients. "
                "Lower federation.clients, or use more rows."
            )
        return [np.sort(share) for share in self.deal(labels, clients, rng_for(seed, "partition"))]

    @abstractmethod
    def deal(self, labels: Indices, clients: int, rng: np.random.Generator) -> list[Indices]: ...


class Iid(Partition):
    def deal(self, labels: Indices, clients: int, rng: np.random.Generator) -> list[Indices]:
        return np.array_split(rng.permutation(len(labels)), clients)


class Shards(Partition):
    class Options(Partition.Options):
        shards: PositiveInt | None = Field(None, description="If unset, one a class, or a client if more.")

    options: Options

    def deal(self, labels: Indices, clients: int, rng: np.random.Generator) -> list[Indices]:
        count = self.options.shards or max(len(np.unique(labels)), clients)
        if not clients <= count <= len(labels):
            raise UserError(
                f"partition.shards is {count}. Set it between the number of clients ({clients}) "
                f"and the number of training rows ({len(labels)})."
            )
        shards = np.array_split(_grouped_by_label(labels, rng), count)
        hands = np.array_split(rng.permutation(count), clients)
        return [np.concatenate([shards[shard] for shard in hand]) for hand in hands]


class Dirichlet(Partition):
    """FLIP's rule: each class is cut in Dirichlet shares among the clients still below the mean size."""

    class Options(Partition.Options):
        alpha: float = Field(0.1, gt=0, le=1e6)
        min_rows: PositiveInt = Field(5, description="Draw again until every client has this many.")

    options: Options

    def deal(self, labels: Indices, clients: int, rng: np.random.Generator) -> list[Indices]:
        least, class_sizes = self.options.min_rows, np.unique(labels, return_counts=True)[1]
        if least * clients > len(labels):
            raise UserError(
                f"{len(labels)} training rows cannot give each of {clients} clients {least}. "
                "Lower federation.clients or partition.min_rows, or use more rows."
            )
        draws = int(np.clip(MAX_WORK // (len(class_sizes) * max(clients, 300)), 1, MAX_DRAWS))
        for _ in range(draws):
            owners, sizes = self._draw(class_sizes, clients, rng)
            if sizes.min() >= least:
                by_owner = _grouped_by_label(labels, rng)[np.argsort(owners, kind="stable")]
                return np.split(by_owner, np.cumsum(sizes)[:-1])
        raise UserError(
            f"None of {draws} Dirichlet draws at alpha {self.options.alpha} gave each of {clients} clients "
            f"at least {least} of the {len(labels)} training rows. Raise partition.alpha, lower "
            "federation.clients or partition.min_rows, or set partition.name=shards."
        )

    def _draw(self, class_sizes: Indices, clients: int, rng: np.random.Generator) -> tuple[Indices, Indices]:
        """The owner of each row in label order, and each client's size."""
        sizes, owners, mean = np.zeros(clients, np.int64), [], class_sizes.sum() / clients
        for class_size in class_sizes:
            # The same law as zeroing full clients' shares and renormalising, without its 0/0 at small alpha.
            takers = np.flatnonzero(sizes < mean)
            shares = rng.dirichlet(np.full(len(takers), self.options.alpha))
            cuts = np.floor(np.cumsum(shares)[:-1] * class_size).astype(np.int64)
            counts = np.diff(cuts, prepend=0, append=class_size)
            sizes[takers] += counts
            owners.append(np.repeat(takers, counts))
        return np.concatenate(owners), sizes


def _grouped_by_label(labels: Indices, rng: np.random.Generator) -> Indices:
    """Row numbers sorted by label, in random order within each."""
    return np.lexsort((rng.permutation(len(labels)), labels))
