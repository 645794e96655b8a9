"""From a cell to a picture's file, or to why it names none."""

import os
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from fedmm.data.images.decoding import PICTURE
from fedmm.data.tables.cells import BadCell, composed
from fedmm.data.tables.picture_search import PictureSearch

FROM_FOLDER = "Paths start from data.image_root, or else from the table's folder. Mend the path or the file"
URL = re.compile(r"[a-z][a-z\d+.-]+://|data:", re.IGNORECASE)


class Ambiguous(BadCell):
    def __init__(self, files: list[Path]) -> None:
        super().__init__("matches several files", "Give its folder and extension, or set data.image_root")
        self.files = files


class PicturePaths:
    def __init__(self, folder: Path, searches: bool = False, former: Path | None = None) -> None:
        """If it `searches`, a name may lack its extension or its first folders.

        `former` is the data.image_root of a finished run, where a new table's pictures may be as well.
        """
        self.folder, self._listing = folder, cache(_listing)
        self._search = PictureSearch(folder) if searches else None
        self._former = PictureSearch(former) if former and former != folder else None

    def find(self, name: str) -> Path:
        earlier = self._former.matches(name) if self._former and "\0" not in name else []
        try:
            file = self._find(name)
        except BadCell as flaw:
            if len(earlier) == 1 and (not isinstance(flaw, Ambiguous) or earlier[0] in flaw.files):
                return earlier[0]
            raise
        if earlier and not any(map(file.samefile, earlier)):
            raise BadCell("is both beside the table and in the run's data.image_root", "Set data.image_root")
        return file

    def _find(self, name: str) -> Path:
        # Path's own methods raise on a long text in the wrong column, or on an unknown ~user.
        path = self.folder / os.path.expanduser(name) if "\0" not in name else self.folder  # noqa: PTH111
        if os.path.isfile(path):  # noqa: PTH113
            return path
        if URL.match(name):
            raise BadCell("is a URL", "fedmm downloads nothing. Save the picture and give its path")
        if re.match(r"[a-z]:/|//", name, re.IGNORECASE) and os.name != "nt":
            raise BadCell("has a path on a Windows drive", "Give its path from the table's folder")
        if sum(bool(PICTURE.fullmatch(part.strip(" '\"[]"))) for part in re.split(r"[,;|\s]+", name)) > 1:
            raise BadCell("cell names several files", "Join a cell's pictures with a semicolon")
        matches = self._search.matches(name) if self._search and "\0" not in name else []
        if len(matches) > 1:
            raise Ambiguous(matches)
        similar = self._similar(path)
        if matches and not (similar and similar.is_file()):
            return matches[0]
        if similar is None:
            raise BadCell("does not exist", FROM_FOLDER)
        if not similar.is_file():
            raise BadCell("is a folder", "Name a file in it")
        if composed(str(similar)) != composed(str(path)):
            raise BadCell("has a name in another letter case than its file's", "Make them agree")
        return similar

    def is_one(self, name: str) -> bool:
        """Whether a name with a semicolon in it is one picture's all the same."""
        return name.lower().startswith("data:") or os.path.isfile(self.folder / name)  # noqa: PTH113

    def _similar(self, path: Path) -> Path | None:
        """The path that differs at most in letter case and in how accents are stored."""
        found = Path(path.anchor)
        for part in path.parts[bool(path.anchor) :]:
            if not os.path.exists(found / part):  # noqa: PTH110
                if not (alike := self._listing(found).get(composed(part).casefold())):
                    return None
                part = next((each for each in alike if composed(each) == composed(part)), alike[0])
            found /= part
        return found


def _listing(folder: Path) -> dict[str, list[str]]:
    names = defaultdict(list)
    for entry in folder.iterdir() if folder.is_dir() else ():
        names[composed(entry.name).casefold()].append(entry.name)
    return names
