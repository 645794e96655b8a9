"""Any Hugging Face dataset with a column of pictures and a column of labels."""

from collections import Counter
from pathlib import Path
from typing import Any

import datasets
import pyarrow
from pydantic import Field, field_serializer, field_validator

from fedmm.config.options import ModelName
from fedmm.data.dataset_table import UNUSED, join_columns
from fedmm.data.images.archives import IN_ARCHIVE, file_behind
from fedmm.data.sources.base import Contents
from fedmm.data.sources.folders import clean_name
from fedmm.data.sources.own_data import OwnData, require_classes, usual_spellings
from fedmm.data.tables.columns import Columns
from fedmm.data.tables.reading import text_of
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few, suggestion

UNNAMED = {"text": None, "client": None, "split": None}  # a dataset's column is read only if it is named


class Hub(OwnData):
    class Options(OwnData.Options):
        root: ModelName = Field(description="A hub id, `id@commit`, or a folder.")
        subset: str | None = Field(None, description="Which configuration, if the dataset has several.")
        columns: Columns = Columns.model_validate(UNNAMED)

        @field_validator("columns", mode="before")
        @classmethod
        def _read_only_what_is_named(cls, given: Any) -> Any:
            return UNNAMED | given if isinstance(given, dict) else given

        @field_serializer("columns")
        def _store_no_unnamed_client(self, columns: Columns) -> dict[str, Any]:
            """A null would have `predict` ignore a table's client column, and set older runs apart."""
            return columns.model_dump(exclude=None if columns.client else {"client"})

    options: Options

    def load(self) -> datasets.Dataset:
        root, columns, parts = self.options.root, self.options.columns, self._open()
        ids = [f"{name}/{number}" for name, part in parts.items() for number in range(len(part))]
        splits = [name for name, part in parts.items() for _ in range(len(part))]
        if columns.split:
            splits = [str(cell or "").strip() for cell in self._cells(parts, columns.split, named=True)]
        labels, class_names = self._read_labels(parts)
        unlabelled = Counter(split for split, label in zip(splits, labels, strict=True) if label is None)
        for split, count in unlabelled.items():
            say(f"{root}: leaving out {count} rows of '{split}' that have no label.")
        labelled = {split for split, label in zip(splits, labels, strict=True) if label is not None}
        require_classes(class_names if labelled else [], root, "Check data.columns.label.")
        roles = self.settle_splits(labelled, root)
        used = [split in roles and label is not None for split, label in zip(splits, labels, strict=True)]
        images, has_picture = self._read_images(parts, used)
        table = {"id": ids, "image": images, "label": [label or 0 for label in labels]}
        if columns.text:
            table["texts"] = [_captions(cell) for cell in self._cells(parts, columns.text)]
        if columns.client:
            sites = [text_of(cell) for cell in self._cells(parts, columns.client, named=True)]
            usual = usual_spellings(sites)
            if merged := [f"'{name}' with '{own}'" for name, own in usual.items() if name != own]:
                say(f"{root}: other spellings of a site are merged: {first_few(merged)}.")
            table["site"] = [usual[name] or None for name in sites]
        empty = [
            n
            for n, use in enumerate(used)
            if use and not (has_picture[n] or (columns.text and table["texts"][n]))
        ]
        if empty:
            listed = first_few(ids[n] for n in empty)
            say(f"{root}: leaving out {len(empty)} rows that have neither a picture nor a text: {listed}.")
        # Unused rows are only marked: taking them out would copy every picture into memory.
        table["split"] = [roles[split] if use else UNUSED for split, use in zip(splits, used, strict=True)]
        for number in empty:
            table["split"][number] = UNUSED
        kept = {label for label, split in zip(table["label"], table["split"], strict=True) if split != UNUSED}
        require_classes([class_names[label] for label in kept], root, "Check data.columns.")
        return join_columns(table, class_names)

    def contents(self, by_site: bool) -> Contents:
        table = (contents := super().contents(by_site)).table
        cells = zip(*(table.data.column(name).to_pylist() for name in ("id", "site", "split")), strict=True)
        homeless = [id_ for id_, site, split in cells if not site and split != UNUSED]
        if by_site and self.options.columns.client and homeless:
            raise UserError(
                f"Some rows have no site: {first_few(homeless)}. Fill it in, or set another partition."
            )
        return contents

    def _open(self) -> dict[str, Any]:
        root = self.options.root
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
        try:
            if any((Path(root) / file).is_file() for file in ("dataset_dict.json", "state.json")):
                loaded = datasets.load_from_disk(root)
            else:
                path, _, commit = (root, "", "") if Path(root).is_dir() else root.partition("@")
                loaded = datasets.load_dataset(path, self.options.subset, revision=commit or None)
        except Exception as error:  # its loaders, the hub's client and Arrow share no base class
            raise UserError(
                f"Cannot load the dataset {root}: {error.__cause__ or error}\n"
                "Set data.root to a hub id or a dataset's folder, and data.subset if it has several."
            ) from error
        parts = loaded if isinstance(loaded, dict) else {"train": loaded}
        return {str(name): part for name, part in parts.items()}

    def _feature(self, part: Any, column: str) -> Any:
        if column not in part.features:
            raise UserError(
                f"{self.options.root} has no column '{column}'. Name its columns in data.columns. "
                f"{suggestion(column, part.features)}"
            )
        return part.features[column]

    def _cells(self, parts: dict[str, Any], column: str, named: bool = False) -> list[Any]:
        cells = []
        for part in parts.values():
            feature, values = self._feature(part, column), part.data.column(column).to_pylist()
            if named and isinstance(feature, datasets.ClassLabel):
                values = [None if value in (None, -1) else feature.names[value] for value in values]
            cells += values
        return cells

    def _read_labels(self, parts: dict[str, Any]) -> tuple[list[int | None], list[str]]:
        """Each row's class number, or None if it has no label, and the class names."""
        column = self.options.columns.label
        cells = self._cells(parts, column)
        feature = next(iter(parts.values())).features[column]
        if isinstance(feature, datasets.ClassLabel):
            names = [clean_name(name) for name in feature.names]
            return [None if cell == -1 else cell for cell in cells], names
        if odd := [cell for cell in cells if not isinstance(cell, str | int | None) and not _is_whole(cell)]:
            raise UserError(
                f"The column '{column}' of {self.options.root} holds {str(odd[0])[:40]}, not a class. "
                "Set data.columns.label to a column with one name or whole number a row."
            )
        cells = [
            cell.strip() if isinstance(cell, str) else int(cell) if _is_whole(cell) else cell
            for cell in cells
        ]
        values = set(cells) - {None, ""}
        if 0 in values:  # where classes count from 0, -1 is the hub's mark for a hidden label
            values.discard(-1)
        label_of = {value: label for label, value in enumerate(sorted(values))}
        return [label_of.get(cell) for cell in cells], [clean_name(str(value)) for value in label_of]

    def _read_images(self, parts: dict[str, Any], used: list[bool]) -> tuple[Any, list[bool]]:
        """The column, and which of its cells are not empty."""
        root, column, kind = self.options.root, self.options.columns.image, datasets.Image()
        chunks = []
        for part in parts.values():
            self._feature(part, column)
            stored = part.data.column(column)
            if not (pyarrow.types.is_struct(stored.type) or str(stored.type).endswith(("string", "binary"))):
                raise UserError(f"The column '{column}' of {root} holds no pictures. Set data.columns.image.")
            chunks += [self._anchored(kind.cast_storage(chunk)) for chunk in stored.chunks]
        images = pyarrow.chunked_array(chunks, kind.pa_type)
        contents, paths = images.flatten()
        cells = list(zip(contents.is_valid().to_pylist(), paths.to_pylist(), strict=True))
        named = (path for use, (held, path) in zip(used, cells, strict=True) if use and path and not held)
        if absent := [path for path in named if not file_behind(path).is_file()]:
            raise UserError(
                f"Some rows of {root} have no picture: {first_few(absent)}. "
                "Add the files, empty those cells to make them gaps, or set data.columns.image."
            )
        return images, [bool(held or path) for held, path in cells]

    def _anchored(self, images: Any) -> Any:
        """Paths in a folder's tables start from that folder, not from the working directory."""
        contents, paths = images.flatten()
        paths = [
            str(Path(self.options.root, path)) if path and not path.startswith(IN_ARCHIVE) else path
            for path in (path if text_of(path) else None for path in paths.to_pylist())
        ]
        return pyarrow.StructArray.from_arrays([contents, pyarrow.array(paths, "string")], ["bytes", "path"])


def _is_whole(cell: Any) -> bool:
    """One empty cell turns a CSV's whole numbers into floats."""
    return isinstance(cell, float) and cell.is_integer()


def _captions(cell: Any) -> list[str]:
    texts = (str(text).strip() for text in (cell if isinstance(cell, list) else [cell]) if text is not None)
    return [text for text in texts if text]
