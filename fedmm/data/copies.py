"""What rows have in common: equal texts or fields, and copies of pictures. Some of it tells nothing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Sequence
from math import prod
from statistics import median_low

from fedmm.data.images.checking import likeness_of, look_of
from fedmm.data.images.likeness import copy_numbers
from fedmm.data.rows import Row, pictures_of

Keys = list[set[Hashable]]  # for each row; copies have the same key

# Up to FEW rows with one picture or text are copies. Beyond MANY, it may be stock even in a large table.
FEW, MANY = 10, 50
PHRASE, PASSAGE = 30, 120  # in letters: "no acute findings" is shorter than one, and a caption than the other
BY_CHANCE = 0.05  # other rows that may be expected to have all of a row's fields, if those are to tell it
BETWEEN_DIGITS = re.compile(r"(?<=\d)[\s.,:/-]+(?=\d)")


class _Letters(dict[int, int | None]):
    """For `str.translate`: it drops punctuation, spaces and invisible characters, in any script."""

    def __missing__(self, code: int) -> int | None:
        self[code] = None if unicodedata.category(chr(code))[0] in "PZC" else code
        return self[code]


_LETTERS = _Letters()


def letters_of(text: str) -> str:
    """The same whatever the case, spacing and punctuation, except that 1.5 is not 15."""
    plain = BETWEEN_DIGITS.sub("|", unicodedata.normalize("NFKC", text).casefold())
    return plain.translate(_LETTERS) or text


def picture_keys(rows: Sequence[Row]) -> Keys:
    likenesses = {look_of(each): likeness_of(each) for each in pictures_of(rows)}
    numbers = copy_numbers([*likenesses.values()])
    number_of = dict(zip(likenesses, numbers, strict=True))
    return [{number_of[look_of(each)] for each in row.pictures} for row in rows]


def text_keys(rows: Sequence[Row]) -> Keys:
    """A cell's texts count as one, since one caption in common, of ten, makes no copy. A passage does."""
    keys: Keys = []
    for row in rows:
        cells = [{*map(letters_of, own)} for own in row.values.values() if own and isinstance(own, tuple)]
        passages = [text for cell in cells for text in cell if len(text) >= PASSAGE]
        keys.append({*(" ".join(sorted(cell)) for cell in cells), *passages})
    return keys


def field_keys(rows: Sequence[Row], left_out: Container[str] = ()) -> Keys:
    """A row's fields as one key, if two people are unlikely to have them all in common."""
    names = (
        [name for name, kind in rows[0].inputs.items() if kind == "field" and name not in left_out]
        if rows
        else []
    )
    if not names:
        return [set() for _ in rows]
    cells = [tuple(str(row.values.get(name, "")).casefold() for name in names) for row in rows]
    distinct = set(cells)
    shares = [Counter(column) for column in zip(*distinct, strict=True)]
    return [
        {own}
        if len(distinct)
        * prod(counts[cell] / len(distinct) for counts, cell in zip(shares, own, strict=True))
        < BY_CHANCE
        else set()
        for own in cells
    ]


def without_placeholders(pictures: Keys) -> Keys:
    """A placeholder is in far more rows than the other pictures are, which may each have many captions."""
    counts, usual = _counted(pictures)
    most = max(FEW, min(len(pictures) / 2, max(3 * usual, min(len(pictures) / 20, MANY))))
    return _without(pictures, (key for key, count in counts.items() if count > most))


def without_stock_phrases(texts: Keys) -> Keys:
    """A stock text is in a tenth of the rows, or in many; and a short one need only be in more than a few."""
    counts, usual = _counted(texts)

    def most(text: Hashable) -> float:
        return min(max(FEW / 2, len(texts) / 10), FEW if len(str(text)) < PHRASE else max(MANY, 3 * usual))

    return _without(texts, (key for key, count in counts.items() if count > most(key)))


def _counted(keys: Keys) -> tuple[Counter[Hashable], int]:
    """How many rows have each key, and how many have a usual one."""
    counts = Counter(key for own in keys for key in own)
    return counts, median_low(counts.values() or [0])


def _without(keys: Keys, dropped: Iterable[Hashable]) -> Keys:
    stock = set(dropped)
    return [own - stock for own in keys] if stock else keys
