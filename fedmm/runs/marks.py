"""Digests by which rows are known again, however their files have been named, saved or labelled since.

A row is known by whatever is its own: an image, a text that no other row has, or enough fields. One that has
nothing of its own, such as an age and a sex alone, is known only if the rest of its table is too.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fedmm.data.copies import field_keys, without_placeholders
from fedmm.data.images.checking import likeness_of, look_of
from fedmm.data.images.likeness import LIKENESS_BYTES, copies_among
from fedmm.data.rows import Picture, Row
from fedmm.data.sources.declared_table import content_of
from fedmm.method import Tensors
from fedmm.utils.hashing import derive_seed

SHORTEST_NOTE = 20  # characters; a record's shorter text may well be another person's in another table
FIELD_SETS = 8  # a row is known without any one set of its fields, which may have been corrected or left out
MOST_OF_THEN, MOST_OF_NOW = 0.9, 0.98  # of the plain rows: so many must match for it to be the same table


@dataclass(frozen=True)
class Marks:
    digests: frozenset[int]  # of what is each row's own, and of its group
    likenesses: Sequence[bytes]  # of the images
    plain: frozenset[int]  # of the whole of each row that has nothing of its own, and its number among equals

    @classmethod
    def of(cls, rows: Sequence[Row], table: Sequence[Row]) -> "Marks":
        """`table` has all the rows that these are among."""
        ids, digests, likenesses, plain = {row.id for row in rows}, set[int](), set[bytes](), set[int]()
        columns = _own_pictures(table), _text_marks(table), _telling_field_marks(table), _plain_marks(table)
        for row, pictures, texts, fields, whole in zip(table, *columns, strict=True):
            if row.id in ids:
                own = [*map(_picture_mark, pictures), *texts, *fields]
                digests.update(own, [derive_seed("group", row.group)] if row.group else [])
                likenesses.update(map(likeness_of, pictures))
                plain.update([] if own else [whole])
        return cls(frozenset(digests), sorted(likenesses - {b""}), frozenset(plain))

    def same_rows(self, table: Sequence[Row]) -> set[str]:
        """The ids of the rows that were marked, or copies of them."""
        own_pictures = _own_pictures(table)
        same = {
            row.id
            for row, pictures, texts in zip(table, own_pictures, _text_marks(table), strict=True)
            if not self.digests.isdisjoint([*map(_picture_mark, pictures), *texts, *_field_marks(row)])
        }
        pictured = [(row, each) for row, own in zip(table, own_pictures, strict=True) for each in own]
        copies = copies_among([likeness_of(each) for _, each in pictured], self.likenesses)
        same |= {pictured[place][0].id for place in copies}
        if self.plain:
            equal = {
                row.id for row, mark in zip(table, _plain_marks(table), strict=True) if mark in self.plain
            }
            if len(equal) >= min(MOST_OF_THEN * len(self.plain), MOST_OF_NOW * (len(table) - len(same))):
                same |= equal
        return same

    def same_groups(self, table: Iterable[Row]) -> set[str]:
        """The ids of the rows of a group that was marked. Its name may well recur at another site."""
        return {row.id for row in table if row.group and derive_seed("group", row.group) in self.digests}

    def covered(self, table: Sequence[Row]) -> set[str]:
        return self.same_rows(table) | self.same_groups(table)

    def as_tensors(self) -> Tensors:
        likenesses = np.frombuffer(b"".join(self.likenesses), np.uint8).reshape(-1, LIKENESS_BYTES)
        digests, plain = (torch.tensor(sorted(own), dtype=torch.int64) for own in (self.digests, self.plain))
        return {"marks": digests, "likenesses": torch.from_numpy(likenesses.copy()), "plain": plain}

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "Marks":
        likenesses = [own.tobytes() for own in tensors["likenesses"].numpy()]
        return cls(frozenset(tensors["marks"].tolist()), likenesses, frozenset(tensors["plain"].tolist()))


def _own_pictures(table: Sequence[Row]) -> list[list[Picture]]:
    """Each row's, but for placeholders."""
    looks = without_placeholders([{*map(look_of, row.pictures)} for row in table])
    return [
        [each for each in row.pictures if look_of(each) in own] for row, own in zip(table, looks, strict=True)
    ]


def _picture_mark(picture: Picture) -> int:
    return derive_seed("image", look_of(picture))


def _text_marks(table: Sequence[Row]) -> list[list[int]]:
    """Of the cells that only one row has. A pair with no image is nothing but its texts, so those count."""
    cells = [[own for own in row.values.values() if own and isinstance(own, tuple)] for row in table]
    counts, marks = Counter(cell for own in cells for cell in set(own)), []
    for row, own in zip(table, cells, strict=True):
        shortest = SHORTEST_NOTE if row.is_record else 0
        marks.append(
            [derive_seed("own", each) for each in own if counts[each] == 1 and len("".join(each)) >= shortest]
        )
        if not row.is_record and not row.image:
            marks[-1].append(derive_seed("texts", row.texts))
    return marks


def _sets_of_fields(row: Row) -> list[list[str]]:
    """Those that are left out in turn. The first is empty."""
    names = sorted(name for name, kind in row.inputs.items() if kind == "field")
    return [[], *(names[start::FIELD_SETS] for start in range(min(len(names), FIELD_SETS)))] if names else []


def _field_marks(row: Row) -> list[int]:
    cells = {name: own for name, own in row.values.items() if isinstance(own, str)}
    kept = ({name: own for name, own in cells.items() if name not in out} for out in _sets_of_fields(row))
    return [derive_seed("fields", own) for own in kept]


def _telling_field_marks(table: Sequence[Row]) -> list[list[int]]:
    """Those of each row's `_field_marks` that are unlikely to be another person's."""
    keys = [field_keys(table, left_out) for left_out in _sets_of_fields(table[0])] if table else []
    return [
        [mark for mark, own in zip(_field_marks(row), keys, strict=True) if own[place]]
        for place, row in enumerate(table)
    ]


def _plain_marks(table: Sequence[Row]) -> Iterator[int]:
    seen = Counter[object]()
    for content in map(content_of, table):
        seen[content] += 1
        yield derive_seed("plain", content, seen[content])
