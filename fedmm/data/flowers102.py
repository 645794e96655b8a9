"""Oxford Flowers-102 (Nilsback and Zisserman, 2008) with the captions of Reed et al. (2016)."""

import json
from pathlib import Path
from typing import Any, Literal

from fedmm.data.captioned import CAPTIONS, CaptionedFolder, Entry
from fedmm.data.source import Subject
from fedmm.options import Location

HOME = "https://www.robots.ox.ac.uk/~vgg/data/flowers/102/"
COOP = "https://github.com/KaiyangZhou/CoOp/blob/main/DATASETS.md"
COOP_SPLIT = "split_zhou_OxfordFlowers.json"


class Flowers102(CaptionedFolder):
    class Options(CaptionedFolder.Options):
        root: Location = Path("data/flowers102")
        split: Literal["official", "coop", "fedmvp", "random"] = "official"

    options: Options
    title = "Flowers-102"
    subject = Subject("flower", ("petals", "pistil"))
    fedmvp_test_share = 819 / 8189

    def expected(self) -> dict[str, str]:
        split = {COOP_SPLIT: COOP} if self.options.split == "coop" else {"setid.mat": HOME}
        return {
            "jpg/": HOME,
            "imagelabels.mat": HOME,
            "cat_to_name.json": COOP,
            "text_c10/": CAPTIONS,
        } | split

    def read_index(self) -> tuple[list[Entry], list[str]]:
        root = self.options.root
        class_of = self._read_matrices("imagelabels.mat")["labels"].ravel().tolist()
        names = self._read_json("cat_to_name.json")
        listed = self.options.split in ("official", "coop")
        entries = [
            Entry(
                picture=root / "jpg" / f"image_{number:05}.jpg",
                captions=root / "text_c10" / f"class_{class_of[number - 1]:05}" / f"image_{number:05}.txt",
                label=class_of[number - 1] - 1,
                split=split if listed else None,
            )
            for number, split in sorted(self._split_by_image_number().items())
        ]
        return entries, [names[str(number)] for number in range(1, max(class_of) + 1)]

    def _split_by_image_number(self) -> dict[int, str]:
        if self.options.split == "coop":
            lists = self._read_json(COOP_SPLIT)
            return {
                int(Path(file).stem.removeprefix("image_")): split
                for key, split in (("train", "train"), ("val", "validation"), ("test", "test"))
                for file, _, _ in lists[key]
            }
        ids = self._read_matrices("setid.mat")
        return {
            number: split
            for key, split in (("trnid", "train"), ("valid", "validation"), ("tstid", "test"))
            for number in ids[key].ravel().tolist()
        }

    def _read_json(self, name: str) -> Any:
        return json.loads((self.options.root / name).read_bytes())

    def _read_matrices(self, name: str) -> Any:
        from scipy.io import loadmat
        from scipy.io.matlab import MatReadError

        try:
            return loadmat(self.options.root / name)
        except (MatReadError, OSError) as error:
            raise ValueError(f"{name}: {error}") from error
