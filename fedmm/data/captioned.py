"""What CUB-200 and Flowers-102 share: a folder of index files, pictures, and Reed et al.'s captions."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import datasets

from fedmm.data.source import Source, make_table
from fedmm.errors import UserError, first_few
from fedmm.options import Location

CAPTIONS = "https://github.com/reedscot/cvpr2016"


@dataclass(frozen=True)
class Entry:
    picture: Path
    captions: Path
    label: int
    split: str | None


class CaptionedFolder(Source):
    class Options(Source.Options):
        root: Location

    options: Options
    title: ClassVar[str]

    @abstractmethod
    def expected(self) -> dict[str, str]:
        """The paths that the chosen split needs under the root, and where each comes from."""

    @abstractmethod
    def read_index(self) -> tuple[list[Entry], list[str]]:
        """The entries and the class names."""

    def load(self) -> datasets.Dataset:
        root = self.options.root
        if absent := {path: url for path, url in self.expected().items() if not (root / path).exists()}:
            listing = "".join(f"\n  {path}  (from {url})" for path, url in absent.items())
            raise UserError(f"{root} does not hold {self.title}. Set data.root to a folder with:{listing}")
        try:
            entries, class_names = self.read_index()
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(
                f"The index files in {root} are damaged or do not agree with each other "
                f"({type(error).__name__}: {error}). Download {self.title} again."
            ) from error
        kept = [entry for entry in entries if entry.label < (self.options.classes or len(class_names))]
        self._require_files([path for entry in kept for path in (entry.picture, entry.captions)])
        records = [
            {
                "id": entry.picture.stem,
                "image": str(entry.picture),
                "texts": _read_captions(entry.captions),
                "label": entry.label,
                "split": entry.split,
            }
            for entry in kept
        ]
        return make_table(records, class_names)

    def _require_files(self, paths: Sequence[Path]) -> None:
        root = self.options.root
        if absent := [path.relative_to(root) for path in paths if not path.is_file()]:
            raise UserError(
                f"{root} lacks files that its index needs: {first_few(absent)}. "
                f"Unpack {self.title} and its captions ({CAPTIONS}) in full."
            )


def _read_captions(path: Path) -> list[str]:
    # Some published captions have U+FFFD where their spaces were; a tokenizer would glue the words together.
    lines = path.read_text(encoding="utf-8-sig", errors="replace").replace("\ufffd", " ").splitlines()
    if captions := [" ".join(line.split()) for line in lines if line.strip()]:
        return captions
    raise UserError(f"{path} holds no caption. Download the captions again from {CAPTIONS}.")
