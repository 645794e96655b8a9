"""The contract that a dataset fulfils."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import datasets
from pydantic import Field, PositiveInt, model_validator

from fedmm.data.rows import Picture, Row
from fedmm.options import Choice, Part


@dataclass(frozen=True)
class Subject:
    """What a dataset's pictures show, for prompts and questions: a bird, with wings and a belly."""

    kind: str
    parts: tuple[str, str]


class Source(Part, ABC):
    class Options(Choice):
        split: str = "random"
        test_fraction: float | None = Field(None, gt=0, lt=1, description="For `random`; 0.2 if unset.")
        val_fraction: float | None = Field(None, gt=0, lt=1, description="Taken from the training rows.")
        classes: int | None = Field(None, ge=2, description="Keep the first N classes.")
        shots: PositiveInt | None = Field(None, description="Training rows a class, over all clients.")

        @model_validator(mode="after")
        def _fraction_needs_random_split(self) -> Self:
            if self.test_fraction is not None and self.split != "random":
                raise ValueError(f"test_fraction has no effect on the {self.split} split. Set split=random.")
            return self

    options: Options
    subject: ClassVar[Subject | None] = None
    synthetic: ClassVar[bool] = False
    fedmvp_test_share: ClassVar[float]

    @abstractmethod
    def load(self) -> datasets.Dataset:
        """A table made by `make_table`. Its `split` is null where the split is to be drawn."""


def row_features(class_names: Sequence[str]) -> dict[str, Any]:
    """The columns that a row has in any table, read or exported."""
    return {
        "id": datasets.Value("string"),
        "image": datasets.Image(),
        "texts": datasets.List(datasets.Value("string")),
        "label": datasets.ClassLabel(names=list(class_names)),
    }


def make_table(records: Sequence[dict[str, Any]], class_names: Sequence[str]) -> datasets.Dataset:
    features = datasets.Features(**row_features(class_names), split=datasets.Value("string"))
    return datasets.Dataset.from_list(list(records), features=features)


def rows_of(table: datasets.Dataset) -> list[Row]:
    """Rows whose pictures stay in the table, or on disk, until they are read."""
    images = table.data.column("image")
    paths = images.flatten()[images.type.get_field_index("path")].to_pylist()

    def read(index: int) -> bytes:
        cell = images[index].as_py()
        return cell["bytes"] or Path(cell["path"]).read_bytes()

    columns = table.select_columns(["id", "label", "texts"]).to_dict()
    return [
        Row(id_, label, Picture(paths[index] or id_, partial(read, index)), tuple(texts))
        for index, (id_, label, texts) in enumerate(
            zip(columns["id"], columns["label"], columns["texts"], strict=True)
        )
    ]
