"""A site's ledger: every release of its rows, with what it cost and which rows were in it.

It is what makes a stated epsilon hold from one month or plan to the next, so it lies outside the cache.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from filelock import BaseFileLock, FileLock
from platformdirs import user_state_path
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from fedmm.data.images.checking import look_of
from fedmm.data.rows import Row
from fedmm.method import Tensors
from fedmm.method.tensors import prefixed, under
from fedmm.utils.errors import Damaged
from fedmm.utils.hashing import derive_seed
from fedmm.utils.permissions import OWNER_ONLY, make_folder
from fedmm.utils.storage import read_tensors, write_tensors


class Entry(BaseModel):
    """What the ledger says of one release.

    Attributes:
        id: Random. A file names the releases that it is made of.
        site: Whose it is. A machine may act for several sites, each with its own table.
        date: The day on which it was made.
        terms: The plan's, as far as they decide what is summed and how it is protected.
        classes: In the order of the sums' lines.
        rows: How many it was made of.
        cost: See `Guarantee`. None if it had no noise.
        edition: The plan's `privacy.edition`.
        content: A digest of its rows with their labels.
        federations: The ids of those over a network that it was sent to.
    """

    id: str
    site: str
    date: str
    terms: dict[str, Any]
    classes: list[str]
    rows: int
    cost: float | None
    edition: int = 1
    content: str = ""
    federations: list[str] = []


@dataclass(frozen=True)
class Release:
    entry: Entry
    marks: frozenset[int]  # see `marks_of`
    sums: Tensors = field(default_factory=dict)  # as they were sent, if they may be needed again

    def covers(self, row: Row) -> bool:
        """Whether this row was in it, however it has been labelled since, or a row of the same group."""
        return not self.marks.isdisjoint(_sought_marks(row))

    def count_own(self, rows: Iterable[Row]) -> int:
        """How many of these very rows were in it. A group's name alone may well recur at another site."""
        return sum(_content_mark(row) in self.marks for row in rows)


def marks_of(rows: Iterable[Row]) -> frozenset[int]:
    """Digests by which these rows are known again: of each one's image, texts and group."""
    marks = set()
    for row in rows:
        marks.add(_content_mark(row))
        if row.image and row.texts:
            marks.add(derive_seed("texts beside an image", row.texts))
        if row.group:
            marks.add(derive_seed("group", row.group))
    return frozenset(marks)


def _content_mark(row: Row) -> int:
    return derive_seed("image", look_of(row.image)) if row.image else derive_seed("texts", row.texts)


def _sought_marks(row: Row) -> list[int]:
    """A row may have gained or lost its image. Two images with the same text are still two rows."""
    marks = [_content_mark(row)]
    if row.texts:
        marks.append(derive_seed("texts" if row.image else "texts beside an image", row.texts))
    if row.group:
        marks.append(derive_seed("group", row.group))
    return marks


class Ledger:
    def __init__(self) -> None:
        home = os.environ.get("FEDMM_HOME") or user_state_path("fedmm", appauthor=False)
        self.folder = Path(home).expanduser().resolve() / "ledger"

    def lock(self) -> BaseFileLock:
        make_folder(self.folder, OWNER_ONLY)
        return FileLock(self.folder / ".lock")

    def paths(self) -> list[Path]:
        return sorted(self.folder.glob("*.safetensors"))

    def path_of(self, entry: Entry) -> Path:
        return self.folder / f"{entry.id}.safetensors"

    @cached_property
    def releases(self) -> Sequence[Release]:
        """As they stood when this was first asked for."""
        return [_read(path) for path in self.paths()]

    def add(self, release: Release) -> None:
        marks = torch.tensor(sorted(release.marks), dtype=torch.int64)
        tensors = prefixed("sums/", release.sums) | {"marks": marks}
        write_tensors(self.path_of(release.entry), tensors, release.entry.model_dump(), OWNER_ONLY)


def _read(path: Path) -> Release:
    try:
        tensors, record = read_tensors(path)
        marks = frozenset(tensors["marks"].tolist())
        return Release(Entry.model_validate(record), marks, under("sums/", tensors))
    except (SafetensorError, KeyError, ValidationError) as error:
        raise Damaged(
            f"{path} is damaged, so this site cannot tell what it has released. Restore it from a backup."
        ) from error
