"""UPMC Food-101 (Wang et al., 2015): a dish's picture, and the title of its web page.

Only Lee et al.'s lists have validation rows. FED-PRIME's subset leaves out the one row of a ninth dish that
its code includes.
"""

import csv
import json
from collections.abc import Iterable, Iterator
from html import unescape
from pathlib import Path
from typing import Literal

from pydantic import Field

from fedmm.data.sources.indexed import IndexedDataset, Listed, none_of
from fedmm.options import Location
from fedmm.utils.console import say

SPLITS = {"train": "train", "val": "validation", "test": "test"}
FEDPRIME_ROWS = {"train": 4905, "val": 0, "test": 1823}  # from the head of Lee et al.'s lists
FEDPRIME_CLASSES = (
    *("frozen_yogurt", "tacos", "gnocchi", "ramen", "sushi", "spaghetti_carbonara", "foie_gras"),
    "club_sandwich",
)


class UpmcFood101(IndexedDataset):
    class Options(IndexedDataset.Options):
        root: Location = Path("data/upmc_food101")
        subset: Literal["fedprime"] | None = Field(None, description="Eight dishes; it needs split.json.")

    options: Options
    title, origin = "UPMC Food-101", "Kaggle's gianmarco96/upmcfood101, and YiLunLee/missing_aware_prompts"
    folders = ("upmc_food101", "upmcfood101", "Food101")

    def lacking(self, folder: Path) -> Iterable[str]:
        needed = [["images/train"], ["images/test"]]
        if self.options.subset:
            needed.append(["split.json"])
        titles = [[f"texts/{part}_titles.csv"] for part in ("train", "test")]
        has_lees = (folder / "text.json").exists() and (folder / "split.json").exists()
        return none_of(folder, *needed, *titles * (not has_lees))

    def class_names(self, folder: Path) -> list[str]:
        return [dish.replace("_", " ") for dish in self._dishes(folder)]

    def _dishes(self, folder: Path) -> list[str]:
        if self.options.subset:
            return list(FEDPRIME_CLASSES)
        if (index := folder / "class_idx.json").exists():
            numbers = json.loads(index.read_bytes())
            return sorted(numbers, key=numbers.get)
        return sorted({_dish(name) for names in self._index(folder)[0].values() for name in names})

    def listing(self, folder: Path) -> Iterator[Listed]:
        (lists, titles), untitled = self._index(folder), 0
        label_of = {dish: label for label, dish in enumerate(self._dishes(folder))}
        for part, names in lists.items():
            place = "test" if part == "test" else "train"
            for name in names[: FEDPRIME_ROWS[part] if self.options.subset else None]:
                if (place, name) not in titles:
                    untitled += 1
                elif (dish := _dish(name)) in label_of or not self.options.subset:
                    picture, title = folder / "images" / place / dish / name, unescape(titles[place, name])
                    yield Listed(f"{place}/{name}", picture, title, label_of[dish], SPLITS[part])
        if untitled:
            say(f"{folder}: leaving out {untitled:,} listed picture(s) with no title, as Lee et al. do.")

    def _index(self, folder: Path) -> tuple[dict[str, list[str]], dict[tuple[str, str], str]]:
        """The file names in each split, and the titles by folder and name."""
        titles: dict[tuple[str, str], str] = {}
        has_lists = (folder / "split.json").exists()
        for place in ("train", "test"):
            if has_lists and (folder / "text.json").exists():
                given = json.loads((folder / "text.json").read_bytes())
            else:  # it has no header
                with (folder / f"texts/{place}_titles.csv").open(encoding="utf-8-sig", newline="") as file:
                    given = {name: title for name, title, _ in filter(None, csv.reader(file))}
            titles |= {(place, name): title for name, title in given.items()}
        if has_lists:
            return json.loads((folder / "split.json").read_bytes()), titles
        return {part: [name for place, name in titles if place == part] for part in ("train", "test")}, titles


def _dish(name: str) -> str:
    return name.rpartition("_")[0]
