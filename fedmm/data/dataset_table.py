"""The Arrow table that every dataset becomes, and the one way from it to rows."""

from collections.abc import Sequence
from functools import partial
from typing import Any
from uuid import uuid4

import datasets
import pyarrow

from fedmm.data.images.archives import IN_ARCHIVE, read_stored
from fedmm.data.rows import NO_LABEL, Picture, Row
from fedmm.utils import limits
from fedmm.utils.errors import UserError

TAGS = ("split", "domain", "site", "group")  # the columns that may be null
UNUSED = "unused"  # the split of rows that stay in a table and take no part


def row_features(class_names: Sequence[str]) -> dict[str, Any]:
    """The columns that a row has in any table, read or exported."""
    if len(class_names) > limits.CLASSES:
        raise UserError(
            f"There are {len(class_names):,} classes, and the limit is {limits.CLASSES:,}. Check the labels."
        )
    return {
        "id": datasets.Value("string"),
        "image": datasets.Image(),
        "texts": datasets.List(datasets.Value("string")),
        "label": datasets.ClassLabel(names=distinct_names(class_names)),  # it refuses a name twice
    }


def distinct_names(class_names: Sequence[str]) -> list[str]:
    """A name that comes again is marked with its label: ImageNet has two missiles."""
    first = {name: label for label, name in reversed(list(enumerate(class_names)))}
    return [name + _mark(label) if first[name] < label else name for label, name in enumerate(class_names)]


def class_names_of(table: datasets.Dataset) -> list[str]:
    """The names that `row_features` was given."""
    names = table.features["label"].names
    plain = [name.removesuffix(_mark(label)) for label, name in enumerate(names)]
    known = set(names)
    return [name if name in known else names[label] for label, name in enumerate(plain)]


def _mark(label: int) -> str:
    return f" (class {label})"


def _table_features(class_names: Sequence[str], has_text: bool) -> Any:
    features = row_features(class_names) | dict.fromkeys(TAGS, datasets.Value("string"))
    features["labels"] = datasets.List(datasets.Value("int64"))  # null unless the task is multi-label
    return datasets.Features({name: each for name, each in features.items() if has_text or name != "texts"})


def make_table(records: Sequence[dict[str, Any]], class_names: Sequence[str]) -> datasets.Dataset:
    """The table that a `Source` loads.

    Args:
        records: Each has an `id`, an `image` (a path, a PIL image or `{"bytes": ...}`), a list of `texts`, a
            `label`, and optionally a `split`. If none has `texts`, the dataset has images alone. A list of
            labels makes it multi-label.
        class_names: In the order of the labels' numbers.
    """
    if any(isinstance(record.get("texts"), str) for record in records):
        raise UserError("A record's `texts` is one text, which would be cut into letters. Put it in a list.")
    has_text = any("texts" in record for record in records)
    unset: dict[str, Any] = dict.fromkeys((*TAGS, "labels")) | ({"texts": []} if has_text else {})
    filled = [unset | record for record in records]
    for record in filled:
        if isinstance(record["label"], list | tuple):
            record |= {"label": 0, "labels": list(record["label"])}
    return datasets.Dataset.from_list(filled, features=_table_features(class_names, has_text))


def join_columns(columns: dict[str, Any], class_names: Sequence[str]) -> datasets.Dataset:
    """`make_table` for millions of rows: lists or Arrow arrays go in as they are, and no picture is read."""
    unset = {"label": NO_LABEL, "labels": None, **dict.fromkeys(TAGS)}
    columns = {name: [value] * len(columns["id"]) for name, value in unset.items()} | columns
    try:
        table = pyarrow.table(columns, schema=_table_features(class_names, "texts" in columns).arrow_schema)
    except UnicodeEncodeError as error:
        raise UserError(
            f"The name {error.object} is not UTF-8. Rename it, and any others like it."
        ) from error
    return datasets.Dataset(table, fingerprint=uuid4().hex)  # without one, it would hash every picture


def texts_of(table: datasets.Dataset) -> Any:
    if "texts" in table.column_names:
        return table.data.column("texts")
    return pyarrow.repeat(pyarrow.scalar([], pyarrow.list_(pyarrow.string())), len(table))


def rows_of(
    table: datasets.Dataset, numbers: Sequence[int] | None = None, has_text: bool = True
) -> list[Row]:
    """All rows, or those at `numbers`. Their pictures stay in the table, or on disk, until they are read."""
    images = table.data.column("image")

    def read(number: int) -> bytes:
        cell = images[number].as_py()
        return cell["bytes"] or read_stored(cell["path"])

    numbers = range(len(table)) if numbers is None else numbers
    contents, paths = images.flatten()
    columns = [*map(table.data.column, ("id", "label", "domain", "site", "group")), texts_of(table), paths]
    cells = [
        each.take(pyarrow.array(numbers, "int64")).to_pylist() for each in (*columns, contents.is_valid())
    ]
    rows = []
    for number, id_, label, domain, site, group, texts, path, is_held in zip(numbers, *cells, strict=True):
        is_file = bool(path) and not is_held and not path.startswith(IN_ARCHIVE)
        picture = Picture(path or id_, partial(read, number), is_file) if path or is_held else None
        rows.append(Row.of(id_, picture, texts, has_text, label=label, domain=domain, site=site, group=group))
    return rows
