"""Hateful Memes (Kiela et al., 2020). Each picture also shows its text."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field

from fedmm.data.sources.indexed import IndexedDataset, Listed, first_in, none_of
from fedmm.options import Location
from fedmm.utils.errors import UserError

DEV = ("dev_seen.jsonl", "dev.jsonl")


class HatefulMemes(IndexedDataset):
    class Options(IndexedDataset.Options):
        root: Location = Path("data/hateful_memes")
        test_file: Literal["test_seen", "test_unseen", "dev"] = Field(
            "test_seen", description="`dev` is for the first release, and leaves no validation rows."
        )

    options: Options
    title, origin = "Hateful Memes", "https://hatefulmemeschallenge.com"
    folders = ("hateful_memes", "Hatefull_Memes", "hateful_memes/data", "data")
    headline = "auroc"

    def _files(self) -> dict[str, tuple[str, ...]]:
        tests = {"test_seen": ("test_seen.jsonl", "test.jsonl"), "test_unseen": ("test_unseen.jsonl",)}
        held_out = {"validation": DEV, "test": tests.get(self.options.test_file, ())}
        return {"train": ("train.jsonl",), **({"test": DEV} if self.options.test_file == "dev" else held_out)}

    def lacking(self, folder: Path) -> Iterable[str]:
        return none_of(folder, ["img"], *self._files().values())

    def class_names(self, folder: Path) -> list[str]:
        return ["not hateful", "hateful"]

    def listing(self, folder: Path) -> Iterator[Listed]:
        for split, names in self._files().items():
            file = first_in(folder, *names) or folder
            for meme in map(json.loads, filter(bytes.strip, file.read_bytes().splitlines())):
                if meme.get("label") not in (0, 1):
                    raise UserError(
                        f"{file} has no labels, so it cannot be scored. Put the later release's labelled "
                        "test_seen.jsonl beside it, or set data.test_file=dev."
                    )
                yield Listed(
                    f"{split}/{meme['img']}", folder / meme["img"], meme["text"], meme["label"], split
                )
