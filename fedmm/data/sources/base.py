"""The contract that a dataset fulfils."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self
from uuid import uuid4

import datasets
import pyarrow
from pydantic import Field, PositiveInt, model_validator

from fedmm.config.options import Choice, Part
from fedmm.data.images.archives import read_stored
from fedmm.data.rows import Picture, Row
from fedmm.utils import limits
from fedmm.utils.errors import UserError, suggestion

PLAIN_TEMPLATE = "a photo of a {}."
UNUSED = "unused"  # the split of rows that stay in a table and take no part


@dataclass(frozen=True)
class Subject:
    """What a dataset's pictures show, for prompts and questions: a bird, with wings and a belly."""

    kind: str
    parts: tuple[str, str]


def template_sets(coop: str = PLAIN_TEMPLATE, flip: str = "", kgcoop: str = "") -> dict[str, str]:
    """Hand-written prompts, by whose they are. FLIP and KgCoOp mostly keep CoOp's."""
    return {"coop": coop, "flip": flip or coop, "kgcoop": kgcoop or coop}


def chosen_domains(wanted: Sequence[str] | None, available: list[str]) -> list[str]:
    for name in sorted(set(wanted or ()) - set(available)):
        raise UserError(
            f"data.domains names '{name}', which the dataset lacks. {suggestion(name, available)}"
        )
    return [name for name in available if not wanted or name in wanted]


class Source(Part, ABC):
    class Options(Choice):
        split: str = Field("random", description="Each dataset has its own, and starts from its papers'.")
        test_fraction: float | None = Field(None, gt=0, lt=1, description="For `random`; 0.2 if unset.")
        val_fraction: float | None = Field(None, gt=0, lt=1, description="Taken from the training rows.")
        classes: int | None = Field(None, ge=2, description="Keep the first N classes.")
        only: tuple[str, ...] | None = Field(None, min_length=2, description="Keep the classes so named.")
        shots: PositiveInt | None = Field(None, description="Training rows a class, over all clients.")
        shots_per_client: PositiveInt | None = Field(None, description="Training rows a class, on each.")

        @model_validator(mode="after")
        def _one_kind_of_shots(self) -> Self:
            if self.shots and self.shots_per_client:
                raise ValueError("shots_per_client takes the place of shots. Set one of them to null.")
            return self

        @model_validator(mode="after")
        def _fraction_needs_random_split(self) -> Self:
            if self.test_fraction is not None and self.split != "random":
                raise ValueError(f"test_fraction has no effect on the {self.split} split. Set split=random.")
            return self

    options: Options
    subject: ClassVar[Subject | None] = None
    synthetic: ClassVar[bool] = False
    fedmvp_test_share: ClassVar[float]
    templates: dict[str, str] = template_sets()
    has_text: bool = True  # valid after `load`
    needs_sites: bool = False  # set before `load`, if every row must name its site
    keeps_short_classes: bool = False  # whether `shots` may ask for more rows than a class has

    @abstractmethod
    def load(self) -> datasets.Dataset:
        """From `make_table` or `join_columns`. Its `split` is null where the split is to be drawn."""


def row_features(class_names: Sequence[str]) -> dict[str, Any]:
    """The columns that a row has in any table, read or exported."""
    # ClassLabel refuses a name twice, and ImageNet has two missiles.
    if len(class_names) > limits.CLASSES:
        raise UserError(
            f"There are {len(class_names):,} classes, and the limit is {limits.CLASSES:,}. Check the labels."
        )
    first = {name: label for label, name in reversed(list(enumerate(class_names)))}
    names = [name + _mark(label) * (first[name] < label) for label, name in enumerate(class_names)]
    return {
        "id": datasets.Value("string"),
        "image": datasets.Image(),
        "texts": datasets.List(datasets.Value("string")),
        "label": datasets.ClassLabel(names=names),
    }


def class_names_of(table: datasets.Dataset) -> list[str]:
    """The names that `row_features` was given."""
    names = table.features["label"].names
    plain = [name.removesuffix(_mark(label)) for label, name in enumerate(names)]
    known = set(names)
    return [name if name in known else names[label] for label, name in enumerate(plain)]


def _mark(label: int) -> str:
    return f" (class {label})"


def _table_features(class_names: Sequence[str]) -> Any:
    text = datasets.Value("string")
    return datasets.Features(**row_features(class_names), split=text, domain=text, site=text)


def make_table(records: Sequence[dict[str, Any]], class_names: Sequence[str]) -> datasets.Dataset:
    """A record has an `id`, an `image` (a path, a PIL image or `{"bytes": ...}`), `texts` and a `label`."""
    if any(isinstance(record["texts"], str) for record in records):
        raise UserError("A record's `texts` is one text, which would be cut into letters. Put it in a list.")
    filled = [{"split": None, "domain": None, "site": None} | record for record in records]
    return datasets.Dataset.from_list(filled, features=_table_features(class_names))


def join_columns(columns: dict[str, Any], class_names: Sequence[str]) -> datasets.Dataset:
    """`make_table` for millions of rows: lists or Arrow arrays go in as they are, and no picture is read."""
    rows = len(columns["id"])
    columns = {"texts": [()] * rows, "domain": [None] * rows, "site": [None] * rows} | columns
    table = pyarrow.table(columns, schema=_table_features(class_names).arrow_schema)
    return datasets.Dataset(table, fingerprint=uuid4().hex)  # without one, it would hash every picture


def rows_of(table: datasets.Dataset, numbers: Sequence[int] | None = None) -> list[Row]:
    """All rows, or those at `numbers`. Their pictures stay in the table, or on disk, until they are read."""
    images = table.data.column("image")

    def read(number: int) -> bytes:
        cell = images[number].as_py()
        return cell["bytes"] or read_stored(cell["path"])

    numbers = range(len(table)) if numbers is None else numbers
    contents, paths = images.flatten()
    columns = [
        *map(table.data.column, ("id", "label", "texts", "domain", "site")),
        paths,
        contents.is_valid(),
    ]
    cells = [column.take(pyarrow.array(numbers, "int64")).to_pylist() for column in columns]
    rows = []
    for number, id_, label, texts, domain, site, path, is_held in zip(numbers, *cells, strict=True):
        picture = Picture(path or id_, partial(read, number)) if path or is_held else None
        rows.append(
            Row(id_, label, picture, tuple(texts), None if picture else "image", domain=domain, site=site)
        )
    return rows
