"""CUB-200-2011 (Wah et al., 2011) with the captions of Reed et al. (2016)."""

from pathlib import Path
from typing import Literal

from fedmm.config.options import Location
from fedmm.data.sources.base import Subject, template_sets
from fedmm.data.sources.captioned import CAPTIONS, CaptionedFolder, Entry

HOME = "https://data.caltech.edu/records/65de6-vp158"
INDEX = ("images.txt", "classes.txt", "image_class_labels.txt", "train_test_split.txt")


class Cub200(CaptionedFolder):
    class Options(CaptionedFolder.Options):
        root: Location = Path("data/cub200")
        split: Literal["official", "fedmvp", "random"] = "official"

    options: Options
    title = "CUB-200"
    folders = ("cub200",)
    subject = Subject("bird", ("wings", "belly"))
    templates = template_sets("a photo of a {}, a type of bird.")
    fedmvp_test_share = 1178 / 11788

    def expected(self, root: Path) -> dict[str, str]:
        return {f"CUB_200_2011/{name}": HOME for name in ("images/", *INDEX)} | {"text_c10/": CAPTIONS}

    def read_index(self, root: Path) -> tuple[list[Entry], list[str]]:
        folder = root / "CUB_200_2011"
        files, classes, class_of, trains = (_read_pairs(folder / name) for name in INDEX)
        label_of = {number: label for label, number in enumerate(classes)}
        official = self.options.split == "official"
        entries = [
            Entry(
                picture=folder / "images" / file,
                captions=(root / "text_c10" / file).with_suffix(".txt"),
                label=label_of[int(class_of[number])],
                split=("test", "train")[int(trains[number])] if official else None,
            )
            for number, file in files.items()
        ]
        return entries, [name.split(".", 1)[1].replace("_", " ") for name in classes.values()]


def _read_pairs(path: Path) -> dict[int, str]:
    lines = (line.split(maxsplit=1) for line in path.read_text(encoding="utf-8-sig").splitlines())
    return dict(sorted((int(number), value.strip()) for number, value in filter(None, lines)))
