"""Rows that belong together, because they are of one group or are copies of each other."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from fedmm.data.copies import (
    FEW,
    Keys,
    field_keys,
    picture_keys,
    text_keys,
    without_placeholders,
    without_stock_phrases,
)
from fedmm.data.images.checking import look_of
from fedmm.data.rows import Row
from fedmm.utils.links import components

Unit = Sequence[Row]  # rows that stay together
LARGEST_SHARE = 0.25  # of the rows, that texts may chain into one unit


def units_of(rows: Sequence[Row]) -> list[Unit]:
    """Rows are linked by a group or by a picture's very pixels, also through other rows."""
    return _units(rows, _linked(_groups(rows), [{*map(look_of, row.pictures)} for row in rows]))


def units_with_copies(rows: Sequence[Row], by_texts: bool = True) -> list[Unit]:
    """Rows are linked by a group, a picture that was saved again, or equal texts or fields, if not stock."""
    texts = text_keys(rows) if by_texts else [set() for _ in rows]
    return _units(rows, _related(rows, picture_keys(rows), texts))


def copies_of(trained: Sequence[Row], among: Sequence[Row]) -> set[str]:
    """The ids of the rows `among` those given that belong with a row that is `trained` on."""
    ids = {row.id for row in trained}
    units = units_with_copies([*trained, *among]) if trained and among else []
    return {row.id for unit in units if any(row.id in ids for row in unit) for row in unit} - ids


def with_copies_marked(rows: Sequence[Row]) -> list[Row]:
    """Each gets its `unit` if others belong with it, and its `original` if they repeat all of it."""
    pictures, texts = picture_keys(rows), text_keys(rows)
    numbers = _related(rows, pictures, texts)
    sizes, marked = Counter(numbers), []
    first_of_unit: dict[int, str] = {}
    first_with: dict[Hashable, str] = {}
    for row, number, own_pictures, own_texts in zip(rows, numbers, pictures, texts, strict=True):
        if sizes[number] > 1:
            fields = [(name, value) for name, value in row.values.items() if isinstance(value, str)]
            content = (number, frozenset(own_pictures), frozenset(own_texts), frozenset(fields))
            original = first_with.setdefault(content, row.id)
            row = replace(row, unit=first_of_unit.setdefault(number, row.id), original=original)
        marked.append(row)
    return marked


def without_repeats(rows: Sequence[Row]) -> list[Row]:
    """Of those with the same `original`, labels and gaps, only the first."""
    first: dict[Hashable, Row] = {}
    for place, row in enumerate(rows):
        first.setdefault((row.original, row.all_labels, *row.gaps()) if row.original else place, row)
    return list(first.values())


def _related(rows: Sequence[Row], pictures: Keys, texts: Keys) -> list[int]:
    """A few columns of recurring texts can chain most rows together. Texts then count only as a whole."""
    firm = _groups(rows), without_placeholders(pictures), field_keys(rows)
    plain = _linked(*firm)
    most = max(FEW, LARGEST_SHARE * len(rows), 2 * _largest(plain))
    whole: Keys = [{" ".join(sorted(map(str, own)))} if own else set() for own in texts]
    for keys in (texts, whole):
        numbers = _linked(*firm, without_stock_phrases(keys))
        if _largest(numbers) <= most:
            return numbers
    return plain


def _largest(numbers: Sequence[int]) -> int:
    return max(Counter(numbers).values(), default=0)


def _groups(rows: Sequence[Row]) -> Keys:
    return [{row.group} if row.group else set() for row in rows]


def _linked(*kinds: Keys) -> list[int]:
    """For each row, the number of its unit."""
    pairs = []
    for keys in kinds:
        first_with: dict[Hashable, int] = {}
        pairs += [(place, first_with.setdefault(key, place)) for place, own in enumerate(keys) for key in own]
    return list(components(len(kinds[0]), [pair for pair in pairs if pair[0] != pair[1]]).tolist())


def _units(rows: Sequence[Row], numbers: Sequence[int]) -> list[Unit]:
    units = defaultdict(list)
    for number, row in zip(numbers, rows, strict=True):
        units[number].append(row)
    return [sorted(unit, key=lambda row: row.id) for unit in units.values()]
