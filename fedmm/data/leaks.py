"""What would make a test score look better than the model is."""

import re
from collections.abc import Callable, Iterable

from fedmm.data.rows import Row
from fedmm.data.splits import Splits
from fedmm.utils.console import progress
from fedmm.utils.errors import first_few


def warnings_about(splits: Splits) -> list[str]:
    with progress("Comparing pictures", len(splits.train) + len(splits.test), "row", keep=False) as bar:

        def digests(row: Row) -> list[str]:
            bar.update()
            return [row.image.digest] if row.image else []

        repeats = {
            "picture": _repeats(splits, digests),
            "text": _repeats(splits, lambda row: map(_words, row.texts)),
        }
    lines = [
        f"Warning: {len(ids):,} test row(s) have the same {what} as a training row: {first_few(ids)}."
        for what, ids in repeats.items()
        if ids
    ]
    names = [_words(name) for name in splits.class_names]
    if untrained := sorted({row.label for row in splits.test} - {row.label for row in splits.train}):
        listed = first_few(splits.class_names[label] for label in untrained)
        lines.append(f"{len(untrained):,} class(es) have test rows but no training row: {listed}.")
    rows = (*splits.train, *splits.validation, *splits.test)
    if named := [names[row.label] in _words(text) for row in rows for text in row.texts]:
        lines.append(f"{sum(named) / len(named):.1%} of the texts contain their own label.")
    return lines


def _repeats(splits: Splits, keys: Callable[[Row], Iterable[str]]) -> list[str]:
    trained = {key for row in splits.train for key in keys(row)}
    return [row.id for row in splits.test if not trained.isdisjoint(keys(row))]


def _words(text: str) -> str:
    """With a space on each side, so that `in` finds whole words."""
    words = " ".join(re.findall(r"[^\W_]+", text.casefold()))
    return f" {words or text} "
