"""The contract that a dataset fulfils."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple, Self

import datasets
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from fedmm.data.dataset_table import rows_of
from fedmm.data.rows import Row
from fedmm.options import Choice, Part
from fedmm.utils.errors import UserError, suggestion

PLAIN_TEMPLATE = "a photo of a {}."
Headline = Literal["accuracy", "macro_f1", "micro_f1", "balanced_accuracy", "auroc"]


@dataclass(frozen=True)
class Subject:
    """What a dataset's pictures show, for prompts and questions: a bird, with wings and a belly.

    `captions` are sentences in the style of its own texts, for BLIP to complete. A field is {color}, {size},
    or a part whose colour is to be asked for.
    """

    kind: str
    parts: tuple[str, str]
    captions: tuple[str, ...] = ()


def template_sets(coop: str = PLAIN_TEMPLATE, flip: str = "", kgcoop: str = "") -> dict[str, str]:
    """Hand-written prompts, by whose they are. FLIP and KgCoOp mostly keep CoOp's."""
    return {"coop": coop, "flip": flip or coop, "kgcoop": kgcoop or coop}


def chosen_domains(wanted: Sequence[str] | None, available: list[str]) -> list[str]:
    if unknown := set(wanted or ()) - set(available):
        name = min(unknown)
        raise UserError(
            f"data.domains names '{name}', which the dataset lacks. {suggestion(name, available)}"
        )
    return [name for name in available if not wanted or name in wanted]


class Contents(NamedTuple):
    table: datasets.Dataset
    has_text: bool
    test_fraction: float | None  # of the rows whose split is to be drawn
    values: Sequence[Row] = ()  # if given, rows that hold the inputs in the table's place

    def rows(self, numbers: Sequence[int] | None = None, has_text: bool = False) -> list[Row]:
        """All rows, or those at `numbers`. With `has_text`, a dataset of images alone lacks its texts."""
        rows = rows_of(self.table, numbers, has_text or self.has_text)
        if not self.values:
            return rows
        own = self.values if numbers is None else [self.values[number] for number in numbers]
        none = {} if has_text or self.has_text or own[0].is_record else {"text": ()}
        return [
            replace(row, values={**held.values, **none}, inputs=held.inputs)
            for row, held in zip(rows, own, strict=True)
        ]

    @classmethod
    def of(cls, table: datasets.Dataset, test_fraction: float | None) -> "Contents":
        return cls(table, "texts" in table.column_names, test_fraction)


class Source(Part, ABC):
    """A dataset. Define `load`.

    Attributes:
        subject: What its images show, for generators' prompts and questions.
        headline: Its usual metric. If unset, accuracy; or macro-F1 for several labels a row.
        synthetic: Whether reports should say that it is.
        templates: Hand-written prompts, each with {} for the class name.
    """

    class Options(Choice):
        model_config = Choice.model_config | {"coerce_numbers_to_str": True}

        split: str = Field("random", description="Each dataset has its own, and starts from its papers'.")
        test_fraction: float | None = Field(None, gt=0, lt=1, description="For `random`; 0.2 if unset.")
        val_fraction: float | None = Field(None, gt=0, lt=1, description="Taken from the training rows.")
        classes: int | None = Field(None, ge=2, description="Keep the first N classes.")
        only: tuple[str, ...] | None = Field(None, min_length=2, description="Keep the classes so named.")
        class_names: tuple[str, ...] | dict[str, str] | None = Field(
            None, description="All the classes, or a new name for each. Any other label is refused."
        )
        shots: PositiveInt | None = Field(None, description="Training rows a class, over all clients.")
        shots_per_client: PositiveInt | None = Field(None, description="Training rows a class, on each.")
        val_shots: NonNegativeInt | None = Field(None, description="The most validation rows a class.")
        metric: Headline | None = Field(
            None, description="The score to select and report by; or the dataset's."
        )
        legacy: bool = Field(False, description="Read and split by the earlier rules, as old runs did.")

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
    headline: ClassVar[Headline | None] = None
    synthetic: ClassVar[bool] = False
    templates: dict[str, str] = template_sets()
    keeps_short_classes: bool = False  # whether `shots` may ask for more rows than a class has

    @abstractmethod
    def load(self) -> datasets.Dataset:
        """All the rows, from `make_table`. A row's `split` is null where the split is to be drawn."""

    def contents(self, by_site: bool) -> Contents:
        """With `by_site` the sites are to be the clients, and a source may say where one is missing."""
        return Contents.of(self.load(), self.options.test_fraction)
