"""A site's ledger: every release of its rows, with what it cost and which rows were in it.

It is what makes a stated epsilon hold from one month or plan to the next, so it lies outside the cache.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock
from platformdirs import user_state_path
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from fedmm.method import Tensors
from fedmm.method.tensors import prefixed, under
from fedmm.runs.marks import Marks
from fedmm.utils.errors import Damaged
from fedmm.utils.permissions import OWNER_ONLY, make_folder
from fedmm.utils.storage import read_json, read_tensors, write_json, write_tensors


class Entry(BaseModel):
    """What the ledger says of one release.

    Attributes:
        id: Random. A file names the releases that it is made of.
        site: Random, and shared by one table's. A machine may act for several sites, each with its own table.
        date: The day on which it was made.
        terms: The plan's, as far as they decide what is summed and how it is protected.
        classes: In the order of the sums' lines.
        rows: How many it was made of.
        cost: See `Guarantee`. None if it had no noise.
        edition: The plan's `privacy.edition`.
        content: A digest of its rows with their labels.
        public_key: The site's, if it gave its key.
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
    public_key: str | None = None
    federations: list[str] = []


@dataclass(frozen=True)
class Release:
    entry: Entry
    marks: Marks  # of its rows
    sums: Tensors = field(default_factory=dict)  # as they were sent, if they may be needed again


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
        tensors = prefixed("sums/", release.sums) | release.marks.as_tensors()
        write_tensors(self.path_of(release.entry), tensors, release.entry.model_dump(), OWNER_ONLY)

    def claim_masks(self, masks: str, message: str) -> bool:
        """Whether this message is the only one ever put under these masks. Both are given by digests."""
        path = self.folder / f"masks-{masks}.json"
        with self.lock():
            if not path.exists():
                write_json(path, {"message": message}, OWNER_ONLY)
            return bool(read_json(path, "message")["message"] == message)


def _read(path: Path) -> Release:
    try:
        tensors, record = read_tensors(path)
        return Release(Entry.model_validate(record), Marks.from_tensors(tensors), under("sums/", tensors))
    except (SafetensorError, KeyError, ValidationError) as error:
        raise Damaged(
            f"{path} is damaged, so this site cannot tell what it has released. Restore it from a backup."
        ) from error
