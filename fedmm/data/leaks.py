"""What would make a score mean less than it seems to."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from fedmm.data.copies import (
    Keys,
    field_keys,
    letters_of,
    picture_keys,
    text_keys,
    without_placeholders,
    without_stock_phrases,
)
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
    rows = [*train, *(row for own in held_out.values() for row in own)]
    pictures = picture_keys(rows)
    groups: Keys = [{row.group} if row.group else set() for row in rows]
    texts: Keys = [{*map(letters_of, row.all_texts)} for row in rows]
    # A row must share all that it has of a kind, or something telling: not one plain caption of its ten.
    kinds = {
        "picture": (pictures, without_placeholders(pictures)),
        "group": (groups, groups),
        "text": (texts, without_stock_phrases(text_keys(rows))),
        "fields": (field_keys(rows),) * 2,
    }
    for what, (every, telling) in kinds.items():
        trained, told = (set().union(*keys[: len(train)]) for keys in (every, telling))
        start = len(train)
        for split, own in held_out.items():
            ids = [
                row.id
                for place, row in enumerate(own, start)
                if (every[place] and every[place] <= trained and not row.is_record) or telling[place] & told
            ]
            start += len(own)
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
