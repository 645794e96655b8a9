"""The rows of an experiment, by who holds them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from fedmm.data.gaps import Missing, choose_lacking, open_class_gaps, open_client_gaps, open_test_gaps
from fedmm.data.partitions import Partition
from fedmm.data.rows import Row
from fedmm.data.splits import Splits
from fedmm.data.units import with_copies_marked
from fedmm.utils.hashing import digest


@dataclass(frozen=True)
class FederatedData:
    class_names: list[str]
    clients: list[list[Row]]
    validation: list[Row]
    test: list[Row]
    sites: list[str] | None = None  # the clients' names, if they are real sites

    @property
    def train(self) -> list[Row]:
        return [row for rows in self.clients for row in rows]

    def label_of(self, row: Row, separator: str = " and ") -> str:
        return separator.join(self.class_names[label] for label in row.all_labels) or "none"

    def label_counts(self) -> list[list[tuple[int, int]]]:
        return [
            sorted(Counter(label for row in rows for label in row.all_labels).items())
            for rows in self.clients
        ]

    def located_rows(self) -> Iterator[tuple[str, int | None, Row]]:
        """Every row, with its split and its client."""
        for client, rows in enumerate(self.clients):
            yield from (("train", client, row) for row in rows)
        yield from (("validation", None, row) for row in self.validation)
        yield from (("test", None, row) for row in self.test)


def distribute(
    splits: Splits, missing: Missing, partition: Partition, clients: int, seed: int
) -> FederatedData:
    shots = splits.shots_per_client
    shares = (partition.class_by_class() if shots else partition).assign(splits.train, clients, seed)
    if shots:
        held = Counter(splits.train[number].label for number in shares[-1])
        assert set(held.values()) == {shots}, "load_splits was given another number of clients"
    lacking = choose_lacking(splits.class_names, missing, seed)
    held_rows = [[splits.train[number] for number in share] for share in shares]
    if splits.knows_copies:  # as a real site would, from its own rows alone
        held_rows = [with_copies_marked(rows) for rows in held_rows]
    held_rows = [open_class_gaps(rows, lacking) for rows in held_rows]
    return FederatedData(
        splits.class_names,
        clients=open_client_gaps(held_rows, missing, seed),
        # Sites draw their validation rows from what they hold, so those lack the same.
        validation=open_test_gaps(open_class_gaps(splits.validation, lacking), missing, seed),
        test=open_test_gaps(splits.test, missing, seed),
        sites=[str(splits.train[share[0]].site) for share in shares] if partition.by_site else None,
    )


def fingerprints(splits: Splits, data: FederatedData) -> dict[str, str]:
    """Two runs with equal fingerprints saw the same rows, on the same clients, with the same gaps."""
    parts = (splits.train, splits.validation, splits.test)
    return {
        "split": digest(splits.class_names, [[row.fingerprint for row in rows] for rows in parts]),
        "partition": digest([[row.id for row in rows] for rows in data.clients]),
        "gaps": digest({row.id: ",".join(row.gaps()) for *_, row in data.located_rows() if row.gaps()}),
    }
