"""CUB-200-2011 (Wah et al., 2011) with the captions of Reed et al. (2016)."""

from pathlib import Path
from typing import Any

from fedmm.data.sources.base import Subject
from fedmm.data.sources.benchmarks import BenchmarkDataset
from fedmm.data.sources.captions import Entry, captioned_columns, reading_index
from fedmm.options import Location

INDEX = ("images.txt", "classes.txt", "image_class_labels.txt", "train_test_split.txt")


class Cub200(BenchmarkDataset):
    class Options(BenchmarkDataset.Options):
        root: Location = Path("data/cub200")

    subject = Subject(
        "bird",
        ("wings", "belly"),
        captions=(
            "this bird is {color} and has a {beak} beak.",
            "this bird has {wings} wings and a {belly} belly.",
            "a {size} bird with a {head} head and a {breast} breast.",
        ),
    )

    def read(self, folder: Path) -> tuple[dict[str, Any], list[str]]:
        inner, title = folder / "CUB_200_2011", self.benchmark.title
        is_official = self.options.split == "official"
        with reading_index(folder, title):
            files, classes, class_of, trains = (_read_pairs(inner / name) for name in INDEX)
            label_of = {number: label for label, number in enumerate(classes)}
            entries = [
                Entry(
                    picture=inner / "images" / file,
                    captions=(folder / "text_c10" / file).with_suffix(".txt"),
                    label=label_of[int(class_of[number])],
                    split=("test", "train")[int(trains[number])] if is_official else None,
                )
                for number, file in files.items()
            ]
            names = [name.split(".", 1)[1].replace("_", " ") for name in classes.values()]
        return captioned_columns(entries, self.options.classes, folder, title), names


def _read_pairs(path: Path) -> dict[int, str]:
    lines = (line.split(maxsplit=1) for line in path.read_text(encoding="utf-8-sig").splitlines())
    return dict(sorted((int(number), value.strip()) for number, value in filter(None, lines)))
