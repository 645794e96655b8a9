"""Dealing the training rows out to clients."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from fedmm.data.rows import Row
from fedmm.options import Part
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.hashing import derive_seed, rng_for

Indices = NDArray[np.int64]

MAX_DRAWS = 100
# Bounds draws x classes x clients, so that a hopeless request is refused within seconds at any size.
MAX_WORK = 10_000_000


class Partition(Part, ABC):
    by_site: ClassVar[bool] = False  # clients are the rows' own sites, in the order of their names

    def assign(self, rows: Sequence[Row], clients: int, seed: int) -> list[Indices]:
        """`split`, for a partition that may look at more than the labels."""
        return self.split(np.array([row.label for row in rows]), clients, seed)

    def class_by_class(self) -> "Partition":
        """This partition's counterpart that gives each client the same number of rows of every class."""
        raise UserError(
            "data.shots_per_client gives every client equally many rows of each class, which leaves no room "
            "for label skew. Set partition.name=iid, or domain with no alpha; or use data.shots instead."
        )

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


class EvenClasses(Partition):
    def deal(self, labels: Indices, clients: int, rng: np.random.Generator) -> list[Indices]:
        line = _grouped_by_label(labels, rng)
        return [line[client::clients] for client in range(clients)]


class Iid(Partition):
    def class_by_class(self) -> Partition:
        return EvenClasses(self.options)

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
        alpha: float = Field(0.1, gt=0, le=1e6, description="The lower, the stronger the skew.")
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


class Domain(Partition):
    """Each client holds one domain. Clients are numbered domain by domain, in the order of their names."""

    class Options(Partition.Options):
        alpha: float | None = Field(None, gt=0, le=1e6, description="Label skew within each domain.")
        min_rows: PositiveInt = Field(5, description="With alpha: draw until every client has this many.")

    options: Options

    def __init__(self, options: Any, within: Partition | None = None) -> None:
        super().__init__(options)
        self.within = within or (Dirichlet(options) if options.alpha else Iid(options))

    def class_by_class(self) -> Partition:
        return Domain(self.options, self.within.class_by_class())

    def assign(self, rows: Sequence[Row], clients: int, seed: int) -> list[Indices]:
        domains = sorted({row.domain or "" for row in rows})
        if "" in domains:
            raise UserError(
                "partition.name is domain, but this dataset has no domains. Choose another partition, or set "
                "data.name to domainnet, office_home, office31 or domains."
            )
        if clients % len(domains):
            raise UserError(
                f"{clients} clients cannot be shared equally among {len(domains)} domains "
                f"({', '.join(domains)}). Set federation.clients to a multiple of {len(domains)}."
            )
        shares = []
        for domain in domains:
            members = np.flatnonzero([row.domain == domain for row in rows])
            labels = np.array([rows[number].label for number in members.tolist()])
            try:
                dealt = self.split(labels, clients // len(domains), derive_seed(seed, domain))
            except UserError as error:
                raise UserError(f"In the domain {domain}: {error}") from error
            shares += [members[share] for share in dealt]
        return shares

    def deal(self, labels: Indices, clients: int, rng: np.random.Generator) -> list[Indices]:
        return self.within.deal(labels, clients, rng)


class Column(Iid):
    """There are as many clients as sites, whatever `federation.clients` says."""

    by_site = True
    class_by_class = Partition.class_by_class

    def assign(self, rows: Sequence[Row], clients: int, seed: int) -> list[Indices]:
        if homeless := [row.id for row in rows if row.site is None]:
            raise UserError(
                f"partition.name is column, but training rows have no site: {first_few(homeless)}. Only a "
                "table, a hub dataset and CrisisMMD have sites: set data.columns.client or another partition."
            )
        by_site = defaultdict(list)
        for number, row in enumerate(rows):
            by_site[str(row.site)].append(number)
        return [np.array(by_site[site]) for site in sorted(by_site)]


def _grouped_by_label(labels: Indices, rng: np.random.Generator) -> Indices:
    """Row numbers sorted by label, in random order within each."""
    return np.lexsort((rng.permutation(len(labels)), labels))
