"""What CUB-200 and Flowers-102 share: a folder of index files, pictures, and Reed et al.'s captions."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import datasets
from pydantic import Field

from fedmm.config.options import Location
from fedmm.data.sources.base import Source, make_table
from fedmm.data.sources.roots import best_folder, wrong_root
from fedmm.utils.errors import UserError, first_few

CAPTIONS = "https://github.com/reedscot/cvpr2016"


@dataclass(frozen=True)
class Entry:
    picture: Path
    captions: Path | None
    label: int
    split: str | None


class CaptionedFolder(Source):
    class Options(Source.Options):
        root: Location = Field(description="The dataset's folder, or the one that holds it.")

    options: Options
    title: ClassVar[str]
    folders: ClassVar[tuple[str, ...]] = ()  # what its folder may be called inside the root

    @abstractmethod
    def expected(self, root: Path) -> dict[str, str]:
        """The paths that the chosen split needs under the root, and where each comes from."""

    @abstractmethod
    def read_index(self, root: Path) -> tuple[list[Entry], list[str]]:
        """The entries and the class names."""

    def advice(self, root: Path) -> str:
        """Another remedy for a root that lacks files."""
        return ""

    def lacking(self, root: Path) -> dict[str, str]:
        return {path: url for path, url in self.expected(root).items() if not (root / path).exists()}

    def load(self) -> datasets.Dataset:
        root = best_folder(self.options.root, self.folders, self.lacking)
        if absent := self.lacking(root):
            raise wrong_root(root, self.title, absent, self.advice(root))
        self.has_text = (root / "text_c10").is_dir()
        try:
            entries, class_names = self.read_index(root)
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(
                f"The index files in {root} are damaged or do not agree with each other "
                f"({type(error).__name__}: {error}). Download {self.title} again."
            ) from error
        kept = [entry for entry in entries if entry.label < (self.options.classes or len(class_names))]
        self._require_files(
            root, [path for entry in kept for path in (entry.picture, entry.captions) if path]
        )
        records = [
            {
                "id": entry.picture.stem,
                "image": str(entry.picture),
                "texts": _read_captions(entry.captions) if entry.captions else [],
                "label": entry.label,
                "split": entry.split,
            }
            for entry in kept
        ]
        return make_table(records, class_names)

    def _require_files(self, root: Path, paths: Sequence[Path]) -> None:
        if absent := [path.relative_to(root) for path in paths if not path.is_file()]:
            captions = f" and its captions ({CAPTIONS})" if self.has_text else ""
            raise UserError(
                f"{root} lacks files that its index needs: {first_few(absent)}. "
                f"Unpack {self.title}{captions} in full."
            )


def _read_captions(path: Path) -> list[str]:
    # Some published captions have U+FFFD where their spaces were; a tokenizer would glue the words together.
    lines = path.read_text(encoding="utf-8-sig", errors="replace").replace("\ufffd", " ").splitlines()
    if captions := [" ".join(line.split()) for line in lines if line.strip()]:
        return captions
    raise UserError(f"{path} holds no caption. Download the captions again from {CAPTIONS}.")
