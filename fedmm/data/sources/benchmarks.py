"""The datasets of benchmarks.yaml, as sources."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Self

import datasets
from pydantic import Field, model_validator

from fedmm.data.dataset_table import join_columns
from fedmm.data.sources.base import Contents, Source, chosen_domains, template_sets
from fedmm.data.sources.folders import Group, clean_name, list_columns
from fedmm.data.sources.layouts import Benchmark, Layout, benchmarks
from fedmm.data.sources.roots import best_folder, download, wrong_root
from fedmm.options import Location
from fedmm.utils.errors import UserError, first_few


class BenchmarkDataset(Source):
    """A subclass reads a dataset whose index no `Layout` can describe."""

    class Options(Source.Options):
        root: Location = Field(Path("data"), description="The dataset's folder, or the one that holds it.")

        @model_validator(mode="before")
        @classmethod
        def _take_the_papers_split(cls, given: Any) -> Any:
            splits = list(benchmarks()[given["name"]].splits)
            if given.get("split", splits[0]) not in splits:
                raise ValueError(f"{given['name']} has no such split. Choose from: {', '.join(splits)}.")
            return {"split": splits[0], **given}

    options: Options

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.benchmark = benchmarks()[options.name]
        self.layout = self.benchmark.splits[options.split]
        self.templates = template_sets(**self.benchmark.templates)
        self.keeps_short_classes = self.benchmark.keeps_short_classes
        self.domains: list[str] = []

    def load(self) -> datasets.Dataset:
        columns, class_names = self.read(self.find(self.benchmark, self.options.root))
        if self.options.split == "random" or self.layout.test_rows:
            del columns["split"]
        elif self.options.split == "mod10":
            columns["split"] = _two_in_ten(columns["domain"])
        return join_columns(columns, class_names)

    def contents(self, by_site: bool) -> Contents:
        rows = self.layout.test_rows
        return Contents.of(self.load(), rows[0] / rows[1] if rows else self.options.test_fraction)

    def lacking(self, benchmark: Benchmark, split: str, folder: Path) -> dict[str, str]:
        return benchmark.lacking(folder, benchmark.splits[split], self.domains)

    def read(self, folder: Path) -> tuple[dict[str, Any], list[str]]:
        return list_columns(self.benchmark.read(folder, self.layout, self.domains), self.options.classes)

    def find(self, benchmark: Benchmark, root: Path, key: str = "root") -> Path:
        """The dataset's own folder, which has all that the chosen split needs."""
        lacking = partial(self.lacking, benchmark, self.options.split)
        folder = best_folder(root, benchmark.folders, lacking)
        if not lacking(folder):
            return folder
        ready = [split for split in benchmark.splits if not self.lacking(benchmark, split, folder)]
        advice = f"\nThe folder that holds {benchmark.folders[0]}/ will do too."
        if ready:
            advice = f"\nOr set data.split={ready[0]}, which needs nothing more."
        elif benchmark.torchvision and not self._has_pictures():
            advice += " Or set data.download=true."
        elif self.domains:
            advice += " To use only some domains, list them in data.domains."
        raise wrong_root(folder, benchmark.title, lacking(folder), advice, key)

    def _has_pictures(self) -> bool:
        benchmark = self.benchmark
        lacking = partial(benchmark.lacking, layout=Layout())
        return not lacking(best_folder(self.options.root, benchmark.folders, lacking))


class Downloadable(BenchmarkDataset):
    class Options(BenchmarkDataset.Options):
        download: bool = Field(False, description="Fetch it through torchvision if it is absent.")

        @model_validator(mode="after")
        def _download_is_possible(self) -> Self:
            if self.download and not (benchmark := benchmarks()[self.name]).torchvision:
                raise ValueError(
                    f"torchvision cannot download {benchmark.title}. Fetch it from {benchmark.home} "
                    "and set download=false."
                )
            return self

    options: Options

    def load(self) -> datasets.Dataset:
        if self.options.download and self.benchmark.torchvision:
            download(self.benchmark.torchvision, self.options.root, self._has_pictures)
        return super().load()


class MultiDomain(Downloadable):
    class Options(Downloadable.Options):
        domains: tuple[str, ...] | None = Field(None, min_length=1, description="If unset, all of them.")

    options: Options

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.domains = chosen_domains(options.domains, list(self.benchmark.domains))


class ShiftedImageNet(Downloadable):
    """Train on ImageNet's pictures of the target's classes, and test on the target's."""

    class Options(Downloadable.Options):
        imagenet_root: Location | None = Field(None, description="If unset, imagenet/ beside the target.")

    options: Options

    def read(self, folder: Path) -> tuple[dict[str, Any], list[str]]:
        imagenet, targets = benchmarks()["imagenet"], self.benchmark.read(folder, self.layout)
        home = self.find(imagenet, self.options.imagenet_root or _beside(folder), "imagenet_root")
        training = replace(imagenet.splits["official"], class_folders={"train": "train"})
        sources: dict[str, Group] = {group.key: group for group in imagenet.read(home, training)}
        if strangers := [target.key for target in targets if target.key not in sources]:
            raise UserError(
                f"{folder} has classes that {home} has no training pictures of: {first_few(strangers)}. "
                "Unpack ImageNet's training set in full, or move those folders away."
            )
        groups = [sources[target.key] for target in targets]
        groups += [replace(target, name=sources[target.key].name) for target in targets]
        return list_columns(groups, self.options.classes)


class Cifar100(Downloadable):
    def read(self, folder: Path) -> tuple[dict[str, Any], list[str]]:
        import torchvision

        class InFolder(torchvision.datasets.CIFAR100):
            base_folder = "."

        try:  # torchvision unpickles a file only if its md5 is the published one
            parts = {split: InFolder(str(folder), train=split == "train") for split in ("train", "test")}
        except RuntimeError as error:
            raise UserError(
                f"The files in {folder} are not the published CIFAR-100: their checksums differ. "
                "Delete that folder and set data.download=true."
            ) from error
        columns: dict[str, Any] = defaultdict(list)
        for split, part in parts.items():
            columns["id"] += [f"{split}/{number}" for number in range(len(part))]
            # PPM is a header and the pixels, so that 60,000 pictures need no encoding.
            columns["image"] += [{"bytes": b"P6 32 32 255\n" + pixels.tobytes()} for pixels in part.data]
            columns["label"] += part.targets
            columns["split"] += [split] * len(part)
        return columns, [clean_name(name) for name in parts["train"].classes]


def _beside(target: Path) -> Path:
    """In CoOp's layout, imagenet/ is beside the target's folder or beside the one that wraps it."""
    return next((up / "imagenet" for up in target.parents[:2] if (up / "imagenet").is_dir()), target.parent)


def _two_in_ten(domains: Iterable[str]) -> list[str]:
    """Number each domain's pictures by class and file name. Those ending in 8 or 9 are for test."""
    numbers: dict[str, Any] = defaultdict(count)
    return ["test" if next(numbers[domain]) % 10 >= 8 else "train" for domain in domains]
