"""Oxford Flowers-102 (Nilsback and Zisserman, 2008) with the captions of Reed et al. (2016)."""

import json
from pathlib import Path
from typing import Any

from pydantic import Field, model_validator

from fedmm.data.sources.base import Subject
from fedmm.data.sources.benchmarks import Downloadable
from fedmm.data.sources.captions import Entry, captioned_columns, reading_index
from fedmm.data.sources.layouts import Benchmark, read_coop_split

NAMES = "cat_to_name.json"
FIRST_ROOT = Path("data/flowers102")


class Flowers102(Downloadable):
    class Options(Downloadable.Options):
        captions: bool = Field(True, description="Read `text_c10/`, if it is there.")

        @model_validator(mode="before")
        @classmethod
        def _keep_the_first_releases_root(cls, given: Any) -> Any:
            return {"root": FIRST_ROOT, **given} if FIRST_ROOT.is_dir() else given

    options: Options
    subject = Subject(
        "flower",
        ("petals", "pistil"),
        captions=(
            "this flower is {color} and has {stamen} stamen.",
            "this flower has {petals} petals and a {center} center.",
            "a {size} flower with {petals} petals and a {pistil} pistil.",
        ),
    )

    def lacking(self, benchmark: Benchmark, split: str, folder: Path) -> dict[str, str]:
        lacking = super().lacking(benchmark, split, folder)
        if self.options.download and not benchmark.splits[split].coop:
            lacking.pop(NAMES, None)
        return lacking

    def read(self, folder: Path) -> tuple[dict[str, Any], list[str]]:
        with reading_index(folder, self.benchmark.title):
            entries = [
                Entry(
                    picture=folder / "jpg" / f"image_{number:05}.jpg",
                    captions=folder / f"text_c10/class_{label + 1:05}/image_{number:05}.txt",
                    label=label,
                    split=split,
                )
                for number, (label, split) in sorted(self._by_image_number(folder).items())
            ]
            names = _read_names(folder)
            if (highest := max(entry.label for entry in entries) + 1) > len(names):
                raise KeyError(f"{NAMES} has no class {highest}")
        options, title = self.options, self.benchmark.title
        return captioned_columns(entries, options.classes, folder, title, options.captions), names

    def _by_image_number(self, root: Path) -> dict[int, tuple[int, str | None]]:
        """Each picture's label and split."""
        if coop := self.layout.coop:
            return {_number(file): (label, split) for split, label, _, file in read_coop_split(root / coop)}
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
    if not (root / NAMES).exists():  # a download brings none, so `download` must stay on for it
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
