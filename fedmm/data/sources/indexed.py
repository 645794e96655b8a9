"""What the missing-modality benchmarks share: index files that list pictures, texts and an official split.

The loaders were checked with made-up images. CrisisMMD's posts, MM-IMDb's film files, Food-101's text.json
and all of Hateful Memes were made up too, to the documented layout. No hub copy's schema could be confirmed,
so none has a loader of its own: `data.name=hub` reads one whose columns are named.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import datasets
from pydantic import Field

from fedmm.data.dataset_table import join_columns
from fedmm.data.sources.base import Source
from fedmm.data.sources.captions import reading_index
from fedmm.data.sources.roots import best_folder, wrong_root
from fedmm.data.tables.cells import texts_in
from fedmm.options import Location


class Listed(NamedTuple):
    id: str
    picture: Path
    text: str | list[str] | None
    label: int | list[int]
    split: str
    site: str | None = None
    group: str | None = None


class IndexedDataset(Source):
    class Options(Source.Options):
        root: Location = Field(description="The dataset's folder, or its parent.")
        split: Literal["official", "random"] = Field("official", description="`random` pools all rows.")

    options: Options
    title: ClassVar[str]
    origin: ClassVar[str]  # where to get it
    folders: ClassVar[Sequence[str]]  # its usual names

    @abstractmethod
    def lacking(self, folder: Path) -> Iterable[str]:
        """The files and folders that it needs and this one does not have."""

    @abstractmethod
    def class_names(self, folder: Path) -> list[str]: ...

    @abstractmethod
    def listing(self, folder: Path) -> Iterator[Listed]: ...

    def load(self) -> datasets.Dataset:
        def absent(folder: Path) -> dict[str, str]:
            return dict.fromkeys(self.lacking(folder), self.origin)

        if lacking := absent(folder := best_folder(self.options.root, self.folders, absent)):
            raise wrong_root(folder, self.title, lacking, "")
        with reading_index(folder, self.title):
            names, rows = self.class_names(folder), list(self.listing(folder))
            is_multi_label = isinstance(rows[0].label, list)
        columns = {
            "id": [row.id for row in rows],
            "image": [{"path": str(row.picture)} for row in rows],
            "texts": [texts_in(row.text) for row in rows],
            "labels" if is_multi_label else "label": [row.label for row in rows],
            "split": [row.split if self.options.split == "official" else None for row in rows],
            "site": [row.site for row in rows],
            "group": [row.group for row in rows],
        }
        return join_columns(columns, names)


def first_in(folder: Path, *names: str) -> Path | None:
    """The first of these that exists. A name may be a pattern."""
    return next((path for name in names for path in sorted(folder.glob(name))), None)


def none_of(folder: Path, *choices: Sequence[str]) -> list[str]:
    return [" or ".join(names) for names in choices if not first_in(folder, *names)]
