"""Any Hugging Face dataset with a column of pictures and a column of labels."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import datasets
import pyarrow
from pydantic import Field, field_serializer, field_validator

from fedmm.data.dataset_table import UNUSED, join_columns
from fedmm.data.images.archives import IN_ARCHIVE, file_behind
from fedmm.data.rows import are_usual
from fedmm.data.sources.base import Contents
from fedmm.data.sources.folders import clean_name
from fedmm.data.sources.hub_loading import open_dataset
from fedmm.data.sources.own_data import OwnData, question_about, tell_of_unused_sites
from fedmm.data.tables.cells import caseless, key_of, text_of
from fedmm.data.tables.columns import FLAG, Cells, Columns
from fedmm.data.tables.findings import Findings
from fedmm.data.tables.flags import classes_of_flags
from fedmm.data.tables.splitting_columns import split_column, splits_in, subject_column
from fedmm.options import ModelName
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few, suggestion

INTEGER = re.compile(r"0|-?[1-9]\d*")
UNNAMED = {"text": None, "client": None, "split": None}  # a dataset's column is read only if it is named


class Hub(OwnData):
    class Options(OwnData.Options):
        root: ModelName = Field(description="A hub id, `id@commit`, or a folder.")
        subset: str | None = Field(None, description="Which configuration, if the dataset has several.")
        label_separator: str | None = Field(
            None, min_length=1, description="Splits a cell into several labels."
        )
        columns: Columns = Columns.model_validate(UNNAMED)

        @field_validator("columns", mode="before")
        @classmethod
        def _read_only_what_is_named(cls, given: Any) -> Any:
            return UNNAMED | given if isinstance(given, dict) else given

        @field_validator("columns")
        @classmethod
        def _has_the_usual_inputs(cls, columns: Columns) -> Columns:
            if not isinstance(columns.image, str) or not are_usual(columns.kinds):
                raise ValueError("a hub dataset gives one image and one text. For other inputs, use a table")
            return columns

        @field_serializer("columns")
        def _store_no_unnamed_client(self, columns: Columns) -> dict[str, Any]:
            """A null would have `predict` ignore a table's client column, and set older runs apart."""
            return columns.model_dump(exclude=None if columns.client else {"client"})

    options: Options

    def load(self) -> datasets.Dataset:
        options, root, columns = self.options, self.options.root, self.options.columns
        parts = open_dataset(root, options.subset, options.legacy)
        ids = [f"{name}/{number}" for name, part in parts.items() for number in range(len(part))]
        cells = Cells(
            ids,
            lambda role: self._cells(parts, role),
            Findings(Path(root)),
            options.legacy,
            self.has_new_rules,
        )
        splits = [name for name, part in parts.items() for _ in range(len(part))]
        splits = splits_in(columns.split, cells.values("split")) if columns.split else splits
        table: dict[str, Any] = {"id": ids}
        labels: Sequence[Any]
        sets: Sequence[list[str] | None] | None = None
        if len(columns.flags) > 1:
            sets = cells.flagged(columns.flags)
        elif not columns.flags:
            sets = cells.label_sets(options.label_separator, options.exact_names)
        if sets:
            labels, class_names = _numbered(sets)
            table["labels"] = [own or [] for own in labels]
        else:
            labels, class_names = self._read_labels(parts, cells)
            table["label"] = [label or 0 for label in labels]
        if columns.text:
            table["texts"] = [*map(_as_first_read, cells.raw("text"))] if options.legacy else cells.texts()
        for role, name in (("client", "site"), ("group", "group")):
            if getattr(columns, role):
                table[name] = [each or None for each in cells.names(role, options.exact_names)]
        cells.findings.settle()
        self._check_unread(parts, len(set(splits)) > 1, len(class_names))

        unlabelled = Counter(split for split, label in zip(splits, labels, strict=True) if label is None)
        for split, count in unlabelled.items():
            say(f"{root}: leaving out {count} rows of '{split}' that have no label.")
        labelled = {split for split, label in zip(splits, labels, strict=True) if label is not None}
        self.require_classes(class_names if labelled else [], "Check data.columns.label.")
        roles = self.settle_splits(labelled, root)
        used = [split in roles and label is not None for split, label in zip(splits, labels, strict=True)]
        table["image"], has_picture = self._read_images(parts, used)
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
        held: Iterator[Any] = (
            own if sets else [own]
            for own, split in zip(labels, table["split"], strict=True)
            if split != UNUSED
        )
        kept = {label for own in held for label in own}
        self.require_classes([class_names[label] for label in kept], "Check data.columns.")
        return join_columns(table, class_names)

    def contents(self, by_site: bool) -> Contents:
        table = (contents := super().contents(by_site)).table
        cells = zip(*(table.data.column(name).to_pylist() for name in ("id", "site", "split")), strict=True)
        homeless = [id_ for id_, site, split in cells if not site and split != UNUSED]
        if by_site and self.options.columns.client and homeless:
            raise UserError(
                f"Some rows have no site: {first_few(homeless)}. Fill it in, or set another partition."
            )
        tell_of_unused_sites(self.options.root, () if by_site else table.data.column("site").to_pylist())
        return contents

    def _column(self, part: Any, role: str) -> str:
        wanted = role.removeprefix(FLAG) if role.startswith(FLAG) else getattr(self.options.columns, role)
        alike = [name for name in part.features if key_of(name) == key_of(wanted)]
        if wanted not in alike and len(alike) != 1:
            raise UserError(
                f"{self.options.root} has no column '{wanted}'. Name its columns in data.columns. "
                f"{suggestion(wanted, part.features)}"
            )
        return wanted if wanted in alike else alike[0]

    def _cells(self, parts: dict[str, Any], role: str) -> Iterator[Any]:
        return (cell for part in parts.values() for cell in _named(part, self._column(part, role)))

    def _check_unread(self, parts: dict[str, Any], has_splits: bool, classes: int) -> None:
        """A dataset's column is read only if it is named, so an evident group or split is asked about."""
        options, columns, unread = self.options, self.options.columns, self._unread(parts)
        is_unsplit = not has_splits and not columns.split
        self.tell_of_unread(options.root, unread, is_unsplit)
        if not self.has_new_rules:
            return
        if is_unsplit and options.split != "random" and (found := split_column(unread)):
            raise question_about(options.root, "split", found.heading, columns.ignore)
        is_drawn = not has_splits or options.split == "random" or options.val_fraction
        if is_drawn and not columns.group and (found := subject_column(unread, classes)):
            raise question_about(options.root, "group", found.heading, columns.ignore)

    def _unread(self, parts: dict[str, Any]) -> dict[str, list[Any]]:
        first, columns = next(iter(parts.values())), self.options.columns
        named = {key_of(name) for _, name in columns.named()} | {*map(key_of, columns.ignore)}
        return {
            name: list(_named(first, name)) if _is_short(first, name) else []
            for name in first.features
            if key_of(name) not in named
        }

    def _read_labels(self, parts: dict[str, Any], cells: Cells) -> tuple[list[int | None], list[str]]:
        """Each row's class number, or None if it has no label, and the class names."""
        if flags := self.options.columns.flags:
            known = classes_of_flags(flags)
            return [known.index(own[0]) for own in cells.flagged(flags)], [*map(clean_name, known)]
        legacy, first = self.options.legacy, next(iter(parts.values()))
        column = self._column(first, "label")
        if isinstance(feature := first.features[column], datasets.ClassLabel):
            known, names = feature.names, list(cells.raw("label"))
        else:
            dtype = getattr(feature, "dtype", "")
            names = cells.names("label", legacy or self.options.exact_names)
            known = sorted(set(names) - {""}, key=None if legacy else lambda name: (caseless(name), name))
            self.require_single_labels(known)
            if dtype.startswith("float") and (odd := [each for each in known if not INTEGER.fullmatch(each)]):
                raise UserError(
                    f"The column '{column}' of {self.options.root} holds {odd[0]}, not a class. "
                    "Set data.columns.label to a column with one name or whole number a row."
                )
            if all(map(INTEGER.fullmatch, known)) and not (legacy and dtype.endswith("string")):
                # Where classes count from 0, -1 is the hub's mark for a hidden label.
                known = sorted(set(known) - ({"-1"} if "0" in known else set()), key=int)
        label_of = {name: label for label, name in enumerate(known)}
        return [label_of.get(name) for name in names], [clean_name(name) for name in known]

    def _read_images(self, parts: dict[str, Any], used: list[bool]) -> tuple[Any, list[bool]]:
        """The column, and which of its cells are not empty."""
        root, kind = self.options.root, datasets.Image()
        chunks = []
        for part in parts.values():
            stored = part.data.column(column := self._column(part, "image"))
            if not (pyarrow.types.is_struct(stored.type) or str(stored.type).endswith(("string", "binary"))):
                raise UserError(
                    f"The column '{column}' of {root} holds no pictures, or several in a row. "
                    "Set data.columns.image."
                )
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


def _named(part: Any, column: str) -> Iterator[Any]:
    """A column's cells, with a ClassLabel's names in place of its numbers."""
    feature, cells = part.features[column], part.data.column(column).to_pylist()
    if isinstance(feature, datasets.ClassLabel):
        cells = [None if cell in (None, -1) else feature.names[cell] for cell in cells]
    elif isinstance(inner := getattr(feature, "feature", None), datasets.ClassLabel):
        cells = [cell and [inner.names[each] for each in cell] for cell in cells]
    yield from cells


def _is_short(part: Any, column: str) -> bool:
    """Whether its cells could be ids or marks. Long texts and files are not worth loading to see."""
    is_plain = isinstance(part.features[column], datasets.ClassLabel | datasets.Value)
    return is_plain and part.data.column(column).nbytes <= 200 * len(part)


def _numbered(sets: Sequence[list[str] | None]) -> tuple[list[list[int] | None], list[str]]:
    known = sorted({name for own in sets for name in own or ()}, key=lambda name: (caseless(name), name))
    label_of = {name: label for label, name in enumerate(known)}
    numbers = [None if own is None else [label_of[name] for name in own] for own in sets]
    return numbers, [clean_name(name) for name in known]


def _as_first_read(cell: Any) -> list[str]:
    """How `data.legacy` reads a text. Stored runs' fingerprints depend on it."""
    texts = (str(text).strip() for text in (cell if isinstance(cell, list) else [cell]) if text is not None)
    return [text for text in texts if text]
