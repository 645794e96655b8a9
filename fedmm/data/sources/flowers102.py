"""Oxford Flowers-102 (Nilsback and Zisserman, 2008) with the captions of Reed et al. (2016)."""

import json
from pathlib import Path
from typing import Any, Literal

import datasets
from pydantic import Field

from fedmm.config.options import Location
from fedmm.data.sources.base import Subject, template_sets
from fedmm.data.sources.captioned import CaptionedFolder, Entry
from fedmm.data.sources.layouts import read_coop_split
from fedmm.data.sources.roots import COOP, download

HOME = "https://www.robots.ox.ac.uk/~vgg/data/flowers/102/"
COOP_SPLIT = "split_zhou_OxfordFlowers.json"
NAMES = "cat_to_name.json"


class Flowers102(CaptionedFolder):
    class Options(CaptionedFolder.Options):
        root: Location = Path("data/flowers102")
        split: Literal["official", "coop", "fedmvp", "random"] = "official"
        download: bool = Field(False, description="Fetch it, without captions, if it is absent.")

    options: Options
    title = "Flowers-102"
    folders = ("oxford_flowers", "flowers-102", "flowers102")
    subject = Subject("flower", ("petals", "pistil"))
    templates = template_sets("a photo of a {}, a type of flower.", "a type of flower, a photo of a {}.")
    fedmvp_test_share = 819 / 8189

    def load(self) -> datasets.Dataset:
        root = self.options.root
        if self.options.download:
            download(
                "Flowers102",
                root,
                lambda: any((root / name / "jpg").is_dir() for name in (".", *self.folders)),
            )
        return super().load()

    def expected(self, root: Path) -> dict[str, str]:
        split = self.options.split
        if split == "coop" and (root / COOP_SPLIT).exists():
            return {"jpg/": HOME, NAMES: COOP}
        names = {} if self.options.download and split != "coop" else {NAMES: COOP}
        lists = {"coop": {COOP_SPLIT: COOP}, "official": {"setid.mat": HOME}}.get(split, {})
        return {"jpg/": HOME, "imagelabels.mat": HOME} | names | lists

    def advice(self, root: Path) -> str:
        usable = self.options.split != "coop" and (root / COOP_SPLIT).exists()
        return f"\nOr set data.split=coop, which reads {COOP_SPLIT}." if usable else ""

    def read_index(self, root: Path) -> tuple[list[Entry], list[str]]:
        entries = [
            Entry(
                picture=root / "jpg" / f"image_{number:05}.jpg",
                captions=root / f"text_c10/class_{label + 1:05}/image_{number:05}.txt"
                if self.has_text
                else None,
                label=label,
                split=split if self.options.split in ("official", "coop") else None,
            )
            for number, (label, split) in sorted(self._by_image_number(root).items())
        ]
        names = _read_names(root)
        if (highest := max(entry.label for entry in entries) + 1) > len(names):
            raise KeyError(f"{NAMES} has no class {highest}")
        return entries, names

    def _by_image_number(self, root: Path) -> dict[int, tuple[int, str | None]]:
        """Each picture's label and split."""
        if self.options.split == "coop":
            return {
                _number(file): (label, split) for split, label, _, file in read_coop_split(root / COOP_SPLIT)
            }
        class_of = _read_matrices(root / "imagelabels.mat")["labels"].ravel().tolist()
        splits: dict[int, str | None]
        if (root / "setid.mat").exists():
            ids = _read_matrices(root / "setid.mat")
            keys = (("trnid", "train"), ("valid", "validation"), ("tstid", "test"))
            splits = {number: split for key, split in keys for number in ids[key].ravel().tolist()}
        else:
            splits = dict.fromkeys(_number(path.name) for path in root.glob("jpg/image_?????.jpg"))
        return {number: (class_of[number - 1] - 1, split) for number, split in splits.items()}


def _number(file: str) -> int:
    return int(Path(file).stem.removeprefix("image_"))


def _read_names(root: Path) -> list[str]:
    if not (root / NAMES).exists():  # a download brings none
        import torchvision

        return list(torchvision.datasets.Flowers102.classes)
    names = json.loads((root / NAMES).read_bytes())
    return [names[str(number)] for number in range(1, len(names) + 1)]


def _read_matrices(path: Path) -> Any:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        return loadmat(path)
    except (MatReadError, OSError) as error:
        raise ValueError(f"{path.name}: {error}") from error
