"""Digests by which rows are known again, however their files have been named, saved or labelled since."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fedmm.data.images.checking import likeness_of
from fedmm.data.images.likeness import LIKENESS_BYTES, copies_among
from fedmm.data.rows import Row, pictures_of
from fedmm.data.sources.declared_table import content_of
from fedmm.method import Tensors
from fedmm.utils.hashing import derive_seed


@dataclass(frozen=True)
class Marks:
    digests: frozenset[int]  # of each row's image or texts, and of its group
    likenesses: Sequence[bytes]  # of the images

    @classmethod
    def of(cls, rows: Sequence[Row], table: Sequence[Row]) -> "Marks":
        """`table` has all the rows that these are among."""
        telling = _telling_texts(table)
        digests = {mark for row in rows for mark in _own_marks(row, telling)}
        digests |= {derive_seed("group", row.group) for row in rows if row.group}
        return cls(frozenset(digests), sorted({likeness_of(each) for each in pictures_of(rows)} - {b""}))

    def same_rows(self, table: Sequence[Row]) -> set[str]:
        """The ids of the rows that were marked, or copies of them."""
        telling, pictured = _telling_texts(table), [(row, each) for row in table for each in row.pictures]
        copies = copies_among([likeness_of(each) for _, each in pictured], self.likenesses)
        marked = {row.id for row in table if not self.digests.isdisjoint(_own_marks(row, telling))}
        return marked | {pictured[place][0].id for place in copies}

    def same_groups(self, table: Iterable[Row]) -> set[str]:
        """The ids of the rows of a group that was marked. Its name may well recur at another site."""
        return {row.id for row in table if row.group and derive_seed("group", row.group) in self.digests}

    def covered(self, table: Sequence[Row]) -> set[str]:
        return self.same_rows(table) | self.same_groups(table)

    def as_tensors(self) -> Tensors:
        likenesses = np.frombuffer(b"".join(self.likenesses), np.uint8).reshape(-1, LIKENESS_BYTES)
        digests = torch.tensor(sorted(self.digests), dtype=torch.int64)
        return {"marks": digests, "likenesses": torch.from_numpy(likenesses.copy())}

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "Marks":
        return cls(
            frozenset(tensors["marks"].tolist()), [own.tobytes() for own in tensors["likenesses"].numpy()]
        )


def content_mark(row: Row) -> int:
    return derive_seed("content", content_of(row))


def _own_marks(row: Row, telling: set[tuple[str, ...]]) -> list[int]:
    """By its texts, a row is known even after it has gained, lost or changed its image."""
    return [
        content_mark(row),
        *([derive_seed("own texts", row.all_texts)] if row.all_texts in telling else []),
    ]


def _telling_texts(table: Iterable[Row]) -> set[tuple[str, ...]]:
    """Those that only one row has. A stock phrase stands for no row."""
    return {texts for texts, count in Counter(row.all_texts for row in table).items() if texts and count == 1}
