"""What would make a score mean less than it seems to."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from fedmm.data.images.checking import look_of
from fedmm.data.rows import Row
from fedmm.data.splits import Splits
from fedmm.utils.errors import first_few

WORD = re.compile(r"[^\W_]+")


@dataclass(frozen=True)
class Note:
    """A finding about the data. Its `text` names no row, so it may be stored and handed on."""

    text: str
    rows: Sequence[str] = ()  # the ids of those that it is about

    @property
    def with_rows(self) -> str:
        return f"{self.text.removesuffix('.')}: {first_few(self.rows)}." if self.rows else self.text


def overlaps(
    train: Sequence[Row], held_out: Mapping[str, Sequence[Row]], seen_in: str = "training"
) -> Iterator[Note]:
    shared: dict[str, Callable[[Row], Iterable[str]]] = {
        "picture": lambda row: map(look_of, row.pictures),
        "group": lambda row: [row.group] if row.group else [],
        "text": lambda row: map(_words, row.all_texts),
    }
    for what, keys in shared.items():
        trained = {key for row in train for key in keys(row)}
        for split, rows in held_out.items():
            # One plain caption in common, of a row's ten, gives nothing away.
            own_keys = ((row.id, set(keys(row))) for row in rows)
            ids = [row_id for row_id, own in own_keys if own and own <= trained]
            if ids:
                yield Note(
                    f"Warning: {len(ids):,} {split} row(s) have the same {what} as a {seen_in} row.", ids
                )


def warnings_about(splits: Splits) -> list[Note]:
    words = cache(_words)
    shared = overlaps(splits.train, {"test": splits.test, "validation": splits.validation})
    lines = []
    if untrained := sorted(_labels(splits.test) - _labels(splits.train)):
        listed = first_few(splits.class_names[label] for label in untrained)
        lines.append(f"{len(untrained):,} class(es) have test rows but no training row: {listed}.")
    names, rows = [*map(words, splits.class_names)], [*splits.train, *splits.validation, *splits.test]
    named = [
        any(names[label] in words(text) for label in row.all_labels) for row in rows for text in row.all_texts
    ]
    if any(named):
        lines.append(f"{sum(named) / len(named):.1%} of the texts contain their own label.")
    return [*shared, *map(Note, [*lines, *_joined_labels(splits.class_names)])]


def _labels(rows: Sequence[Row]) -> set[int]:
    return {label for row in rows for label in row.all_labels}


def _joined_labels(names: Sequence[str]) -> Iterator[str]:
    """Names such as "a|b", whose parts are also other classes or parts of them."""
    parts = {name: [part.strip() for part in re.split(r"[|;,+/]", name)] for name in names}
    uses = Counter(part for own in parts.values() for part in set(own))
    if joined := [
        name for name, own in parts.items() if len(own) > 1 and all(uses[part] > 1 for part in own)
    ]:
        yield (
            f"Warning: {len(joined):,} label(s) look like several, such as {first_few(map(repr, joined))}. "
            "A row takes one label, so each is a class of its own, unless you set data.label_separator."
        )


def _words(text: str) -> str:
    """With a space on each side, so that `in` finds whole words."""
    return f" {' '.join(WORD.findall(text.casefold())) or text} "
