"""The files that a cell may mean, if it leaves out a picture's extension or the folders above it."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

from fedmm.data.images.decoding import PICTURE
from fedmm.data.tables.cells import BadCell, composed
from fedmm.utils import limits

DEPTH = 4  # of the subfolders that are searched
Index = dict[str, list[str]]  # files' paths, by each name that a cell may give them


class PictureSearch:
    """Each folder is listed once, however many cells there are."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._in_folder = folder, cache(_in_folder)

    def matches(self, name: str) -> list[Path]:
        """Those at the path as it is written, or else those in any subfolder."""
        path = self.folder / name
        found = self._in_folder(path.parent).get(composed(path.name))
        if not found and not Path(name).is_absolute():
            if self._below is None:
                raise BadCell("does not exist, and its folder is too large to search", "Set data.image_root")
            found = self._below.get(composed(Path(name).as_posix()))
        # A link to a file is no second file.
        if found and len(found) > 1:
            found = list({os.path.realpath(file): file for file in found}.values())
        return sorted(map(Path, found or ()))

    @cached_property
    def _below(self) -> Index | None:
        index, seen = defaultdict(list), 0
        for folder, inner, files in os.walk(self.folder, followlinks=True):
            above = Path(folder).relative_to(self.folder).parts
            is_deepest = len(above) == DEPTH
            inner[:] = [] if is_deepest else [each for each in inner if not each.startswith((".", "__"))]
            seen += len(inner) + len(files)
            if seen > limits.SEARCHED_FILES:
                return None
            for file in filter(PICTURE.fullmatch, files):
                for start in range(len(above) + 1):
                    for name in _names_of("/".join((*above[start:], file))):
                        index[name].append(f"{folder}/{file}")
        return index


def _in_folder(folder: Path) -> Index:
    index = defaultdict(list)
    _, _, files = next(os.walk(folder), ("", [], []))
    for file in filter(PICTURE.fullmatch, files):
        for name in _names_of(file):
            index[name].append(f"{folder}/{file}")
    return index


def _names_of(path: str) -> Iterator[str]:
    yield composed(path)
    yield composed(path.rpartition(".")[0])
