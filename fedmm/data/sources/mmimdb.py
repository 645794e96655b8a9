"""MM-IMDb (Arevalo et al., 2017): a film's poster and plot, and its genres.

By default the longest plot is read, as its authors do; RAGPT prefers the outline. Lee et al. instead make
each plot a row, and read 1,024 tokens. Genres outside the usual 23 are ignored, and their films kept.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from fedmm.data.sources.indexed import IndexedDataset, Listed, none_of
from fedmm.options import Location
from fedmm.utils.console import progress

# The 23 commonest, in Lee et al.'s order. Any other genre is ignored, and its film kept.
GENRES = (
    *("Drama", "Comedy", "Romance", "Thriller", "Crime", "Action", "Adventure", "Horror", "Documentary"),
    *("Mystery", "Sci-Fi", "Fantasy", "Family", "Biography", "War", "History", "Music", "Animation"),
    *("Musical", "Western", "Sport", "Short", "Film-Noir"),
)
SPLITS = {"train": "train", "dev": "validation", "test": "test"}
FEDPRIME_CLASSES = 8


class MmImdb(IndexedDataset):
    class Options(IndexedDataset.Options):
        root: Location = Path("data/mmimdb")
        plot: Literal["longest", "outline", "all"] = Field("longest", description="Which of a film's texts.")
        subset: Literal["fedprime"] | None = Field(None, description="Single-genre films of eight genres.")

    options: Options
    title, origin, folders = "MM-IMDb", "https://archive.org/details/mmimdb", ("mmimdb",)
    headline = "macro_f1"

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._films = cache(self._read_films)

    def lacking(self, folder: Path) -> Iterable[str]:
        return none_of(folder, ["split.json"], ["dataset", "labels"], ["dataset", "images"])

    def class_names(self, folder: Path) -> list[str]:
        if not self.options.subset:
            return list(GENRES)
        counts = Counter(row.label[0] for row in self._films(folder) if len(row.label) == 1)
        ranked = sorted(counts, key=lambda label: (-counts[label], label))
        return [GENRES[label] for label in sorted(ranked[:FEDPRIME_CLASSES])]

    def listing(self, folder: Path) -> Iterator[Listed]:
        label_of = {(GENRES.index(name),): label for label, name in enumerate(self.class_names(folder))}
        for row in self._films(folder):
            if not self.options.subset:
                yield row
            elif (label := label_of.get(tuple(row.label))) is not None:
                yield row._replace(label=label, split=row.split.replace("validation", "train"))

    def _read_films(self, folder: Path) -> list[Any]:
        about, posters = (
            folder / ("dataset" if (folder / "dataset").is_dir() else moved) for moved in ("labels", "images")
        )
        index, films = json.loads((folder / "split.json").read_bytes()), []
        with progress("Reading", sum(len(index[part]) for part in SPLITS), "film", keep=False) as bar:
            for part, split in SPLITS.items():
                for name in index[part]:
                    film = json.loads((about / f"{name}.json").read_bytes())
                    labels = [label for label, genre in enumerate(GENRES) if genre in film["genres"]]
                    films.append(Listed(name, posters / f"{name}.jpeg", self._text(film), labels, split))
                    bar.update()
        return films

    def _text(self, film: dict[str, Any]) -> str | list[str]:
        plots = film.get("plot") or []
        if self.options.plot == "outline":
            return film.get("plot outline") or plots[:1]
        return plots if self.options.plot == "all" else max(plots, key=len, default="")
