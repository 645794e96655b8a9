"""From a dataset's table to its training, validation and test rows."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fedmm.data.rows import Row
from fedmm.data.source import Source, rows_of
from fedmm.errors import UserError, first_few
from fedmm.hashing import derive_seed

DEFAULT_TEST_FRACTION = 0.2


@dataclass(frozen=True)
class Splits:
    class_names: list[str]
    train: list[Row]
    validation: list[Row]
    test: list[Row]


def load_splits(source: Source, seed: int) -> Splits:
    options, table = source.options, source.load()
    class_names = table.features["label"].names
    if (options.classes or 0) > len(class_names):
        raise UserError(
            f"data.classes is {options.classes}, but the dataset has {len(class_names)}. Lower it."
        )
    class_names = class_names[: options.classes]

    # Gaps, fills and random draws all go by id, so twins would get each other's.
    if twins := [row_id for row_id, count in Counter(table["id"][:]).items() if count > 1]:
        raise UserError(f"Several rows are named {first_few(twins)}. Give every picture its own file name.")

    listed: dict[str | None, list[Row]] = defaultdict(list)
    for row, split in zip(rows_of(table), table["split"][:], strict=True):
        if row.label < len(class_names):
            listed[split].append(row)
    train, validation, test = listed["train"], listed["validation"], listed["test"]
    if listed[None]:
        share = source.fedmvp_test_share if options.split == "fedmvp" else options.test_fraction
        train, test = hold_out(listed[None], share or DEFAULT_TEST_FRACTION, seed, "test")
    if options.val_fraction:
        train, taken = hold_out(train, options.val_fraction, seed, "validation")
        validation = validation + taken
        if not taken:
            raise UserError(f"data.val_fraction takes no row from {len(train)} training rows. Raise it.")
    if options.shots:
        train = _keep_shots(train, options.shots, class_names, seed)
    if not train or not test:
        raise UserError(
            f"The split leaves {len(train)} training and {len(test)} test rows. "
            "Choose another data.split or data.test_fraction, or more classes."
        )
    return Splits(class_names, train, validation, test)


def hold_out(rows: Sequence[Row], share: float, seed: int, purpose: str) -> tuple[list[Row], list[Row]]:
    """Split off a share of each class, rounded so that the total is exact. A class keeps at least one row."""
    claims = [
        ((place + 0.5) / len(members), derive_seed(seed, purpose, "tie", row.id), row.id)
        for members in _shuffled_by_label(rows, seed, purpose).values()
        for place, row in enumerate(members[1:])
    ]
    held = {row_id for *_, row_id in sorted(claims)[: round(share * len(rows))]}
    return [row for row in rows if row.id not in held], [row for row in rows if row.id in held]


def _keep_shots(rows: Sequence[Row], shots: int, class_names: Sequence[str], seed: int) -> list[Row]:
    by_label = _shuffled_by_label(rows, seed, "shots")
    counts = {name: len(by_label[label]) for label, name in enumerate(class_names)}
    if short := [f"{name} ({count})" for name, count in counts.items() if count < shots]:
        raise UserError(
            f"data.shots is {shots}, but some classes have fewer training rows: {first_few(short)}. "
            f"Lower it to {min(counts.values())}, or leave it out."
        )
    kept = {row.id for members in by_label.values() for row in members[:shots]}
    return [row for row in rows if row.id in kept]


def _shuffled_by_label(rows: Sequence[Row], seed: int, purpose: str) -> dict[int, list[Row]]:
    by_label = defaultdict(list)
    for row in sorted(rows, key=lambda row: derive_seed(seed, purpose, row.id)):
        by_label[row.label].append(row)
    return by_label
